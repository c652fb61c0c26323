"""Writes the pages that a user sees while connecting an account."""

from html import escape

from aiohttp import web

from proxy.http.pages import as_text, page, paragraphs

_AGAIN = "Go back to the application and try again, to get a new link."


class PageError(Exception):
    """Ends a browser's request with a page that says what went wrong."""

    def __init__(self, status: int, title: str, text: str, advice: str = _AGAIN) -> None:
        super().__init__(title)
        self.response = page(title, paragraphs(text, advice), status)


def invitation(service: str, facts: dict[str, str], form_token: str) -> web.Response:
    """Returns the page of a link. Only its button uses the link up, so a preview does not."""
    warning = (
        "The agent will be able to use your account there whenever it acts for this user. "
        "Continue only if you are this user, and asked for this yourself."
    )
    form = (
        f'<form method="post"><input type="hidden" name="form_token" value="{escape(form_token)}">'
        "<button>Continue</button></form>"
    )
    return page(f"Connect {service}", _facts(facts) + paragraphs(warning) + form)


def connected(service: str, facts: dict[str, str]) -> web.Response:
    done = "You can close this page, and go back to the application."
    return page(f"{service} is connected", _facts(facts) + paragraphs(done))


def confirmation(service: str, facts: dict[str, str], code: str) -> web.Response:
    """Returns the page that shows the code with which the user's own call completes the connection."""
    step = "To finish, enter this code in the application in which you got the link:"
    warning = (
        "Never give this code to another person: it would let them use your account. "
        "If somebody sent you the link, close this page. Nothing is connected without the code."
    )
    content = f'{_facts(facts)}{paragraphs(step)}<p><code id="code">{escape(code)}</code></p>'
    return page(f"One more step to connect {service}", content + paragraphs(warning))


def _facts(facts: dict[str, str]) -> str:
    rows = (f"<dt>{as_text(name)}</dt><dd><bdi>{as_text(value)}</bdi></dd>" for name, value in facts.items())
    return f"<dl>{''.join(rows)}</dl>"

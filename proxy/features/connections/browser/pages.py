"""Writes the pages that a user sees. They have no script, and every value in them is text."""

import base64
import hashlib
import unicodedata
from html import escape

from aiohttp import web

_STYLE = (
    "body{font:1rem/1.5 system-ui,sans-serif;max-width:36rem;margin:3rem auto;padding:0 1rem;"
    "color-scheme:light dark;overflow-wrap:anywhere}"
    "dt{font-weight:600}dd{margin:0 0 .5rem}button{font:inherit;padding:.5rem 1.5rem}"
    "code{font-size:1.5rem;user-select:all}"
)
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
HEADERS = {
    # It has no `form-action`, which would also stop the redirects between the authorization server's hosts.
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "X-Robots-Tag": "noindex",
}
_AGAIN = "Go back to the application and try again, to get a new link."


class PageError(Exception):
    """Ends a browser's request with a page that says what went wrong."""

    def __init__(self, status: int, title: str, text: str, advice: str = _AGAIN) -> None:
        super().__init__(title)
        self.response = _page(title, _paragraphs(text, advice), status)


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
    return _page(f"Connect {service}", _facts(facts) + _paragraphs(warning) + form)


def connected(service: str, facts: dict[str, str]) -> web.Response:
    done = "You can close this page, and go back to the application."
    return _page(f"{service} is connected", _facts(facts) + _paragraphs(done))


def confirmation(service: str, facts: dict[str, str], code: str) -> web.Response:
    """Returns the page that shows the code with which the user's own call completes the connection."""
    step = "To finish, enter this code in the application in which you got the link:"
    warning = (
        "Never give this code to another person: it would let them use your account. "
        "If somebody sent you the link, close this page. Nothing is connected without the code."
    )
    content = f'{_facts(facts)}{_paragraphs(step)}<p><code id="code">{escape(code)}</code></p>'
    return _page(f"One more step to connect {service}", content + _paragraphs(warning))


def redirect(url: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": url})


def _page(title: str, content: str, status: int = 200) -> web.Response:
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>{content}</html>"
    )
    return web.Response(status=status, headers=HEADERS, text=html, content_type="text/html")


def _facts(facts: dict[str, str]) -> str:
    rows = (f"<dt>{_text(name)}</dt><dd><bdi>{_text(value)}</bdi></dd>" for name, value in facts.items())
    return f"<dl>{''.join(rows)}</dl>"


def _paragraphs(*texts: str) -> str:
    return "".join(f"<p>{_text(each)}</p>" for each in texts if each)


def _text(value: str) -> str:
    """Returns the value as HTML, with invisible characters spelled out, so no name poses as another."""
    shown = (f"\\u{ord(each):04x}" if unicodedata.category(each)[0] == "C" else each for each in value)
    return escape("".join(shown))

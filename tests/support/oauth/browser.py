"""A user who signs in and consents, in real Chromium."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.support.console import chromium


class Landing(NamedTuple):
    """The page on which the browser stopped."""

    url: str
    status: int
    text: str


def sign_in(page, user, answer="Allow"):
    """Fills in those of the authorization server's pages that it shows. It skips what it remembers."""
    if page.title() == "login":
        page.get_by_label("User").fill(user)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
    if page.title() == "consent":
        with page.expect_navigation():
            page.get_by_role("button", name=answer).click()


class Browser:
    """Chromium in a thread of its own, since Playwright's loop cannot share one with an MCP client's."""

    def __init__(self, thread, running):
        self._thread, self._running = thread, running

    def run(self, steps, **context_options):
        """Returns what `steps` returns, given a page without cookies."""

        def in_new_context():
            with self._running.new_context(**context_options) as context:
                return steps(context.new_page())

        return self._thread.submit(in_new_context).result()

    def consent(self, url, user, answer="Allow", *, first=None, **context_options):
        """Opens the URL, signs in, presses Allow or Deny, and returns the Landing.

        `first` gets the page before that, to pass any page that comes before the authorization server's.
        """

        def steps(page):
            statuses = []
            page.on(
                "response", lambda each: each.request.is_navigation_request() and statuses.append(each.status)
            )
            page.goto(url)
            if first:
                first(page)
            sign_in(page, user, answer)
            return Landing(page.url, statuses[-1], page.inner_text("body"))

        return self.run(steps, **context_options)


@contextmanager
def browser():
    with ThreadPoolExecutor(1) as thread:
        stack = ExitStack()
        running = thread.submit(stack.enter_context, chromium()).result()
        try:
            yield Browser(thread, running)
        finally:
            thread.submit(stack.close).result()

"""The official MCP client with its own OAuth support, and a user who consents whenever it asks."""

import asyncio
import html
import re
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import mcp
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


def consent_by_forms(url, user, answer="Allow", *, verify=True):
    """Passes the pages as `Browser.consent` does, in a tenth of the time, and returns the last response."""
    with httpx2.Client(follow_redirects=True, verify=verify, timeout=30) as http:
        page = http.get(url)
        for title, form in (("login", {"user": user}), ("consent", {"answer": answer.lower()})):
            if f"<title>{title}</title>" in page.text:
                page = http.post(page.url, data=form)
        return page


def link_on(page):
    return html.unescape(re.search(r'<a href="([^"]+)"', page.text)[1])


class SigningClient:
    """One user's MCP client, which keeps its registration and its tokens between connections."""

    def __init__(self, user, consent=None, *, headers=None, verify=True, **options):
        self.sign_ins = []
        """A future for each time that the user was asked, with the page on which they ended."""
        self._user, self._headers, self._verify = user, headers, verify
        self._consent = consent or partial(consent_by_forms, verify=verify)
        factory = partial(httpx2.AsyncClient, verify=verify, timeout=30)
        self.auth = BrowserAuth("tests", open_url=self._open, http_client_factory=factory, **options)

    async def _open(self, url):
        task = asyncio.current_task()

        def end_if_stuck(done):
            if done.exception() or "/callback" not in str(done.result().url):
                task.cancel(f"the sign-in never came back: {done.exception() or done.result().text}")

        self.sign_ins.append(asyncio.ensure_future(asyncio.to_thread(self._consent, url, self._user)))
        self.sign_ins[-1].add_done_callback(end_if_stuck)

    @asynccontextmanager
    async def connected(self, url, mode="auto"):
        options = {"auth": self.auth, "headers": self._headers, "verify": self._verify, "timeout": 30}
        async with (
            httpx2.AsyncClient(**options) as http,
            mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            yield client

    def talk(self, url, conversation, mode="auto"):
        async def main():
            async with asyncio.timeout(60), self.connected(url, mode) as client:
                return await conversation(client)

        return asyncio.run(main())

    def call(self, url, tool, mode="auto", **arguments):
        return self.talk(url, lambda client: client.call_tool(tool, arguments), mode)


def innermost(error):
    """Returns the first error inside the SDK's nested groups."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

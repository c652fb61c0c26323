"""A user who opens a link of Sidegate's, in a client that keeps cookies and submits forms."""

import html
import re

import httpx2


class User:
    """One browser. `name` is the account with which it signs in at the authorization server."""

    def __init__(self, name, answer="allow"):
        self.name, self.answer = name, answer
        self.http = httpx2.Client(timeout=30)

    def press_continue(self, link):
        """Returns the response to the button on the link's page."""
        page = self.http.get(link)
        assert page.status_code == 200, page.text
        (token,) = re.findall(r'name="form_token" value="(\w+)"', page.text)
        return self.http.post(link, data={"form_token": token})

    def follow(self, response, until=None):
        """Returns the last page, or else the first redirect's URL that contains `until`."""
        while True:
            if response.is_redirect:
                url = str(response.url.join(response.headers["Location"]))
                if until and until in url:
                    return url
                response = self.http.get(url)
            elif "<title>login" in response.text:
                response = self.http.post(response.url, data={"user": self.name})
            elif "<title>consent" in response.text:
                response = self.http.post(response.url, data={"answer": self.answer})
            else:
                return response

    def consent(self, link, until=None):
        with self.http:
            return self.follow(self.press_continue(link), until)


def code_on(page):
    """Returns the confirmation code on a page, given as HTML or as the text that a browser shows."""
    (code,) = re.findall(r"\b[A-Z]{4}(?:-[A-Z]{4}){3}\b", html.unescape(page))
    return code


def link_in(text):
    return re.search(r"https?://\S+?/oauth/connect/\w+", text)[0]

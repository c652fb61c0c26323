"""Writes a page for a user's browser. It has no script, and every value in it is text."""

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


def redirect(url: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": url})


def page(title: str, content: str, status: int = 200) -> web.Response:
    html = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{as_text(title)}</title><style>{_STYLE}</style><h1>{as_text(title)}</h1>{content}</html>"
    )
    return web.Response(status=status, headers=HEADERS, text=html, content_type="text/html")


def link(label: str, url: str) -> str:
    return f'<p><a href="{escape(url)}">{as_text(label)}</a></p>'


def paragraphs(*texts: str) -> str:
    return "".join(f"<p>{as_text(each)}</p>" for each in texts if each)


def as_text(value: str) -> str:
    """Returns the value as HTML, with invisible characters spelled out, so no name poses as another."""
    shown = (f"\\u{ord(each):04x}" if unicodedata.category(each)[0] == "C" else each for each in value)
    return escape("".join(shown))

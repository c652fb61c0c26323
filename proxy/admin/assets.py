"""Serves the console's files, with the security policy under which a browser runs them."""

import hashlib
from functools import cache
from pathlib import Path

from aiohttp import web

from proxy.admin_support.api import GenerationView
from proxy.errors import ProxyError

_FOLDER = Path(__file__).with_name("console")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    """Returns the console's files by name. A request only ever names a key of this table, never a path."""
    return {path.name: path.read_bytes() for path in _FOLDER.iterdir() if path.suffix in _TYPES}


def serve(request: web.BaseRequest, generation: GenerationView) -> web.Response:
    name, status = request.path.removeprefix("/console/"), 200
    if request.method not in ("GET", "HEAD") or name.endswith(".html"):
        name = ""
    elif request.path == "/":
        is_open = generation.config.admin.token or generation.admin_verifier
        name, status = ("index.html", 200) if is_open else ("closed.html", 403)
    if (body := _files().get(name)) is None:
        raise ProxyError("NOT_FOUND", "The console has no such file. It starts at /.")
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(body).hexdigest()[:16]}"'}
    if "Sec-Fetch-Site" in request.headers:  # Outside a secure context, a browser warns of this header.
        headers["Cross-Origin-Opener-Policy"] = "same-origin"
    if status == 200 and request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    content_type = _TYPES[Path(name).suffix]
    return web.Response(status=status, headers=headers, body=body, content_type=content_type, charset="utf-8")

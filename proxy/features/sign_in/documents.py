"""The JSON responses of a sign-in. None may be cached, since each has a secret or the caller's own Host."""

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def document(members: JsonObject, status: int = 200) -> web.Response:
    body = json_text.dump(members)
    return web.Response(status=status, headers=_HEADERS, body=body, content_type="application/json")


def oauth_error(status: int, error: str, description: str) -> web.Response:
    return document({"error": error, "error_description": description}, status)

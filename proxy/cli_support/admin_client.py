"""The client by which a command calls the admin API of a running sidecar."""

import http.client
import json
import os
from argparse import Namespace
from urllib.parse import urlsplit

from adapters.json_text import JsonObject
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader

TOKEN_VARIABLE = "SIDEGATE_APPROVER_TOKEN"
_TIMEOUT = 30.0


def call_admin_api(
    arguments: Namespace, method: str, path: str, body: JsonObject | None = None, *, timeout: float = _TIMEOUT
) -> JsonObject:
    """Sends one request to `/api/<path>`, and returns the response's JSON. Raises CommandError."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    admin = loader.admin(source_of(arguments), with_token=not token)
    token = token or (admin.token.get_secret_value() if admin.token else "")
    if not token:
        raise CommandError(f"set `admin.token` in the configuration, or put your own JWT in {TOKEN_VARIABLE}")
    url = arguments.url or admin.listen.local_url
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(parts.netloc, timeout=timeout)
        target = f"{parts.path.rstrip('/')}/api/{path}"
        connection.request(
            method, target, json.dumps(body) if body else None, {"Authorization": f"Bearer {token}"}
        )
        response = connection.getresponse()
        parsed: JsonObject = json.loads(response.read())
    except (OSError, ValueError, http.client.HTTPException):
        raise CommandError(f"no sidecar's admin port answers at {url}; start it, or pass --url") from None
    if response.status >= 400:
        raise CommandError(parsed.get("error", {}).get("message", f"the server answered {response.status}"))
    return parsed

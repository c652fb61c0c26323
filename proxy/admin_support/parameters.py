"""Reads the query parameters of a request to the admin API."""

from collections.abc import Collection

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from proxy.identity.caller import checked


def given(request: web.BaseRequest, known: Collection[str]) -> dict[str, str]:
    """Returns the query parameters that have a value. Raises Malformed for an unknown or repeated one.

    A misspelt filter would otherwise widen the result unnoticed.
    """
    for key in request.query:
        if key not in known:
            raise Malformed(f"{json_text.quote(key)} is not one of the parameters {', '.join(known)}")
        if len(request.query.getall(key)) > 1:
            raise Malformed(f"`{key}` is given twice")
    return {key: value for key, value in request.query.items() if checked(value, f"`{key}`")}

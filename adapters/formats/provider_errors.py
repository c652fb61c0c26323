"""Reads a provider's error, in whichever of the providers' shapes it comes."""

from typing import Any, NamedTuple

_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "data_inspection_failed": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


class ProviderError(NamedTuple):
    """The status, the code and the message of an error that a provider reported."""

    status: int
    """The HTTP status that the error would have had, had it not come inside a stream."""
    code: str
    message: str


def read_error(body: Any) -> ProviderError:
    """Returns the error in a body or an event. Its status is 502 if nothing in it names another."""
    error = body[0] if isinstance(body, list) and body else body
    for key in ("response", "error"):
        error = (isinstance(error, dict) and error.get(key)) or error
    if not isinstance(error, dict):
        return ProviderError(502, "", error if isinstance(error, str) else "")
    labels = [error.get(key) for key in ("code", "status", "type")]
    names = [label for label in labels if isinstance(label, str)]
    statuses = [label for label in labels if type(label) is int and 400 <= label < 600]
    statuses += [_STATUS_BY_NAME[name] for name in names if name in _STATUS_BY_NAME]
    message = error.get("message") or error.get("detail") or ""
    return ProviderError(next(iter(statuses), 502), next(iter(names), ""), str(message))

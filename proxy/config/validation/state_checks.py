"""Checks the certificates under `state`, for the Redis of a fleet."""

from collections.abc import Iterator

from proxy.config import redis_url
from proxy.config.document import Problem
from proxy.config.sections.state import State


def errors(state: State) -> Iterator[Problem]:
    if state.redis is None:
        return
    url = redis_url.parse(state.redis.get_secret_value())
    files = {key: path for key, path in state.tls if path}
    if files and not url.is_tls:
        yield Problem(("state", "tls"), "has no effect until `state.redis` starts with rediss")
    for key in [key for key, path in files.items() if not path.is_file()]:
        yield Problem(("state", "tls", key), "there is no such file")
    if "key_file" in files and "cert_file" not in files:
        yield Problem(("state", "tls", "key_file"), "give its `cert_file` too")

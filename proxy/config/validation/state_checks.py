"""Checks the keys that encrypt the state, and the certificates for the Redis of a fleet."""

from collections.abc import Iterator

from proxy.config import redis_url
from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.config.section import Section
from proxy.config.sections.state import State
from proxy.config.validation.key_strength import weakness

SHORTEST_KEY = 32
"""The fewest characters of `state.key`. Whoever has a copy of the store can guess at it without limit."""
_MAKE_A_KEY = "`openssl rand -hex 32`"


def key_errors(config: Config) -> Iterator[Problem]:
    """Yields an error for each weak key, or for a fleet that stores tokens and has no key."""
    state = config.state
    for number, secret in enumerate(each.get_secret_value() for each in state.key):
        why = f"it has fewer than {SHORTEST_KEY} characters" if len(secret) < SHORTEST_KEY else None
        if why := why or weakness(secret):
            at = ("state", "key", number) if len(state.key) > 1 else ("state", "key")
            yield Problem(at, f"it could be guessed, since {why}; use {_MAKE_A_KEY}")
    if state.redis and not state.key and (place := next(_storing_tokens(config, ()), None)):
        yield Problem(
            ("state",),
            f"add `key`, since `{'.'.join(map(str, place))}` stores tokens in Redis; "
            f"give every sidecar of the fleet the same `state.key`, from {_MAKE_A_KEY}",
        )


def _storing_tokens(value: object, at: Location) -> Iterator[Location]:
    """Yields the place of each section, at or below this value, that stores tokens."""
    if isinstance(value, Section):
        if value.stores_tokens:
            yield at
        value = dict(value)
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _storing_tokens(member, (*at, step))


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

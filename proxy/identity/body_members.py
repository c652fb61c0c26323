"""Reads the names and the expiry in a request for a key or a suspension."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config import spelling
from proxy.config.values import Duration
from proxy.identity.caller import checked

EXPIRY = ("expires_in", "expires_at")
_LONGEST_LIFE = 100 * 365 * 86400.0


def require_known(given: JsonObject, members: Collection[str]) -> None:
    """Raises Malformed for an unknown member, which would leave the result wider than was meant."""
    for name in given:
        if name not in members:
            meant = spelling.nearest(name, members, cutoff=0.75)
            advice = f"did you mean `{meant}`" if meant else f"the members are {', '.join(members)}"
            raise Malformed(f"{json_text.quote(name)} is not a member of this request; {advice}")


def text_in(given: JsonObject, member: str) -> str | None:
    """Returns a member that is a name or an id. An empty one is an error, as from an unset variable."""
    if (value := given.get(member)) is None:
        return None
    if type(value) not in (str, int) or not checked(text := str(value), f"`{member}`"):
        raise Malformed(f"`{member}` must be text that is not empty")
    if advice := spelling.typo_in(text, spelling.VALUE):
        raise Malformed(f"`{member}`: {advice}")
    return text


def expiry_in(given: JsonObject, now: float) -> float | None:
    """Returns the time that `expires_in` or `expires_at` gives, or None if there is neither."""
    lifetime, time = given.get("expires_in"), given.get("expires_at")
    if lifetime is None and time is None:
        return None
    if lifetime is not None and time is not None:
        raise Malformed("give `expires_in` or `expires_at`, not both")
    expires_at = _time_of(time) if lifetime is None else now + _seconds_of(lifetime)
    if not now < expires_at <= now + _LONGEST_LIFE:
        raise Malformed("the expiry must be in the future, and within 100 years")
    return expires_at


def _seconds_of(value: Any) -> float:
    text = str(value).strip()
    try:
        return TypeAdapter(Duration).validate_python(f"{text}s" if text[-1:].isdigit() else text)
    except ValidationError:
        raise Malformed("write `expires_in` as seconds above zero, or as in 15m, 12h or 90d") from None


def _time_of(value: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return float(value)
    try:
        time = datetime.fromisoformat(f"{value}T00:00Z" if len(value) == len("2030-01-31") else value)
        if time.tzinfo:
            return time.timestamp()
    except (TypeError, ValueError, OverflowError):
        pass
    raise Malformed("write `expires_at` as a day in UTC, as in 2030-01-31T18:00:00+08:00, or in Unix seconds")

"""Models that answered 429 with a Retry-After, and are passed over until it has run out."""

import random
from collections.abc import Hashable, Mapping

LONGEST = 60.0
"""A provider may name hours, and then have room again much sooner."""
_MAX_ENTRIES = 1024
_JITTER = 0.2


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1.0)):
        text = headers.get(name, "")
        if text.isascii() and text.replace(".", "", 1).isdigit():
            return float(text) * unit
    return None


class Cooldowns:
    def __init__(self) -> None:
        self._until: dict[Hashable, float] = {}

    def start(self, key: Hashable, seconds: float, now: float) -> None:
        """The jitter keeps a fleet from coming back all at once."""
        self._until.pop(key, None)
        self._until[key] = now + min(seconds, LONGEST) * random.uniform(1, 1 + _JITTER)
        if len(self._until) > _MAX_ENTRIES:
            del self._until[next(iter(self._until))]

    def left(self, key: Hashable, now: float) -> float:
        return max(0.0, self._until.get(key, now) - now)

"""Remembers the models that returned 429 with a Retry-After, so that they are skipped until it is over."""

import random
from collections.abc import Hashable, Mapping

from cachetools import FIFOCache

LONGEST = 60.0
"""The longest cooldown, in seconds. A provider may name hours, and then have room again much sooner."""
_MAX_ENTRIES = 1024
_JITTER = 0.2


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Returns the seconds that a response asks its client to wait, or None if it gives no number."""
    for name, unit in (("Retry-After-Ms", 0.001), ("Retry-After", 1.0)):
        text = headers.get(name, "")
        if text.isascii() and text.replace(".", "", 1).isdigit():
            return float(text) * unit
    return None


class Cooldowns:
    """The time until which each rate-limited model is skipped."""

    def __init__(self) -> None:
        self._until: FIFOCache[Hashable, float] = FIFOCache(_MAX_ENTRIES)

    def start(self, key: Hashable, seconds: float, now: float) -> None:
        """Starts a model's cooldown. The jitter keeps a fleet from coming back all at once."""
        self._until[key] = now + min(seconds, LONGEST) * random.uniform(1, 1 + _JITTER)

    def left(self, key: Hashable, now: float) -> float:
        """Returns the seconds that remain of a model's cooldown, which is zero if it has none."""
        return max(0.0, self._until.get(key, now) - now)

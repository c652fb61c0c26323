"""Spells a time for callers, approvers and stored state."""

import time


def timestamp(seconds: float) -> str:
    """Returns a time in RFC 3339, in UTC and to the second."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))

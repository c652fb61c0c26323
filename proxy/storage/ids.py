"""Makes the ids of what is stored."""

import hashlib
import os

_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def new_id(prefix: str, derived_from: str = "") -> str:
    """Returns a random id, or one that is derived from a text.

    It has no digits, because ids pass through responses and records, where a run of digits might be masked.
    """
    digest = hashlib.sha256(derived_from.encode()).digest()[:16] if derived_from else os.urandom(16)
    return f"{prefix}_{digest.hex().translate(_AS_LETTERS)}"

"""The keys under which features store what they know of a conversation."""

import hashlib
from typing import Any

from adapters import json_text


def short_digest(*parts: Any) -> str:
    return hashlib.sha256(json_text.dump_plain(parts)).hexdigest()[:32]


def stored_conversation_key(stored_id: str) -> str:
    """Returns the key in the hash store for a response or a conversation that a provider holds."""
    return f"stored:{short_digest(stored_id)}"

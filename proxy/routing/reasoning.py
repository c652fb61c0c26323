"""Remembers reasoning that must go back to the upstream that made it, and to no other.

The memory holds unmasked text. The copy that is kept in the store is encrypted.
"""

import hashlib
import json
from typing import Any, NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.translation.neutral import ToolCall
from proxy.shares import FairCache

MAX_BYTES = 16 * 1024**2
_OVERHEAD = 256


class Scope(NamedTuple):
    """The caller to whom some reasoning belongs, and the upstream that made it."""

    agent: str
    caller: str
    upstream: str


class ReasoningMemory:
    """Reasoning, hosted calls' inputs and signatures, in one cache that the agents share fairly."""

    def __init__(self) -> None:
        self._entries: FairCache[bytes, bytes] = FairCache(MAX_BYTES, lambda value: len(value) + _OVERHEAD)

    def remember(self, scope: Scope, calls: list[ToolCall], reasoning: Any) -> int:
        """Keeps the reasoning under each of its calls, since policy may remove some. Returns its size."""
        stored = json_text.dump(reasoning)
        address = hashlib.sha256(stored).digest()
        self._entries.put(scope.agent, address, stored)
        for call in calls:
            self._entries.put(scope.agent, key_of(scope, call), address)
        return len(stored)

    def has(self, scope: Scope, key: bytes) -> bool:
        """Returns whether reasoning is kept for the tool call with this `key_of`."""
        return self._get(scope, key) is not None

    def recall(self, scope: Scope, calls: list[ToolCall]) -> Any:
        """Returns the reasoning that came with any of these tool calls, or None."""
        for call in calls:
            if stored := self._get(scope, key_of(scope, call)):
                return json_text.parse(stored)
        return None

    def _get(self, scope: Scope, key: bytes) -> bytes | None:
        address = self._entries.get(scope.agent, key)
        return self._entries.get(scope.agent, address) if address else None

    def remember_input(self, scope: Scope, call_id: str, original: JsonObject) -> None:
        """Keeps the input of a hosted call whose caller got it masked."""
        self._entries.put(scope.agent, _digest(*scope, call_id), json_text.dump(original))

    def input_of(self, scope: Scope, call_id: str) -> JsonObject | None:
        """Returns the input that `remember_input` kept for this hosted call, or None."""
        stored = self._entries.get(scope.agent, _digest(*scope, call_id))
        return json_text.parse_object(stored) if stored else None

    def note_signature(self, agent: str, signature: str, upstream: str) -> None:
        self._entries.put(agent, _digest(signature), upstream.encode())

    def signer_of(self, signature: str) -> str | None:
        """Returns the upstream that made the signature. One agent may continue another's history."""
        upstream = self._entries.find(_digest(signature))
        return upstream.decode() if upstream else None


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def key_of(scope: Scope, call: ToolCall) -> bytes:
    """Returns the key under which a tool call's reasoning is kept.

    It covers the name and the normalised arguments, because some servers use one id in every turn, and
    clients spell the arguments anew.
    """
    try:
        arguments = json.dumps(json.loads(call.arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return _digest(*scope, call.id, call.name, arguments)

"""Reasoning that must find its way back to the upstream that made it, and to no other.

It holds unmasked text, so it stays in memory.
"""

import hashlib
import json
from collections import OrderedDict
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.translation.neutral import ToolCall

MAX_BYTES = 16 * 1024**2
_OVERHEAD = 256


class ReasoningMemory:
    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()
        self._size = 0
        self.has_inputs = False

    def remember(self, scope: str, calls: list[ToolCall], sealed: Any) -> None:
        """`scope` names the caller and the upstream. It is kept under each call: policy may remove some."""
        if sealed and calls:
            stored = json_text.dump(sealed)
            home = hashlib.sha256(stored).digest()
            self._put(home, stored)
            for call in calls:
                self._put(_key_of(scope, call), home)

    def recall(self, scope: str, calls: list[ToolCall]) -> Any:
        for call in calls:
            if (home := self._get(_key_of(scope, call))) and (stored := self._get(home)):
                return json_text.parse(stored)
        return None

    def remember_input(self, scope: str, call_id: str, original: JsonObject) -> None:
        """Keeps the input of a hosted call whose caller got it masked."""
        self._put(_digest(scope, call_id), json_text.dump(original))
        self.has_inputs = True

    def input_of(self, scope: str, call_id: str) -> JsonObject | None:
        stored = self._get(_digest(scope, call_id))
        return json_text.parse_object(stored) if stored else None

    def note_signature(self, signature: str, upstream: str) -> None:
        self._put(_digest(signature), upstream.encode())

    def signer_of(self, signature: str) -> str | None:
        upstream = self._get(_digest(signature))
        return upstream.decode() if upstream else None

    def _get(self, key: bytes) -> bytes | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def _put(self, key: bytes, value: bytes) -> None:
        if key in self._entries:
            self._size -= len(self._entries.pop(key)) + _OVERHEAD
        self._entries[key] = value
        self._size += len(value) + _OVERHEAD
        while self._size > MAX_BYTES:
            self._size -= len(self._entries.popitem(last=False)[1]) + _OVERHEAD


def _digest(*parts: str) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def _key_of(scope: str, call: ToolCall) -> bytes:
    """Some servers use one id in every turn, and clients spell the arguments anew."""
    try:
        arguments = json.dumps(json.loads(call.arguments or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    return _digest(scope, call.id, call.name, arguments)

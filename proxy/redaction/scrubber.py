"""Takes secrets and detected values out of whatever Sidegate itself writes down."""

from collections.abc import Iterable
from typing import Any

from adapters import json_text
from proxy.redaction.detectors import KINDS, may_hold_a_value_in
from proxy.redaction.masker import mask

REDACTED = "[redacted]"
# A shorter "key", such as the `EMPTY` that local servers take, is also an ordinary word.
_SHORTEST_SECRET = 8


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        long_enough = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self._in_json = [json_text.dump_plain(secret)[1:-1] for secret in self._secrets]

    def text(self, text: str, label: str = "") -> str:
        if len(text) < _SHORTEST_SECRET:  # Shorter than any detected value too.
            return text
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return mask(text, KINDS, {}, before=f"{label}: ")

    def without_secrets(self, body: bytes) -> bytes:
        for secret in self._in_json:
            body = body.replace(secret, REDACTED.encode())
        return body

    def json(self, value: Any) -> bytes:
        dumped = json_text.dump_plain(value)
        if may_hold_a_value_in(dumped) or self.without_secrets(dumped) != dumped:
            return json_text.dump_plain(self._walk(value, ""))
        return dumped

    def _walk(self, value: Any, label: str) -> Any:
        if isinstance(value, str):
            return self.text(value, label)
        if isinstance(value, dict):
            return self._members(value)
        if isinstance(value, list | tuple):
            return [self._walk(item, label) for item in value]
        if isinstance(value, int | float):
            digits = json_text.dump_plain(value).decode().removesuffix(".0")
            scrubbed = self.text(digits, label)
            return value if scrubbed == digits else scrubbed
        return value

    def _members(self, members: dict[str, Any]) -> dict[str, Any]:
        scrubbed: dict[str, Any] = {}
        for key, member in members.items():
            name = self.text(key)
            if name in scrubbed:  # Two keys can have one mask, and neither member may be lost.
                name = f"{name} ({len(scrubbed)})"
            scrubbed[name] = self._walk(member, key)
        return scrubbed

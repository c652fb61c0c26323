"""Masks what a tool answered, wherever in its JSON a value stands."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from adapters import json_text
from adapters.errors import Unreadable
from proxy.redaction.detectors import may_hold_a_value
from proxy.redaction.masker import mask


def mask_value(value: Any, kinds: Collection[str], counts: dict[str, int], label: str = "") -> Any:
    """A masked number becomes a string. `label` is the name of the member, read as context."""
    if not kinds or value is None or isinstance(value, bool):
        return value
    if isinstance(value, list):
        return [mask_value(item, kinds, counts, label) for item in value]
    if isinstance(value, dict):
        masked: dict[str, Any] = {}
        for key, member in value.items():
            name = mask(key, kinds, counts)
            if name in masked:  # Two keys can have one mask, and neither member may be lost.
                name = f"{name} ({len(masked)})"
            masked[name] = mask_value(member, kinds, counts, key)
        return masked
    if isinstance(value, str):
        return mask_text(value, kinds, counts, label)
    digits = json_text.dump_plain(value).decode().removesuffix(".0")
    hidden = mask(digits, kinds, counts, f"{label}: ")
    return value if hidden == digits else hidden


def mask_text(text: str, kinds: Collection[str], counts: dict[str, int], label: str = "") -> str:
    """Text that is JSON stays JSON, and an escape in it hides nothing."""
    if text.lstrip("\ufeff \t\r\n")[:1] in ("{", "[", '"') and ("\\u" in text or may_hold_a_value(text)):
        with suppress(Unreadable):
            value = json_text.parse(text.removeprefix("\ufeff"))
            masked = mask_value(value, kinds, counts)
            return text if masked == value else json_text.dump(masked).decode()
    return mask(text, kinds, counts, f"{label}: ")

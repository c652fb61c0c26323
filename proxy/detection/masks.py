"""Masks a value with asterisks. A mask is as long as its value, so the offsets of citations stay valid."""

import re

from proxy.detection.kinds import KINDS

# These few characters let a person tell which of their phones, cards or accounts is meant.
_SHOWN_AT_THE_END = {"phone": 4, "card": 4, "iban": 4}
_ESCAPE = r"\\u[0-9a-fA-F]{4}|\\."
_SYMBOL = re.compile(rf"{_ESCAPE}|(?<=%)40|[^\W_]")
_VISIBLE = re.compile(rf"{_ESCAPE}|[^\s(（）)]")


def mask_of(value: str, kind: str) -> str:
    """Returns the value's mask.

    Separators stay, unless they may be part of the secret. A short escape, such as a newline's, stays too.
    """
    pattern = _SYMBOL if kind in KINDS and kind != "credential" else _VISIBLE
    shown = _SHOWN_AT_THE_END.get(kind, 0)
    hidden = len(pattern.findall(value)) - shown if shown else 0
    return pattern.sub(
        lambda match: match[0] if len(match[0]) == 2 else "*" * len(match[0]), value, max(hidden, 0)
    )

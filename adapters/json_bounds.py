"""Counts the values of a JSON text without parsing it, so that one with too many is refused cheaply.

The text is read in slices, which bounds the memory, and only until the count is past the bound.
"""

from collections.abc import Iterator
from itertools import accumulate

from adapters.errors import TooLarge

MAX_VALUES = 1_000_000
"""The most values in one JSON text. A parsed value takes some thirty times its shortest spelling."""
_SLICE = 64 * 1024
_NEITHER_QUOTE_NOR_SEPARATOR = bytes(range(256)).translate(None, b'",[{')


def check_value_count(source: bytes | str) -> None:
    """Raises TooLarge if the text has more than `MAX_VALUES` commas and opening brackets outside strings."""
    if len(source) <= MAX_VALUES:
        return
    # Most long texts pass even if those inside their strings are counted too, which is much quicker.
    if all(total <= MAX_VALUES for total in accumulate(map(_separators, _slices(source)))):
        return
    separators = quotes = 0
    for part in _without_escaped_quotes(_slices(source)):
        stretches = part.translate(None, _NEITHER_QUOTE_NOR_SEPARATOR).split(b'"')
        separators += len(b"".join(stretches[quotes % 2 :: 2]))
        quotes += len(stretches) - 1
        # A separator is followed by two strings at most. More are not JSON, and would only cost time.
        if separators > MAX_VALUES or quotes > 4 * MAX_VALUES + 2:
            raise TooLarge(f"the JSON has more than {MAX_VALUES} values")


def _slices(source: bytes | str) -> Iterator[bytes]:
    for start in range(0, len(source), _SLICE):
        part = source[start : start + _SLICE]
        yield part.encode(errors="surrogatepass") if isinstance(part, str) else part


def _separators(part: bytes) -> int:
    """Returns the number of commas and opening brackets. `replace` finds rare bytes ten times as fast."""
    return part.count(b",") + len(part) - len(part.replace(b"[", b"").replace(b"{", b""))


def _without_escaped_quotes(parts: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the parts so that each quote that remains opens or closes a string."""
    unfinished_escape = b""
    for part in parts:
        part = (unfinished_escape + part).replace(b"\\\\", b"")
        unfinished_escape = b"\\" if part.endswith(b"\\") else b""
        yield part.replace(b'\\"', b"")

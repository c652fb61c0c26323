"""What a request or a result holds, before policy is asked about it."""

from collections import Counter
from typing import Any

from proxy.detection import injection, values
from proxy.detection.scanner import Scanner

MAX_REMEMBERED = 2000
"""Further values are still found, but only where a detector recognises them."""
_LONGEST_REMEMBERED = 256


class ScanResult(values.TextEditor):
    """It reads as an editor does, and changes nothing."""

    def __init__(self, scanner: Scanner, *, keeps_texts: bool = False) -> None:
        self._scanner = scanner
        self._is_screening = False
        self.counts: Counter[str] = Counter()
        self.values: dict[str, str] = {}
        """The kind of each."""
        self.flags: dict[str, str] = {}
        """The first rule that matched, for each."""
        self.texts: set[str] | None = set() if keeps_texts else None
        """For the analyzer."""

    def read(self, value: Any, label: str = "", *, screens: bool = False) -> None:
        self._is_screening = screens
        values.edit_value(value, self, label)

    def may_hold(self, text: str, label: str = "") -> bool:
        is_suspect = self._is_screening and injection.may_hold(text)
        return is_suspect or self.texts is not None or self._scanner.may_hold(text, label)

    def may_hold_in_numbers(self, numbers: str, label: str) -> bool:
        return self.texts is not None or self._scanner.may_hold_in_numbers(numbers, label)

    def text(self, text: str, label: str = "") -> str:
        for start, end, kind in self._scanner.every_span(text, label):
            self.counts[kind] += 1
            if len(self.values) < MAX_REMEMBERED and end - start <= _LONGEST_REMEMBERED:
                self.values.setdefault(text[start:end], kind)
        if self._is_screening:
            self.flags = injection.rules_matching(text) | self.flags
        if self.texts is not None:
            self.texts.add(text)
        return text

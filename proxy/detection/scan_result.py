"""Collects the values and the injection flags in a request or a result, as input for policy."""

from collections import Counter
from typing import Any

from proxy.detection import injection, values
from proxy.detection.scanner import Scanner

MAX_REMEMBERED = 2000
"""The most values that are remembered. Further ones are found only where a detector sees them."""
_LONGEST_REMEMBERED = 256


class ScanResult(values.TextEditor):
    """The findings of a scan. It is a `TextEditor` that changes nothing, so it reads what an editor would."""

    def __init__(self, scanner: Scanner, *, keeps_texts: bool = False) -> None:
        self._scanner = scanner
        self._is_screening = False
        self.counts: Counter[str] = Counter()
        self.values: dict[str, str] = {}
        """The kind of each value that was found."""
        self.flags: dict[str, str] = {}
        """The name of the first rule that matched, for each injection flag."""
        self.texts: set[str] | None = set() if keeps_texts else None
        """Every text that was read, if they are kept for the external analyzer."""

    def read(self, value: Any, label: str = "", *, screens: bool = False) -> None:
        """Scans a JSON value. With `screens`, it also looks for prompt injection."""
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

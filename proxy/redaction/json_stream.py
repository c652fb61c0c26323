"""Edits a model's JSON as it arrives, one string or number at a time, so that it stays JSON."""

import json
import re
from typing import TYPE_CHECKING

from adapters.formats.contract import Stretch
from proxy.redaction.kinds import LOOK_BEHIND

if TYPE_CHECKING:
    from proxy.redaction.editor import Editor, TextStream

_PUNCTUATION = re.compile(r"[\s{}\[\],:]*")
_LITERAL = re.compile(r"(-?\d[\d.eE+-]{0,63}|true|false|null)\s{0,256}(?=[,\]}])")
_HALF_A_LITERAL = re.compile(r"(?:[\d.eE+-]{1,64}|[truefalsn]{1,5})\s{0,256}")
_INSIDE_A_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_OPENING_A_PLACEHOLDER = re.compile(r"\[(?:[A-Z]|\Z)")


def escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


class JsonStream:
    """A text that turns out not to be JSON is edited as prose from there on."""

    def __init__(self, editor: "Editor") -> None:
        self._editor = editor
        self._held = ""
        self._passed = ""
        """The end of what came before, which names the next value."""
        self._string: TextStream | None = None
        self._prose: TextStream | None = None
        self._has_begun = False

    def feed(self, text: str) -> list[Stretch]:
        return self._take(text, is_last=False)

    def finish(self, text: str = "") -> list[Stretch]:
        stretches = self._take(text, is_last=True)
        last = self._prose or self._string
        held, self._held = self._held, ""
        return stretches + last.finish(held) if last else stretches

    def _take(self, more: str, *, is_last: bool) -> list[Stretch]:
        if self._prose:
            return self._prose.feed(more)
        text, at = self._held + more, 0
        stretches: list[Stretch] = []
        while at < len(text) and not self._prose:
            end = (self._in_string if self._string else self._between)(text, at, stretches, is_last)
            if end == at:
                break
            at = end
        self._held = text[at:]
        self._passed = (self._passed + text[max(0, at - LOOK_BEHIND) : at])[-LOOK_BEHIND:]
        return stretches

    def _label(self, text: str, at: int) -> str:
        return (self._passed + text[max(0, at - LOOK_BEHIND) : at])[-LOOK_BEHIND:]

    def _in_string(self, text: str, at: int, stretches: list[Stretch], is_last: bool) -> int:
        assert self._string is not None
        end = _end_of(_INSIDE_A_STRING, text, at)
        if not text.startswith('"', end):
            stretches += self._string.feed(text[at:end])
            return end
        stretches += [*self._string.finish(text[at:end]), (1, '"')]
        self._string = None
        return end + 1

    def _between(self, text: str, at: int, stretches: list[Stretch], is_last: bool) -> int:
        end = _end_of(_PUNCTUATION, text, at)
        if opening := _OPENING_A_PLACEHOLDER.search(text, at, end + 1):
            end = opening.start()
        if end > at or text[at] == '"':
            if end == at:
                end, self._string = at + 1, self._editor.stream(self._label(text, at + 1), is_in_json=True)
            self._has_begun |= not text[at:end].isspace()
            stretches.append((end - at, text[at:end]))
            return end
        if self._has_begun and (literal := _LITERAL.match(text, at)):
            edited = self._editor.text(given := literal[1], self._label(text, at))
            if edited != given:  # A number cannot hold asterisks. Two of them give way to the quotes.
                edited = f'"{escaped(edited.removeprefix("**"))}"'
            stretches.append((len(given), edited))
            return literal.end(1)
        may_go_on = text[at:] == "[" or (self._has_begun and _HALF_A_LITERAL.fullmatch(text, at))
        if may_go_on and not is_last:
            return at
        self._prose = self._editor.stream(self._label(text, at))
        stretches += self._prose.feed(text[at:])
        return len(text)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at

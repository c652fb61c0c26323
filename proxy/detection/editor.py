"""Does to each value what policy chose for its kind, and puts back what placeholders stand for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.formats.contract import Stretch
from proxy.detection.kinds import Direction, RedactionAction, Span, merged
from proxy.detection.masks import mask_of
from proxy.detection.pacing import pace
from proxy.detection.patterns import PatternDetector
from proxy.detection.scanner import Allowed, Finder, Scanner
from proxy.detection.values import TextEditor
from proxy.detection.vault import PLACEHOLDER, PLACEHOLDERS, Vault
from proxy.errors import ProxyError

Treatments = Mapping[str, RedactionAction]
"""By kind."""
RedactionCounts = defaultdict[tuple[Direction, str, RedactionAction], int]

_WHERE = {
    "to_upstream": "The request",
    "to_caller": "The model's answer",
    "tool_arguments": "The call",
    "tool_results": "The tool ran, but its result",
}
_NOTHING_ALLOWED = Allowed()


def new_counts() -> RedactionCounts:
    return defaultdict(int)


def blocked(direction: Direction, kind: str) -> ProxyError:
    message = f"{_WHERE[direction]} holds a value of the kind '{kind}', which is blocked."
    return ProxyError.denied("action", "BLOCKED_CONTENT", message)


@dataclass(slots=True)
class Editor(TextEditor):
    scanner: Scanner
    treatments: Treatments
    direction: Direction = "to_caller"
    tally: RedactionCounts = field(default_factory=new_counts)
    known: Sequence[PatternDetector] = ()
    """Of values that this call is known to hold."""
    vault: Vault | None = None
    """Gets what is replaced."""
    restored: Vault | None = None
    """Its placeholders become values again, before those are treated."""

    def __post_init__(self) -> None:
        self.scanner = self.scanner.narrowed(self.treatments)

    @property
    def is_idle(self) -> bool:
        return not (self.treatments or self.restored)

    def uncounted(self) -> "Editor":
        return replace(self, tally=new_counts())

    def may_hold(self, text: str, label: str = "") -> bool:
        return bool(self.known or self.restored or (self.treatments and self.scanner.may_hold(text, label)))

    def may_hold_in_numbers(self, numbers: str, label: str) -> bool:
        return bool(self.known) or self.scanner.may_hold_in_numbers(numbers, label)

    def text(self, text: str, label: str = "") -> str:
        """`label` is read as context, such as the name of the field that holds the text."""
        spans = self.spans(text, label)
        return "".join(part for _, part in self.stretches(text, spans)) if spans else text

    def spans(self, text: str, label: str = "") -> list[Span]:
        """Returns the values and placeholders in a whole text. They may overlap."""
        spans = self.scanner.every_span(text, label) if self.treatments else []
        if own := [each for each in self._own_detectors() if each.may_be_in(text)]:
            spans += Finder(own, _NOTHING_ALLOWED).feed(text, is_last=True)
        return spans

    def stream(self, label: str = "") -> "TextStream":
        detectors = [*self.scanner.detectors, *self._own_detectors()]
        return TextStream(self, Finder(detectors, self.scanner.allowed, label))

    def _own_detectors(self) -> list[PatternDetector]:
        return [*self.known, PLACEHOLDERS] if self.restored else list(self.known)

    def stretches(self, text: str, spans: list[Span]) -> Iterator[Stretch]:
        copied = 0
        for start, end, kind in merged(self._to_be_changed(text, spans)):
            pace.checkpoint()
            yield start - copied, text[copied:start]
            yield end - start, self._changed(text[start:end], kind)
            copied = end
        yield len(text) - copied, text[copied:]

    def _to_be_changed(self, text: str, spans: list[Span]) -> Iterator[Span]:
        for span in set(spans):
            if span.kind == PLACEHOLDER:
                if self.restored and self.restored.look_up(text[span.start : span.end]):
                    yield span
            elif (treatment := self.treatments.get(span.kind)) in ("mask", "replace"):
                yield span
            elif treatment:
                self._count(span.kind, treatment)

    def _count(self, kind: str, treatment: RedactionAction) -> None:
        self.tally[self.direction, kind, treatment] += 1
        if treatment == "block":
            raise blocked(self.direction, kind)

    def _changed(self, written: str, kind: str) -> str:
        if kind != PLACEHOLDER:
            return self._treated(written, kind)
        if (
            found := self.restored.look_up(written) if self.restored else None
        ) is None:  # It ran into a value.
            return mask_of(written, kind)
        value, kind = found
        if kind in self.treatments:
            value = self._treated(value, kind)
        if self.treatments.get(kind, "record") == "record":  # An address may have a phone number in it.
            others = {each: treatment for each, treatment in self.treatments.items() if each != kind}
            value = replace(self, treatments=others, restored=None).text(value)
        return value

    def _treated(self, value: str, kind: str) -> str:
        self._count(kind, treatment := self.treatments[kind])
        if treatment == "replace" and self.vault:
            return self.vault.placeholder(value, kind)
        return value if treatment == "record" else mask_of(value, kind)


class TextStream:
    """Edits one text as it arrives. What it has not returned yet may be the start of a value."""

    def __init__(self, editor: Editor, finder: Finder) -> None:
        self._editor = editor
        self._finder = finder
        self._held = ""
        self._released = 0

    def feed(self, text: str) -> list[Stretch]:
        return self._take(text, is_last=False)

    def finish(self, text: str = "") -> list[Stretch]:
        return self._take(text, is_last=True)

    def _take(self, more: str, *, is_last: bool) -> list[Stretch]:
        spans, released, text = self._finder.feed(more, is_last=is_last), self._released, self._held + more
        ready = max(0, self._finder.decided - released)
        if text[ready : ready + 2] in ("(", "（"):  # It may open a phone number, but no mask changes it.
            ready += 1
        self._held, self._released = text[ready:], released + ready
        if not spans:
            return [(ready, text[:ready])]
        spans = [Span(max(0, start - released), end - released, kind) for start, end, kind in spans]
        return list(self._editor.stretches(text[:ready], spans))

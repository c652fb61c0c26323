"""Applies the action that policy chose to each detected value, and restores placeholders to their values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.formats.contract import Stretch
from proxy.detection.kinds import Direction, RedactionAction, Span, merged
from proxy.detection.masks import mask_of
from proxy.detection.pacing import pace
from proxy.detection.patterns import PatternDetector
from proxy.detection.scanner import Allowlist, Finder, Scanner
from proxy.detection.values import TextEditor
from proxy.detection.vault import PLACEHOLDER, PLACEHOLDERS, Vault
from proxy.errors import ProxyError

ActionsByKind = Mapping[str, RedactionAction]
"""The action for each kind of value."""
RedactionCounts = defaultdict[tuple[Direction, str, RedactionAction], int]
"""The number of values found, by direction, kind and action."""

_SUBJECTS = {
    "to_upstream": "The request",
    "to_caller": "The model's answer",
    "tool_arguments": "The call",
    "tool_results": "The tool ran, but its result",
}
_NOTHING_ALLOWED = Allowlist()


def new_counts() -> RedactionCounts:
    return defaultdict(int)


def blocked(direction: Direction, kind: str) -> ProxyError:
    """Returns the error for a value whose action is `block`."""
    message = f"{_SUBJECTS[direction]} holds a value of the kind '{kind}', which is blocked."
    return ProxyError.denied("action", "BLOCKED_CONTENT", message)


@dataclass(slots=True)
class Editor(TextEditor):
    """Records, masks, replaces or blocks the values in texts that travel in one direction."""

    scanner: Scanner
    actions: ActionsByKind
    direction: Direction = "to_caller"
    counts: RedactionCounts = field(default_factory=new_counts)
    known: Sequence[PatternDetector] = ()
    """Detectors for the exact values that were already found elsewhere in this call."""
    vault: Vault | None = None
    """The vault that stores each value that is replaced by a placeholder."""
    restored: Vault | None = None
    """The vault whose placeholders are turned back into values, to which the actions then apply."""

    def __post_init__(self) -> None:
        self.scanner = self.scanner.narrowed(self.actions)

    @property
    def is_idle(self) -> bool:
        """Whether this editor can neither change nor count anything."""
        return not (self.actions or self.restored)

    def uncounted(self) -> "Editor":
        """Returns a copy whose findings are not added to this editor's counts."""
        return replace(self, counts=new_counts())

    def may_hold(self, text: str, label: str = "") -> bool:
        return bool(self.known or self.restored or (self.actions and self.scanner.may_hold(text, label)))

    def may_hold_in_numbers(self, numbers: str, label: str) -> bool:
        return bool(self.known) or self.scanner.may_hold_in_numbers(numbers, label)

    def text(self, text: str, label: str = "") -> str:
        """Returns the edited text. `label` is read as context, such as the name of the text's field."""
        spans = self.spans(text, label)
        return "".join(part for _, part in self.stretches(text, spans)) if spans else text

    def spans(self, text: str, label: str = "") -> list[Span]:
        """Returns the values and placeholders in a whole text. They may overlap."""
        spans = self.scanner.every_span(text, label) if self.actions else []
        if own := [each for each in self._own_detectors() if each.may_be_in(text)]:
            spans += Finder(own, _NOTHING_ALLOWED).feed(text, is_last=True)
        return spans

    def stream(self, label: str = "") -> "TextStream":
        detectors = [*self.scanner.detectors, *self._own_detectors()]
        return TextStream(self, Finder(detectors, self.scanner.allowed, label))

    def _own_detectors(self) -> list[PatternDetector]:
        return [*self.known, PLACEHOLDERS] if self.restored else list(self.known)

    def stretches(self, text: str, spans: list[Span]) -> Iterator[Stretch]:
        """Yields consecutive parts of the text, each as its original length and its edited form."""
        copied = 0
        for start, end, kind in merged(self._spans_to_change(text, spans)):
            pace.checkpoint()
            yield start - copied, text[copied:start]
            yield end - start, self._replacement(text[start:end], kind)
            copied = end
        yield len(text) - copied, text[copied:]

    def _spans_to_change(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Yields the spans to rewrite. It counts those that are only recorded, and raises for a block."""
        for span in set(spans):
            if span.kind == PLACEHOLDER:
                if self.restored and self.restored.look_up(text[span.start : span.end]):
                    yield span
            elif (action := self.actions.get(span.kind)) in ("mask", "replace"):
                yield span
            elif action:
                self._count(span.kind, action)

    def _count(self, kind: str, action: RedactionAction) -> None:
        self.counts[self.direction, kind, action] += 1
        if action == "block":
            raise blocked(self.direction, kind)

    def _replacement(self, written: str, kind: str) -> str:
        if kind != PLACEHOLDER:
            return self._apply_action(written, kind)
        found = self.restored.look_up(written) if self.restored else None
        if found is None:  # The placeholder overlapped a value, and was merged with it.
            return mask_of(written, kind)
        value, kind = found
        if kind in self.actions:
            value = self._apply_action(value, kind)
        if self.actions.get(kind, "record") == "record":  # An email address may contain a phone number.
            others = {each: action for each, action in self.actions.items() if each != kind}
            value = replace(self, actions=others, restored=None).text(value)
        return value

    def _apply_action(self, value: str, kind: str) -> str:
        self._count(kind, action := self.actions[kind])
        if action == "replace" and self.vault:
            return self.vault.placeholder(value, kind)
        return value if action == "record" else mask_of(value, kind)


class TextStream:
    """Edits one text as it arrives. It holds back any ending that may be the start of a value."""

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
        # A bracket may open a phone number, but no mask changes it.
        if text[ready : ready + 2] in ("(", "（"):
            ready += 1
        self._held, self._released = text[ready:], released + ready
        if not spans:
            return [(ready, text[:ready])]
        spans = [Span(max(0, start - released), end - released, kind) for start, end, kind in spans]
        return list(self._editor.stretches(text[:ready], spans))

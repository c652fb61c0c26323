"""The taint of a conversation: its flags, its data labels, and the kinds of sensitive value in it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proxy.tools.snapshot import Snapshot

UNTRUSTED = "untrusted"


class FlagSource(NamedTuple):
    """The message or the result that raised a flag. It never holds their text."""

    flag: str
    rule: str
    source: str
    """The place where the flag was found, such as "the result of 'read_file' at messages[2]"."""
    request_id: str
    """The id of the request in which it was found. It is empty if that was another caller's."""

    def withheld(self) -> "FlagSource":
        """Returns what a caller may know of a flag that another caller's request raised."""
        return FlagSource(self.flag, "", "another caller's conversation", "")


class DataLabel(NamedTuple):
    """A label of the data that a conversation has read, with the result that brought it."""

    name: str
    source: str
    """The result, such as "the result of 'hr.get_salary'"."""
    request_id: str
    """The id of the request in which it was read. It is empty if that was another caller's."""

    def withheld(self) -> "DataLabel":
        """Returns what a caller may know of a label that another caller's request read."""
        return DataLabel(self.name, "another caller's conversation", "")

    def explanation(self, request_id: str) -> str:
        """Returns the sentence that says where the label came from, to the call with this id."""
        earlier = "" if self.request_id in ("", request_id) else f" in request {self.request_id}"
        return f"The label '{self.name}' came from {self.source}{earlier}."


class Taint(NamedTuple):
    """The flags that a conversation has raised, and the labels and kinds of value that it has held."""

    flags: frozenset[str] = frozenset()
    findings: frozenset[str] = frozenset()
    sources: tuple[FlagSource, ...] = ()
    """The source of each flag. A flag that was stored without its source has none."""
    labels: tuple[DataLabel, ...] = ()
    """The data labels, in the order of their names."""

    def __or__(self, other: "Taint") -> "Taint":
        """Returns the union. Of two sources for one flag or label, the left one is kept."""
        known = {each.flag for each in self.sources}
        sources = (*self.sources, *(each for each in other.sources if each.flag not in known))
        labels = _first_of_each((*self.labels, *other.labels)) if other.labels else self.labels
        return Taint(self.flags | other.flags, self.findings | other.findings, sources, labels)

    def includes(self, other: "Taint") -> bool:
        has_labels = not other.labels or set(self.label_names) >= set(other.label_names)
        return self.flags >= other.flags and self.findings >= other.findings and has_labels

    @property
    def label_names(self) -> list[str]:
        """The labels that policy sees as `input.context.data_labels`."""
        return [each.name for each in self.labels]

    @classmethod
    def labelled(cls, labels: Iterable[DataLabel]) -> "Taint":
        return cls(labels=_first_of_each(list(labels)))

    @classmethod
    def raised_by(cls, source: FlagSource) -> "Taint":
        return cls(frozenset({source.flag}), sources=(source,))

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Taint":
        sources = tuple(FlagSource(**each) for each in snapshot.flag_sources)
        labels = tuple(DataLabel(**each) for each in snapshot.data_labels)
        return cls(frozenset(snapshot.flags) - {"duplicate"}, frozenset(snapshot.findings), sources, labels)

    def stored_sources(self) -> list[dict[str, str]]:
        return [each._asdict() for each in self.sources]

    def stored_labels(self) -> list[dict[str, str]]:
        return [each._asdict() for each in self.labels]

    def explanation(self, request_id: str) -> str:
        """Returns a sentence for each flag, for a refusal of the call with this id."""
        sources, sentences = {each.flag: each for each in self.sources}, []
        for flag in sorted(self.flags):
            found = sources.get(flag)
            if found and not found.request_id:
                cause = f"this call resembles one that was proposed in {found.source}, which raised it"
            elif found:
                earlier = "" if found.request_id == request_id else f" in request {found.request_id}"
                cause = f"{found.source}{earlier} matched the rule {found.rule}"
            else:
                cause = "it was raised in an earlier request"
            sentences.append(f"The conversation has the flag {flag}: {cause}.")
        return " ".join(sentences)


def _first_of_each(labels: Sequence[DataLabel]) -> tuple[DataLabel, ...]:
    return tuple(sorted({each.name: each for each in reversed(labels)}.values()))

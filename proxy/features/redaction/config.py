"""The keys under `redaction` and `screening`, and a tool's `result_fields`."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from proxy.config.section import Section
from proxy.config.sections.classifier import Classifier
from proxy.config.values import BaseUrl, Kind, Secret, Share
from proxy.detection import linear
from proxy.detection.kinds import (
    DIRECTIONS,
    KINDS,
    NUMBER_KINDS,
    REDACTION_ACTIONS,
    Direction,
    RedactionAction,
)


def _expression(source: str) -> str:
    try:
        matches_nothing = linear.compiled(source).fullmatch(b"")
    except linear.BadPattern as error:
        raise ValueError(
            f"not a pattern that RE2 takes, which has no lookaround and no backreferences: {error}"
        ) from None
    if matches_nothing:
        raise ValueError("it matches an empty text; make it need at least one character")
    if "\b" in source:
        raise ValueError(r"YAML has read its \b as a backspace; put the pattern in single quotes")
    return source


def _word(word: str) -> str:
    if not any(character.isalnum() for character in word):
        raise ValueError("a word needs a letter or a digit")
    return word


def _by_kind(default: RedactionAction, given: Any) -> Any:
    """Reads a list of kinds as a mapping that gives each kind the direction's default action."""
    if isinstance(given, list) and all(isinstance(kind, str) for kind in given):
        return dict.fromkeys(given, default)
    if not isinstance(given, dict):
        raise ValueError(
            "write a list, such as [phone, email], or an action for each: {phone: mask, card: block}"
        )
    return given


Expression = Annotated[str, AfterValidator(_expression)]
Masked = Annotated[dict[Kind, RedactionAction], BeforeValidator(partial(_by_kind, "mask"))]
Replaced = Annotated[dict[Kind, RedactionAction], BeforeValidator(partial(_by_kind, "replace"))]


class OwnKind(Section):
    """A kind of sensitive value that the user defines."""

    patterns: list[Expression] = []
    words: list[Annotated[str, AfterValidator(_word)]] = []


class AllowList(Section):
    """The text that is never treated as a sensitive value."""

    values: list[str] = []
    patterns: list[Expression] = []


class Analyzer(Classifier):
    """The settings of a Presidio analyzer, which finds names and addresses."""

    url: BaseUrl
    languages: list[str] = Field(default=["en"], min_length=1)
    entities: dict[str, Kind] = Field(default={"PERSON": "name", "LOCATION": "address"}, min_length=1)
    threshold: Share = 0.5


class Redaction(Section):
    """The keys under `redaction`, at the top level or for one agent."""

    to_caller: Masked = dict.fromkeys(NUMBER_KINDS, "mask")
    tool_results: Masked = {}
    to_upstream: Replaced = {}
    tool_arguments: Masked = {}
    key: Secret | None = None
    kinds: dict[Kind, OwnKind] = {}
    allow: AllowList = AllowList()
    analyzer: Analyzer | None = None

    @property
    def actions(self) -> dict[Direction, dict[str, RedactionAction]]:
        """The action for each kind, in each direction."""
        return {direction: getattr(self, direction) for direction in DIRECTIONS}

    @property
    def analyzed_kinds(self) -> list[str]:
        return list(self.analyzer.entities.values()) if self.analyzer else []

    @property
    def known_kinds(self) -> list[str]:
        """The built-in kinds, the user's own kinds and the analyzer's kinds."""
        return list(dict.fromkeys([*KINDS, *self.kinds, *self.analyzed_kinds]))

    def joined(self, other: Self) -> Self:
        """Returns the section that protects whatever either of the two does, with this one's key."""
        kinds = other.kinds | self.kinds
        for name in self.kinds.keys() & other.kinds.keys():
            own, others = self.kinds[name], other.kinds[name]
            patterns, words = _either(own.patterns, others.patterns), _either(own.words, others.words)
            kinds[name] = OwnKind(patterns=patterns, words=words)
        allow = {key: [each for each in own if each in getattr(other.allow, key)] for key, own in self.allow}
        actions: dict[str, Any] = {
            direction: _strongest(own, other.actions[direction]) for direction, own in self.actions.items()
        }
        rest = {"kinds": kinds, "allow": AllowList(**allow), "analyzer": self.analyzer or other.analyzer}
        return self.model_copy(update=actions | rest)


def _either(one: list[str], other: list[str]) -> list[str]:
    return list(dict.fromkeys([*one, *other]))


def _strongest(*by_kind: dict[str, RedactionAction]) -> dict[str, RedactionAction]:
    pairs = [pair for each in by_kind for pair in each.items()]
    return dict(sorted(pairs, key=lambda pair: REDACTION_ACTIONS.index(pair[1])))


class Screening(Section):
    """The keys under `screening`, at the top level or for one agent."""

    phrases: bool = True
    invisible: bool = True
    mark_results: bool = False
    sensitive: list[Kind] | None = None

    def joined(self, other: Self) -> Self:
        """Returns the section that screens whatever either of the two does. No `sensitive` means all."""
        switches = {key: own or getattr(other, key) for key, own in self if key != "sensitive"}
        own, others = self.sensitive, other.sensitive
        sensitive = None if own is None or others is None else _either(own, others)
        return self.model_copy(update=switches | {"sensitive": sensitive})


_FieldAction = Literal["hide", "mask"]


class ResultField(Section):
    """The action for one field of a tool's result, and the roles that may still see the field."""

    action: _FieldAction
    reveal_to: list[str] = []


def _section_or_action(given: Any) -> Any:
    return {"action": given} if isinstance(given, str) else given


ResultFields = dict[
    Annotated[str, Field(pattern=r"^[^.\[\]*$]+(\.[^.\[\]*$]+)*$")],
    Annotated[
        ResultField, BeforeValidator(_section_or_action, json_schema_input_type=_FieldAction | ResultField)
    ],
]

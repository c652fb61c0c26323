"""The keys under `redaction` and `screening`, and a tool's `result_fields`."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from proxy.config.section import Section
from proxy.config.sections.classifier import Classifier
from proxy.config.values import BaseUrl, Kind, Secret, Share
from proxy.detection import linear
from proxy.detection.kinds import DIRECTIONS, KINDS, NUMBER_KINDS, Direction, RedactionAction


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


class Screening(Section):
    """The keys under `screening`, at the top level or for one agent."""

    phrases: bool = True
    invisible: bool = True
    mark_results: bool = False
    sensitive: list[Kind] | None = None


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

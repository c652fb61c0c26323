"""The keys for sensitive values and planted instructions."""

import re
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from proxy.config.section import Section
from proxy.config.values import BaseUrl, Duration, Secret, Share
from proxy.detection import linear
from proxy.detection.kinds import DIRECTIONS, KINDS, NUMBER_KINDS, Direction, RedactionAction


def _kind(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
        raise ValueError(
            "a kind's name is up to 32 lower-case ASCII letters, digits and _, such as employee_id"
        )
    return name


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


def _by_kind(usual: RedactionAction, given: Any) -> Any:
    if isinstance(given, list) and all(isinstance(kind, str) for kind in given):
        return dict.fromkeys(given, usual)
    if not isinstance(given, dict):
        raise ValueError(
            "write a list, such as [phone, email], or an action for each: {phone: mask, card: block}"
        )
    return given


Kind = Annotated[str, AfterValidator(_kind)]
Expression = Annotated[str, AfterValidator(_expression)]
Masked = Annotated[dict[Kind, RedactionAction], BeforeValidator(partial(_by_kind, "mask"))]
Replaced = Annotated[dict[Kind, RedactionAction], BeforeValidator(partial(_by_kind, "replace"))]


class OwnKind(Section):
    patterns: list[Expression] = []
    words: list[Annotated[str, AfterValidator(_word)]] = []


class AllowList(Section):
    values: list[str] = []
    patterns: list[Expression] = []


class Analyzer(Section):
    url: BaseUrl
    languages: list[str] = Field(default=["en"], min_length=1)
    entities: dict[str, Kind] = Field(default={"PERSON": "name", "LOCATION": "address"}, min_length=1)
    threshold: Share = 0.5
    timeout: Duration = 10.0


class Redaction(Section):
    to_caller: Masked = dict.fromkeys(NUMBER_KINDS, "mask")
    tool_results: Masked = {}
    to_upstream: Replaced = {}
    tool_arguments: Masked = {}
    key: Secret | None = None
    kinds: dict[Kind, OwnKind] = {}
    allow: AllowList = AllowList()
    analyzer: Analyzer | None = None

    @property
    def treatments(self) -> dict[Direction, dict[str, RedactionAction]]:
        return {direction: getattr(self, direction) for direction in DIRECTIONS}

    @property
    def analyzed_kinds(self) -> list[str]:
        return list(self.analyzer.entities.values()) if self.analyzer else []

    @property
    def known_kinds(self) -> list[str]:
        return list(dict.fromkeys([*KINDS, *self.kinds, *self.analyzed_kinds]))


class Screening(Section):
    phrases: bool = True
    invisible: bool = True
    mark_results: bool = False
    sensitive: list[Kind] | None = None


class ResultField(Section):
    action: Literal["hide", "mask"]
    reveal_to: list[str] = []


ResultFields = dict[
    Annotated[str, Field(pattern=r"^[^.\[\]*$]+(\.[^.\[\]*$]+)*$")],
    Annotated[
        ResultField, BeforeValidator(lambda given: {"action": given} if isinstance(given, str) else given)
    ],
]

"""Reads the YAML file of evaluation cases."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from proxy.apps.evaluation.expected import Unquoted
from proxy.config.document import ConfigError, LiteralDocument, Location, Problem
from proxy.config.section import Section
from proxy.config.validation.advice import problems_in
from proxy.config.values import Duration, Name, Texts
from proxy.config.variables import Variables


class CaseSettings(Section):
    """The settings that a file can give for all its cases, and that each case can override."""

    agent: Name | None = None
    user: Name | None = None
    tenant: Name | None = None
    context: list[Name] = []
    constraints: list[str] = []
    expected_output: str | dict[str, Any] | None = None
    approve: bool = False
    timeout: Duration = 120.0


def _fields(given: Any) -> Any:
    """Turns a list whose entries are a path, or `path: value`, into a mapping."""
    if not isinstance(given, list):
        return given
    entries = (each if isinstance(each, dict) else {str(each): ...} for each in given)
    return {path: value for entry in entries for path, value in entry.items()}


class Case(CaseSettings):
    """One input, and what the agent is expected to do with it."""

    name: str = ""
    input: str = Field(min_length=1)
    replies: Texts = []
    tools: list[str] | None = None
    output: Annotated[dict[str, Any], BeforeValidator(_fields)] = {}
    """The expected value at each path of the output, or `...` where any value will do."""
    answer: Texts = []


class Suite(CaseSettings):
    """A whole file: its cases, and the settings that they share."""

    cases: list[Case] = Field(min_length=1)


class _Cases(LiteralDocument):
    """The parser for a file of cases. It expands no variables, because a user's words are not a template."""

    def _is_json(self, at: Location) -> bool:
        inside = at[2:] if at[:1] == ("cases",) else at
        return inside[:1] in (("output",), ("expected_output",))

    def _unquoted(self, text: str, at: Location) -> Any:
        value = super()._unquoted(text, at)
        return Unquoted(value) if isinstance(value, str) and at[2:3] == ("output",) else value


def read(file: Path) -> list[Case]:
    """Returns the file's cases, each named and with the file's settings applied. Raises ConfigError."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    document = _Cases(
        str(file), content, Variables({}, file.parent, {}), expects="`cases`, with a list under it"
    )
    try:
        suite = Suite.model_validate(document.values)
    except ValidationError as error:
        raise document.error(problems_in(error, Suite)) from None
    shared = {key: getattr(suite, key) for key in suite.model_fields_set - {"cases"}}
    cases: dict[str, Case] = {}
    for position, case in enumerate(suite.cases):
        name = case.name or " ".join(case.input.split())[:60]
        if name in cases:
            raise document.error(
                [Problem(("cases", position), "an earlier case has this name; give it its own")]
            )
        own = {key: value for key, value in shared.items() if key not in case.model_fields_set}
        cases[name] = case.model_copy(update=own | {"name": name})
    return list(cases.values())

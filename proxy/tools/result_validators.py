"""The validators of the tools' results."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from adapters.json_text import JsonObject
from adapters.schemas import json_schema, shared_schemas


class ResultValidator(NamedTuple):
    """Checks one tool's results against its `returns`."""

    validator: json_schema.Validator
    member: str | None = None
    """The key among the validator's `properties` that describes this tool's result."""

    def faults(self, value: Any) -> list[str]:
        return self.validator.faults(value, as_member=self.member)


class ResultValidators:
    """The validators of all tools' results.

    Results that refer to shared schemas have one validator between them, compiled at its first use.
    Each of Stripe's results reaches most of its schemas, so one for each tool would take gigabytes.
    """

    def __init__(self, returns: Mapping[str, JsonObject], shared: JsonObject) -> None:
        self._returns, self._shared = returns, shared

    def of(self, key: str) -> ResultValidator | None:
        if not (schema := self._returns.get(key)):
            return None
        if _can_join(schema):
            return ResultValidator(self._joint, key)
        return ResultValidator(_compiled(shared_schemas.self_contained(schema, self._shared, levels=0)))

    @cached_property
    def _joint(self) -> json_schema.Validator:
        members = {key: schema for key, schema in self._returns.items() if _can_join(schema)}
        return _compiled({"properties": members, "schemas": self._shared})


def _can_join(schema: JsonObject) -> bool:
    is_movable = "$schema" not in schema and not shared_schemas.depends_on_its_place(schema)
    return is_movable and any(shared_schemas.names_in(schema))


def _compiled(schema: JsonObject) -> json_schema.Validator:
    """Returns a validator that ignores formats.

    Services are loose with them, as in a time without a zone, and by then the tool has already acted.
    """
    return json_schema.Validator(schema, checks_formats=False)

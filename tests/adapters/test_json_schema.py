import pytest

from adapters import json_text
from adapters.schemas.json_schema import BadSchema, Validator, closed, with_defaults

NAMED = {"properties": {"name": {"type": "string"}, "size": {"default": 1}}}
SCHEMA = {
    "$defs": {"named": NAMED},
    "properties": {
        "one": {"$ref": "#/$defs/named"},
        "many": {"type": "array", "items": NAMED},
        "both": {"allOf": [NAMED, {"properties": {"age": {"type": "integer"}}}]},
        "maybe": {"anyOf": [NAMED, {"type": "null"}]},
        "free": {"type": "object"},
        "open": NAMED | {"additionalProperties": True},
        "properties": {"const": {"properties": {}}},
    },
}


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        ({"both": {"name": "a", "age": 1}, "free": {"x": 1}, "open": {"x": 1}, "maybe": None}, None),
        ({"properties": {"properties": {}}}, None),
        ({"one": {"x": 1}}, "'one.x' is not known"),
        ({"many": [{}, {"x": 1}]}, "'many[1].x' is not known (the names here are name, size)"),
        ({"both": {"x": 1}}, "'both.x' is not known"),
        ({"maybe": {"x": 1}}, "'maybe.x' is not known"),
        ({"both": {"name": 1}}, "'both.name' is not of type \"string\""),
    ],
)
@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_unknown_names_are_refused_wherever_names_are_listed(value, fault, draft):
    faults = Validator(closed(draft | SCHEMA)).faults(value)
    assert [each[: len(fault or "")] for each in faults] == ([fault] if fault else [])


def test_a_fault_quotes_no_value_and_number_literals_are_numbers():
    validator = Validator({"items": {"type": "number", "maximum": 2}})
    assert validator.faults(json_text.parse('[1.50, "canary", 1e1]')) == [
        "'[1]' is not of type \"number\"",
        "'[2]' is greater than the maximum of 2",
    ]


def test_defaults_fill_only_the_objects_that_are_there():
    given = {"one": {}, "many": [{"size": None}, {}]}
    assert with_defaults(given, SCHEMA, SCHEMA) == {"one": {"size": 1}, "many": [{"size": None}, {"size": 1}]}


def test_a_schema_is_never_fetched():
    with pytest.raises(BadSchema, match="Retrieval is disabled"):
        Validator({"$ref": "http://127.0.0.1:1/schema"})

"""Each converted schema is checked by what it accepts, closed as the sidecar closes it."""

import json

import jsonschema_rs
import pytest

from adapters.openapi.errors import Inexpressible
from adapters.openapi.schemas import MAX_BYTES, Schemas

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def record(**properties):
    return {"type": "object", "properties": properties}


def convert(schema, *, without="readOnly", **components):
    notes = []
    schemas = Schemas({"components": {"schemas": components}}, without, notes.append)
    converted = schemas.with_definitions(schemas.convert(schema, "it"))
    jsonschema_rs.meta.validate(converted)
    return converted, notes


def closed(schema):
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return closing | {key: closed(value) for key, value in schema.items()}


def accepts(schema, value):
    return jsonschema_rs.Draft202012Validator(closed(schema)).is_valid(value)


COMPONENTS = {
    "Named": record(name=TEXT, id={"type": "integer", "readOnly": True}) | {"required": ["name", "id"]},
    "Tree": record(label=TEXT, children={"type": "array", "items": ref("Tree")}),
    "Chain": record(next={"allOf": [ref("Chain"), record(hop=NUMBER)], "nullable": True}),
    "Pet": record(kind=TEXT) | {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}},
    "Cat": {"allOf": [ref("Pet"), record(lives=NUMBER) | {"required": ["lives"]}]},
    "Dog": {"allOf": [ref("Pet"), record(friend=ref("Pet")) | {"required": ["friend"]}]},
    "Page«a/b»": NUMBER,
    "Loop": ref("Loop"),
}
CAT = {"kind": "cat", "lives": 9}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT | {"nullable": True, "enum": ["a"]}, ["a", None], ["b", 1]),
        (TEXT | {"x-nullable": True}, ["a", None], [1]),
        ({"oneOf": [TEXT, NUMBER], "nullable": True}, ["a", 1, None], [[]]),
        ({"allOf": [ref("Named")], "nullable": True}, [None, {"name": "a"}], [{}]),
        (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, [0.1], [0]),
        (NUMBER | {"maximum": 5, "exclusiveMaximum": False}, [5], [6]),
        (NUMBER | {"exclusiveMinimum": 1}, [2], [1]),
        (ref("Named"), [{"name": "a"}], [{"name": "a", "id": 1}, {}]),
        (
            {"allOf": [ref("Named"), record(age=NUMBER, name={"maxLength": 2})]},
            [{"name": "ab", "age": 1}],
            [{"age": 1}, {"name": "abc"}, {"name": 1}, {"name": "a", "other": 1}],
        ),
        ({"allOf": [{"minimum": 1, "maximum": 9}, {"minimum": 3, "maximum": 20}]}, [3, 9], [2, 10]),
        ({"allOf": [{"pattern": "^a"}, {"pattern": "z$"}]}, ["az"], ["a", "z"]),
        ({"allOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, [2], [1, 3]),
        (ref("Tree"), [{"children": [{"children": [{"label": "a"}]}]}], [{"children": [{"children": [1]}]}]),
        (
            ref("Chain"),
            [{"next": {"hop": 1, "next": {"hop": 2, "next": {"next": None}}}}],
            [{"hop": 1}, {"next": {"next": {"next": {"hop": "a"}}}}],
        ),
        (
            ref("Pet"),
            [CAT, {"kind": "dog", "friend": {"kind": "dog", "friend": CAT}}],
            [{"kind": "cat"}, CAT | {"other": 1}, {"friend": {"friend": {"lives": "nine"}}}],
        ),
        (ref("Cat"), [CAT], [{"kind": "cat"}]),
        (
            record(a=TEXT, b=TEXT) | {"if": record(a={"const": "x"}), "then": {"required": ["b"]}},
            [{"a": "x", "b": "y"}, {"a": "y"}],
            [{"a": "x"}],
        ),
        (record(a=TEXT) | {"additionalProperties": {}}, [{"b": 1}], [{"a": 1}]),
        ({"type": "object", "additionalProperties": NUMBER}, [{"b": 1}], [{"b": "1"}]),
        (record(a=TEXT) | {"required": ["b"]}, [{"b": 1}], [{}]),
        (record(nullable=TEXT, never=False), [{"nullable": "a"}], [{"never": 1}, None]),
        ({"type": "array", "items": [TEXT, NUMBER]}, [["a", 1]], [[1, "a"]]),
        (ref("Page%C2%ABa~1b%C2%BB") | {"minimum": 1}, [1], [0, "1"]),
        (record(a=ref("Loop")), [{"a": 1}], [{"b": 1}]),
    ],
)
def test_it_accepts_what_the_document_means(schema, good, bad):
    converted, notes = convert(schema, **COMPONENTS)
    assert [value for value in good + bad if accepts(converted, value)] == good
    assert notes == []


def test_only_recursion_goes_through_defs():
    converted, _ = convert(record(one=ref("Named"), two=ref("Named"), tree=ref("Tree")), **COMPONENTS)
    assert list(converted["$defs"]) == ["tree"]


def test_a_result_keeps_what_is_read_only_and_loses_what_is_write_only():
    user = record(id=NUMBER | {"readOnly": True}, pin=TEXT | {"writeOnly": True}) | {
        "required": ["id", "pin"]
    }
    assert convert(user, without="writeOnly")[0] == record(id=NUMBER) | {"required": ["id"]}


@pytest.mark.parametrize("fault", [{"pattern": "[a-"}, {"minLength": "1"}, {"enum": [1, 2]}])
def test_a_broken_keyword_is_left_out_and_named(fault):
    converted, [note] = convert(TEXT | fault)
    assert converted == TEXT
    assert f"`{next(iter(fault))}" in note


def test_a_default_stays_only_if_it_is_valid():
    assert convert(NUMBER | {"default": 0})[0] == NUMBER | {"default": 0}
    assert convert(NUMBER | {"default": "10"})[0] == NUMBER


@pytest.mark.parametrize(
    ("reference", "cause"),
    [("other.yaml#/Pet", "nothing is fetched"), ("#/components/schemas/Gone", "points at nothing")],
)
def test_a_reference_that_leaves_the_document_is_not_followed(reference, cause):
    with pytest.raises(Inexpressible, match=cause):
        convert(record(pet={"$ref": reference}))


def test_references_that_double_at_each_level_are_cut():
    levels = {f"L{n}": record(left=ref(f"L{n + 1}"), right=ref(f"L{n + 1}")) for n in range(60)}
    converted, [note] = convert(ref("L0"), **levels, L60=TEXT)
    assert "too large to keep whole" in note
    assert len(json.dumps(converted)) < MAX_BYTES
    value = "leaf"
    for _ in range(60):
        value = {"left": value}
    assert accepts(converted, value)
    assert not accepts(converted, {"left": {"middle": 1}})


def test_options_that_were_cut_may_overlap():
    deep = {f"L{n}": record(next=ref(f"L{n + 1}")) for n in range(40)}
    converted, _ = convert({"oneOf": [ref("L0"), ref("L1")]}, **deep, L40=TEXT)
    assert list(converted) == ["anyOf"]


def test_a_schema_too_wide_at_its_first_level_is_refused():
    with pytest.raises(Inexpressible, match="over 1000 schemas"):
        convert(record(**{f"p{n}": TEXT for n in range(1001)}))

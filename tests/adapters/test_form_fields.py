"""Nested values are written as services read them, and a mount reads them back the same."""

from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.errors import Malformed
from adapters.tools.http_arguments import read_form
from adapters.tools.http_requests import Layout, build

TEXT, INTEGER, CLEAR = {"type": "string"}, {"type": "integer"}, {"type": "string", "enum": [""]}


def list_of(items):
    return {"type": "array", "items": items}


ITEM = {"type": "object", "properties": {"price": TEXT, "count": INTEGER, "taxes": list_of(TEXT)}}
DEFINITIONS = {"tree": {"properties": {"size": INTEGER, "kids": list_of({"$ref": "#/$defs/tree"})}}}
PROPERTIES = {
    "items": {"anyOf": [list_of(ITEM), CLEAR]},
    "expand": list_of(TEXT),
    "tag": list_of(TEXT),
    "grid": list_of(list_of(INTEGER)),
    "limits": {"type": "object", "additionalProperties": INTEGER},
    "until": {"anyOf": [{"type": "string", "enum": ["now"]}, INTEGER]},
    "tree": {"$ref": "#/$defs/tree"},
}


def written(arguments):
    return build(Layout("POST", "/", [], {}, None, True, PROPERTIES, ["expand"]), arguments).body.decode()


def read(form):
    return read_form(form, PROPERTIES, DEFINITIONS)


@pytest.mark.parametrize(
    ("arguments", "form"),
    [
        ({"tag": ["a", "b"], "expand": ["c"]}, "tag=a&tag=b&expand[]=c"),
        (
            {"items": [{"price": "7", "count": 2}, {"taxes": ["a", "b"]}]},
            "items[0][price]=7&items[0][count]=2&items[1][taxes][]=a&items[1][taxes][]=b",
        ),
        ({"items": ""}, "items="),
        ({"grid": [[1, 2], [3]]}, "grid[0][]=1&grid[0][]=2&grid[1][]=3"),
        ({"limits": {"0": 1, "per day": 2}}, "limits[0]=1&limits[per day]=2"),
        ({"until": 1700000000}, "until=1700000000"),
        ({"until": "now"}, "until=now"),
        ({"tree": {"kids": [{"kids": [{"size": 1}]}]}}, "tree[kids][0][kids][0][size]=1"),
    ],
)
def test_a_value_and_its_fields(arguments, form):
    assert unquote(written(arguments)) == form
    assert read(form) == arguments


def test_positions_may_come_in_any_order():
    assert read("&".join(sorted(f"expand[{n}]={n}" for n in range(12)))) == {
        "expand": list(map(str, range(12)))
    }


@pytest.mark.slow
@given(
    st.lists(
        st.fixed_dictionaries(
            {"price": st.text()},
            optional={"count": st.integers(-9, 9), "taxes": st.lists(st.text(), min_size=1)},
        ),
        min_size=1,
    )
)
def test_policy_reads_what_was_sent(items):
    assert read(written({"items": items})) == {"items": items}


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("items[1][price]=a", "without gaps"),
        ("items[0][price]=a&items[00][price]=b", "without gaps"),
        ("expand[99999999999]=a", "without gaps"),
        ("items[][price]=a", "different ways"),
        ("expand[]=a&expand[0]=b", "both as a value and as an object"),
        ("items[0][count]=1&items[0][count]=900", "repeated"),
    ],
)
def test_a_list_with_two_readings_is_refused(form, cause):
    with pytest.raises(Malformed, match=cause):
        read(form)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"items": [{}, {"price": "a"}]}, "empty item"), ({"items": [{"a][count": 1}]}, "cannot be the name")],
)
def test_a_value_that_would_arrive_as_another_is_refused(arguments, cause):
    with pytest.raises(Malformed, match=cause):
        written(arguments)

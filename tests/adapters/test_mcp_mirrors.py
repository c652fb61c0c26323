import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound as official
from multidict import CIMultiDict

from adapters.errors import Malformed
from adapters.json_text import parse
from adapters.mcp.mirrors import decode, for_request, mismatch

SCHEMA = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "note": {"type": "string"},
        "page": {
            "type": "object",
            "properties": {
                "size": {"type": "integer", "x-mcp-header": "Size"},
                "last": {"type": "boolean", "x-mcp-header": "Last"},
            },
        },
    },
}
CALL = {"name": "query", "arguments": {"region": "eu", "note": "x", "page": {"size": 20, "last": False}}}
HEADERS = {
    "Mcp-Method": "tools/call",
    "Mcp-Name": "query",
    "Mcp-Param-Region": "eu",
    "Mcp-Param-Size": "20",
    "Mcp-Param-Last": "false",
}


def why(headers, params=CALL, *, required=True):
    return mismatch(CIMultiDict(headers), "tools/call", params, SCHEMA, required=required)


def test_a_call_mirrors_its_method_its_name_and_its_marked_arguments():
    assert for_request("tools/call", CALL, SCHEMA) == HEADERS
    assert why({name.lower(): value for name, value in HEADERS.items()}) is None


@pytest.mark.parametrize(
    ("method", "params", "name"),
    [
        ("prompts/get", {"name": "greet", "arguments": {"region": "eu"}}, {"Mcp-Name": "greet"}),
        ("resources/read", {"uri": "notes://public"}, {"Mcp-Name": "notes://public"}),
        ("tasks/get", {"taskId": "t1"}, {"Mcp-Name": "t1"}),
        ("tools/list", {"name": "x"}, {}),
        ("tools/call", {"name": "query", "arguments": {"region": None, "page": []}}, {"Mcp-Name": "query"}),
    ],
)
def test_each_method_mirrors_only_what_it_has(method, params, name):
    headers = for_request(method, params, SCHEMA)
    assert headers == {"Mcp-Method": method, **name}
    assert mismatch(headers, method, params, SCHEMA, required=True) is None


@given(st.text() | st.sampled_from(["a\r\nX-Admin: 1", " a", "a ", "a\n", "=?base64?YQ==?=", "华东", ""]))
def test_any_text_stays_data_and_is_written_as_the_official_sdk_writes_it(text):
    params = {"name": text, "arguments": {"region": text}}
    headers = for_request("tools/call", params, SCHEMA)
    assert all(value.isascii() and value.isprintable() for value in headers.values())
    assert headers["Mcp-Name"] == headers["Mcp-Param-Region"] == official.encode_header_value(text)
    assert decode(headers["Mcp-Name"]) == text
    assert why(headers, params) is None


@pytest.mark.parametrize("literal", ["20", "20.0", "2e1", "-0", "123456789012345678901234567890"])
def test_the_official_server_accepts_our_header_for_any_spelling_of_an_integer(literal):
    text = f'{{"page": {{"size": {literal}}}}}'
    headers = for_request("tools/call", {"name": "query", "arguments": parse(text)}, SCHEMA)
    assert official.validate_mcp_param_headers(SCHEMA, json.loads(text), headers) is None


def test_numbers_are_compared_by_value_and_text_by_spelling():
    assert why({**HEADERS, "Mcp-Param-Size": "20.0"}) is None
    spelled = {"name": "query", "arguments": {"region": "20"}}
    assert "differs" in why({"Mcp-Param-Region": "20.0"}, spelled, required=False)


@pytest.mark.parametrize("mark", ["a\r\nX-Admin", "a b", "", 7])
def test_a_mark_that_is_no_header_name_makes_no_header(mark):
    schema = {"properties": {"region": {"type": "string", "x-mcp-header": mark}, "note": True}}
    assert set(for_request("tools/call", CALL, schema)) == {"Mcp-Method", "Mcp-Name"}


@pytest.mark.parametrize("name", HEADERS)
@pytest.mark.parametrize("required", [True, False])
def test_a_header_that_contradicts_the_body_is_named_and_not_quoted(name, required):
    assert why({**HEADERS, name: "hunter2"}, required=required) == f"the {name} header differs from the body"


@pytest.mark.parametrize("name", HEADERS)
def test_a_missing_header_counts_only_when_required(name):
    rest = {key: value for key, value in HEADERS.items() if key != name}
    assert why(rest) == f"the {name} header is missing"
    assert why(rest, required=False) is None


def test_a_header_for_an_absent_argument_contradicts_the_body():
    assert why(HEADERS, {"name": "query"}) == "the Mcp-Param-Region header differs from the body"


def test_a_repeated_header_is_refused_and_an_unknown_one_is_not():
    assert "more than once" in why([*HEADERS.items(), ("mcp-name", "query")])
    assert why({**HEADERS, "Mcp-Param-Other": "1"}) is None


@pytest.mark.parametrize("payload", ["YQ", "YR==", "Y Q==", "/w==", "é"])
def test_base64_with_more_than_one_reading_is_refused(payload):
    with pytest.raises(Malformed):
        decode(f"=?base64?{payload}?=")
    assert "base64" in why({**HEADERS, "Mcp-Name": f"=?base64?{payload}?="})

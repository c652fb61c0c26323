"""`sidegate tools import`, checked by the configuration that its output loads as."""

import json
import re
import subprocess
from argparse import Namespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from proxy.cli.tools import import_openapi
from proxy.cli_support.errors import CommandError
from proxy.config import loader
from tests.support.programs import ROOT, SIDEGATE

REST = "upstreams: {shop: {kind: http, url: 'http://shop.invalid'}}\nagents: {clerk: {tools: ['*']}}\n"
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def record(**properties):
    return {"type": "object", "properties": properties}


def parameter(name, location="query", schema=TEXT, **others):
    return {"name": name, "in": location, "schema": schema, **others}


def body(schema, media_type="application/json"):
    return {"required": True, "content": {media_type: {"schema": schema}}}


def document(paths, **others):
    return {"openapi": "3.0.3", "paths": paths, **others}


@pytest.fixture
def run(tmp_path, capsys):
    """Returns a function that imports a document, and gives the loaded tools and what was said on stderr."""

    def run_import(content, **flags):
        source, config = tmp_path / "api", tmp_path / "sidegate.yaml"
        source.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        options = {"upstream": "shop", "domain": None, "json": False} | flags
        assert import_openapi(Namespace(file=str(source), **options)) == 0
        out, err = capsys.readouterr()
        text = json.dumps(yaml.safe_load(REST))[:-1] + "," + out[1:] if options["json"] else REST + out
        config.write_text(text, encoding="utf-8")
        return loader.load(loader.Source(config, {"SECRET": "leaked"})).config.tools, err

    return run_import


@pytest.fixture
def one(run):
    def import_one(operation, method="post", path="/x", **others):
        tools, said = run(document({path: {method: operation}}, **others))
        [tool] = tools.values()
        return tool, said

    return import_one


def test_the_manuals_example_through_a_pipe():
    source, printed = re.findall(
        r"(?s)```yaml\n(.*?)```", (ROOT / "docs/guides/importing-tools.md").read_text()
    )[:2]
    windows = source.replace("\n", "\r\n").encode("utf-8-sig")
    done = subprocess.run(
        [SIDEGATE, "tools", "import", "-", "--upstream", "crm"], input=windows, capture_output=True
    )
    assert (done.returncode, done.stdout.decode()) == (0, printed)
    assert b"https://crm.example/v1" in done.stderr


def test_each_argument_is_sent_where_the_document_says(run):
    operation = {
        "parameters": [
            parameter("tags", schema=TEXTS),
            parameter("dry", required=True),
            {"$ref": "#/components/parameters/Shop"},
            parameter("Authorization", "header", required=True),
            parameter("X-Token", "header", required=True),
        ],
        "requestBody": body(record(note=TEXT, pin=TEXT | {"format": "password"}) | {"required": ["note"]}),
    }
    components = {
        "parameters": {"Shop": parameter("X-Shop-Id", "header")},
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "x-token"}},
    }
    item = {"parameters": [parameter("dry")], "put": operation}
    tool = run(document({"/orders/{id}": item}, components=components))[0]["shop.put_orders_by_id"]
    assert (tool.query, tool.headers, tool.body) == (["dry", "tags"], {"X-Shop-Id": "x_shop_id"}, None)
    assert list(tool.parameters["properties"]) == ["id", "dry", "tags", "x_shop_id", "note", "pin"]
    assert tool.parameters["required"] == ["id", "dry", "note"]
    assert (tool.permission, tool.sensitive) == ("execution", ["pin"])


@pytest.mark.parametrize(
    ("method", "schema"),
    [("post", TEXTS), ("put", record(ID=TEXT)), ("delete", record(why=TEXT)), ("post", {"type": "object"})],
)
def test_a_body_that_cannot_be_spread_is_one_argument(one, method, schema):
    tool, _ = one({"requestBody": body(schema)}, method, "/x/{id}")
    assert (tool.body, tool.parameters["properties"]) == ("body", {"id": TEXT, "body": schema})


def test_an_exploded_query_object_becomes_its_members(one):
    tool, _ = one({"parameters": [parameter("paging", schema=record(page=TEXT, sort=TEXTS))]})
    assert tool.query == list(tool.parameters["properties"]) == ["page", "sort"]


def test_a_partial_update_gets_no_defaults(one):
    operation = {"requestBody": body(record(state=TEXT | {"default": "new"}))}
    assert one(operation, "post")[0].parameters["properties"]["state"]["default"] == "new"
    assert one(operation, "patch")[0].parameters["properties"]["state"] == TEXT


def test_returns_covers_every_success_or_is_absent(one):
    responses = {"200": body(TEXT), "201": body(TEXTS, "application/hal+json"), "404": body(record())}
    assert one({"responses": responses})[0].returns == {"anyOf": [TEXT, TEXTS]}
    for odd in ({"description": "Nothing"}, body({"$ref": "other.json"})):
        tool, said = one({"responses": responses | {"202": odd}})
        assert (tool.returns, "left out `returns`" in said) == ({}, True)


UNWRITABLE = [
    (parameter("p", "cookie"), "cookies"),
    (parameter("p", schema=TEXTS, explode=False), "repeated keys"),
    (parameter("p", schema={"anyOf": [TEXTS, {"type": "null"}]}, style="pipeDelimited"), "repeated keys"),
    (parameter("p", "header", TEXTS), "repeated keys"),
    (parameter("p", schema=record(a=TEXT), explode=False), "an object"),
    (parameter("id"), "the same name"),
    (parameter("p", schema={"$ref": "common.yaml#/P"}), "nothing is fetched"),
]


@pytest.mark.parametrize(("declared", "cause"), UNWRITABLE)
def test_an_unwritable_parameter_costs_the_operation_only_if_required(run, declared, cause):
    item = {"get": {"parameters": [declared]}, "post": {"parameters": [declared | {"required": True}]}}
    tools, said = run(document({"/x/{id}": item}))
    assert {name: list(tool.parameters["properties"]) for name, tool in tools.items()} == {
        "shop.get_x_by_id": ["id"]
    }
    assert re.search(rf"(?m)^skipped POST /x/{{id}}: .*{cause}", said)
    assert re.search(rf"(?m)^shop.get_x_by_id: left out .*{cause}", said)


@pytest.mark.parametrize(
    ("path", "operation", "cause"),
    [
        ("/x", {"requestBody": body(record(), "multipart/form-data")}, "multipart/form-data"),
        ("/x", {"servers": [{"url": "/v2"}]}, "served by /v2"),
        ("/x", {"parameters": "id"}, "not a list"),
        ("/x", {"parameters": [{"$ref": "#/paths/~1x/post/parameters/0"}]}, "points at itself"),
        ("/x/{a}{b}", {}, "some text between them"),
        ("/X/{other}/", {}, "this method and path"),
    ],
)
def test_an_operation_is_skipped_with_its_cause(run, path, operation, cause):
    tools, said = run(
        document({"/x/{id}": {"post": {}}, path: {"post": operation}}, servers=[{"url": "/v1"}])
    )
    assert list(tools) == ["shop.post_x_by_id"]
    assert re.search(rf"skipped POST {re.escape(path)}: .*{re.escape(cause)}", said)


def test_names_are_unique_short_and_ascii(run):
    ids = ["getHTTPOrderIDs", "get.order", "get_order", "GetOrder", "查询订单V2", "créer", "x" * 70, "x" * 71]
    paths = {f"/p{n}": {"get": {"operationId": each}} for n, each in enumerate(ids)}
    names = list(run(document(paths), domain="My-Shop")[0])
    actions = ["get_http_order_ids", "get_order", "get_order_2", "get_order_3", "get_p4", "creer"]
    assert names[:6] == [f"my_shop.{each}" for each in actions]
    assert list(map(len, names[6:])) == [64, 64]


def test_swagger_2(run):
    array = {"name": "tags", "in": "query"} | TEXTS
    field = {"name": "note", "in": "formData", "required": True, "description": "Why."} | TEXT
    order = {"$ref": "#/definitions/Order"}
    item = {
        "get": {"parameters": [array], "responses": {"200": {"schema": order}}},
        "put": {"parameters": [parameter("order", "body", order), array | {"collectionFormat": "multi"}]},
        "post": {"parameters": [field]},
        "patch": {"parameters": [field | {"type": "file"}]},
    }
    definitions = {"Order": record(note=TEXT)}
    tools, said = run(
        {"swagger": "2.0", "basePath": "/v2", "paths": {"/x": item}, "definitions": definitions}
    )
    get, put, post = tools.values()
    assert (get.permission, get.parameters, get.returns) == ("read_only", record(), record(note=TEXT))
    assert (put.query, put.parameters) == (["tags"], record(tags=TEXTS, note=TEXT))
    assert post.encoding == "form"
    assert post.parameters == record(note=TEXT | {"description": "Why."}) | {"required": ["note"]}
    assert "skipped PATCH /x: its body is multipart" in said
    assert "relative to /v2" in said


def test_yaml_is_read_as_version_1_2(run):
    tools, _ = run(b"""
openapi: 3.1.0
text: &text {type: string}
paths:
  /x:
    get:
      responses:
        200: {content: {application/json: {schema: {<<: *text, enum: [NO, on, 2024-01-31, 12:30, 007]}}}}
""")
    assert tools["shop.get_x"].returns == TEXT | {"enum": ["NO", "on", "2024-01-31", "12:30", "007"]}


@pytest.mark.parametrize("as_json", [False, True])
def test_any_text_survives_loading(run, as_json):
    awkward = [
        "${SECRET}",
        "$",
        "{",
        "}",
        ":-",
        "1e3",
        "True",
        "null",
        "\n",
        " ",
        "\x85",
        "\u2028",
        "订单😀",
        "<<",
    ]

    @given(st.lists(st.sampled_from(awkward) | st.text(max_size=2), min_size=1, max_size=4).map("".join))
    def survives(text):
        schema = {"enum": [text, 1e-7, 1e22, None]}
        operation = {"summary": text, "parameters": [parameter(f"q{text}", schema=schema)]}
        tool = run(document({"/x": {"post": operation}}), json=as_json)[0]["shop.post_x"]
        assert (tool.description, tool.query) == (text.strip(), [f"q{text}"])
        assert tool.parameters["properties"] == {f"q{text}": schema}

    survives()


def test_the_deepest_schema_still_loads(one):
    schema = TEXT
    for _ in range(30):
        schema = {"nullable": True, "allOf": [{"anyOf": [TEXT]}, {"anyOf": [schema]}]}
    assert "too large to keep whole" in one({"requestBody": body(schema)})[1]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an OpenAPI document"),
        (b"<html>Sign in</html>", "not an OpenAPI document"),
        ("openapi: 订单".encode("gbk"), "not UTF-8"),
        (b'{"openapi": "3.0.0",\n"paths": {', "line 2: invalid JSON"),
        (b"openapi: 3.0.0\npaths: a: b", "line 2: invalid YAML"),
        (b"swagger: '1.2'", "version 1.2 is not supported"),
        (b"openapi: 3.1.0", "no `paths`"),
        (b"openapi: 3.1.0\npaths: {/x: {trace: {}}}", "no operation that can be imported"),
        (b"openapi: !!binary aGk=", "JSON cannot hold"),
        (b"a: &a [*a]", "alias contains itself"),
        (b"a: " + b"[" * 100_000, "nested too deeply|nesting depth"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"a: !!int x", "does not fit its tag"),
        (ALIASES.encode(), "aliases written out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_document_is_refused_with_its_cause(run, content, cause):
    with pytest.raises(CommandError, match=cause):
        run(content)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"upstream": "a.b"}, "--upstream"),
        ({"upstream": "mcp"}, "reserved"),
        ({"domain": "订单"}, "--domain"),
    ],
)
def test_a_bad_flag_is_named(run, flags, cause):
    with pytest.raises(CommandError, match=cause):
        run(document({"/x": {"get": {}}}), **flags)


FORM = "application/x-www-form-urlencoded"
DEEP = {"style": "deepObject", "explode": True}


def test_nested_fields_are_imported_with_the_way_their_lists_are_written(one):
    lines = {"type": "array", "items": record(price=TEXT)}
    fields = record(card=record(cvc=TEXT), expand=TEXTS, tags=TEXTS, lines=lines, note=record(a=TEXT))
    encoding = {"card": DEEP, "expand": DEEP, "note": {"contentType": "application/json"}}
    operation = {
        "parameters": [
            parameter("created", schema=record(gt=TEXT), **DEEP),
            parameter("ids", schema=TEXTS, **DEEP),
        ],
        "requestBody": {"content": {FORM: {"schema": fields, "encoding": encoding}}},
    }
    tool, said = one(operation)
    assert list(tool.parameters["properties"]) == ["created", "ids", "card", "expand", "tags", "lines"]
    assert tool.brackets == ["ids", "expand", "lines"]
    assert "`lines` has no `style`" in said
    assert re.search("left out the form field `note`.*application/json", said)


def test_two_parameters_may_share_a_segment(one):
    tool, _ = one({}, "get", "/compare/{base}...{head}")
    assert tool.parameters["required"] == ["base", "head"]


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize("as_json", [False, True])
def test_an_integer_beyond_64_bits_keeps_its_digits(run, write, as_json):
    seed = {"type": "integer", "minimum": -9223372036854776000, "maximum": 10**30, "default": 2**64 + 1}
    content = write(document({"/x": {"post": {"requestBody": body(record(seed=seed))}}}))
    assert run(content.encode(), json=as_json)[0]["shop.post_x"].parameters == record(seed=seed)


def test_a_pattern_that_the_sidecar_cannot_run_costs_only_that_keyword(one):
    options = [TEXT | {"pattern": "^(?!a)"}, TEXT | {"pattern": "^a"}]
    tool, said = one({"parameters": [parameter("p", schema={"oneOf": options})]})
    assert tool.parameters["properties"]["p"] == {"anyOf": [TEXT, options[1]]}
    assert "left out `pattern" in said


ONE_BAD = """\
openapi: 3.1.0
paths:
  /x:
    get: {summary: Good.}
    post:
      summary: Bad.
      %s
components:
  schemas:
    Twice:
      type: string
      type: number
    Lost: {$ref: "#/nowhere"}
"""


def with_schema(schema):
    return f"requestBody: {{content: {{application/json: {{schema: {schema}}}}}}}"


@pytest.mark.parametrize(
    ("member", "cause", "line"),
    [
        ("summary: Again.", "'summary' is there twice", 7),
        (
            "parameters: [{name: a, in: query, required: true, required: false}]",
            "'required' is there twice",
            7,
        ),
        ("parameters: [{in: query}]", "lacks its `name`", 7),
        ("parameters: 7", "not a list", 5),
        ("parameters: *nothing", "has no anchor", 7),
        ("requestBody: {[a]: b}", "plain name", 7),
        (with_schema("{$ref: '#/components/schemas/Twice'}"), "'type' is there twice", 12),
        (with_schema("{$ref: '#/components/schemas/Lost'}"), "points at nothing", 13),
        (with_schema("{enum: [!!binary aGk=]}"), "JSON cannot hold", 7),
        (with_schema("{maximum: 1e999}"), "JSON cannot hold", 7),
        (with_schema("&self {items: *self}"), "contains itself", 7),
        (with_schema("{enum: " + "[" * 900 + "]" * 900 + "}"), "", 5),
    ],
    ids=lambda value: str(value)[:40],
)
def test_one_bad_operation_is_skipped_and_named_with_its_line(run, member, cause, line):
    tools, said = run((ONE_BAD % member).encode())
    assert list(tools) == ["shop.get_x"]
    assert re.search(rf"(?m)^skipped POST /x: .*{cause}.* \(line {line}\)$", said)


def test_a_bad_value_in_what_is_not_imported_costs_nothing(run):
    member = "x-sample: !!binary aGk=\n      " + with_schema("{type: object, example: {a: 1, a: 2}}")
    assert list(run((ONE_BAD % member).encode())[0]) == ["shop.get_x", "shop.post_x"]


def test_a_fault_in_json_has_its_line_too(run):
    paths = {"/x": {"get": {"summary": "Cut {\ud83d"}, "post": {"parameters": [{"$ref": "#/gone"}]}}}
    text = json.dumps(document(paths), indent=1)
    tools, said = run(text.encode())
    assert tools["shop.get_x"].description == "Cut {\ufffd"
    assert f"points at nothing (line {text[: text.index('$ref')].count(chr(10))})" in said


def test_no_value_in_one_operation_costs_another(run):
    schema = record(a=TEXTS | {"default": ["a"]}, b={"oneOf": [TEXT, record(c=TEXT)]}) | {"required": ["a"]}
    form = {"content": {FORM: {"schema": schema, "encoding": {"b": DEEP}}}}
    operation = {"operationId": "a", "parameters": [parameter("p")], "requestBody": form}
    operation |= {"responses": {"200": body(schema)}}

    def spoilt(value, odd):
        """Yields a copy for each place at which the odd value can stand."""
        yield odd
        if isinstance(value, dict):
            yield from (value | {key: each} for key in value for each in spoilt(value[key], odd))
        elif isinstance(value, list):
            yield from ([each, *value[1:]] for each in spoilt(value[0], odd))

    odd_values = [None, 7, "x", True, [[]], {"$ref": 7}, {"a": {}}, 10**400, float("nan")]
    bad = [each for odd in odd_values for each in spoilt(operation, odd)]
    paths = {f"/x{n}": {"post": each} for n, each in enumerate(bad)} | {"/good": {"get": {}}}
    tools, said = run(document(paths))
    assert "shop.get_good" in tools
    assert len(tools) + len(re.findall("(?m)^skipped POST", said)) == len(paths)

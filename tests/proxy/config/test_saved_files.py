"""Files as people really save them: the same result as the clean file, or a message that names the cause."""

import json

import pytest

from adapters.openapi import reading
from adapters.openapi.errors import BadDocument
from adapters.openapi.importer import import_tools
from proxy.apps.knowledge import files
from proxy.config import loader
from proxy.config.document import ConfigError

CONFIGURATION = """\
upstreams:
  crm: {kind: http, url: http://crm.example}
agents:
  客服:
    tools: ["crm.*", no]
    deny_tools: [crm.export, crm.wipe]
tools:
  no: {}
  crm.get:
    description: |
      查询订单，不退款。
      Two lines.
    upstream: crm
    request: GET /orders/{no}
    parameters:
      type: object
      properties:
        no: {type: string, enum: [no, yes, "是，对"]}
      required: [no]
  crm.export: {}
  crm.wipe: {}
"""
OPENAPI = """\
openapi: 3.0.3
paths:
  /orders/{no}:
    get:
      description: |
        查询订单。
        Two lines.
      parameters:
        - {name: no, in: path, required: true, schema: {type: string, enum: [no, on]}}
        - {name: 城市, in: query, schema: {type: string}}
"""
OPENAPI_JSON = json.dumps(reading.read(OPENAPI.encode()), indent="\t", ensure_ascii=False)
NOTES = "---\ntitle: A\n---\n# 退款\n\n五天。\n\nno\n---\nNone.\n"
WAYS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "two marks": lambda text: f"\ufeff{text}".encode("utf-8-sig"),
    "two files joined": lambda text: text.replace("\n", "\n\ufeff", 1).encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
}
in_every_way = pytest.mark.parametrize("save", WAYS.values(), ids=WAYS)


@pytest.fixture
def load(tmp_path):
    return lambda content: loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=content))


@pytest.fixture
def passages(tmp_path):
    def chunks_of(name, content):
        (file := tmp_path / name).write_bytes(content)
        return files.chunks_of(file)

    return chunks_of


def imported(content):
    return import_tools(reading.read(content), "crm", "crm").tools


@in_every_way
def test_a_configuration_and_its_tools_are_the_same(load, save):
    loaded = load(save(CONFIGURATION))
    assert (loaded.config, loaded.warnings) == (load(CONFIGURATION.encode()).config, [])
    assert loaded.config.tools["crm.get"].parameters["properties"]["no"]["enum"] == ["no", "yes", "是，对"]


@in_every_way
def test_an_openapi_document_is_the_same(save):
    assert imported(save(OPENAPI)) == imported(save(OPENAPI_JSON)) == imported(OPENAPI.encode())
    (tool,) = imported(save(OPENAPI)).values()
    properties = tool["parameters"]["properties"]
    assert (list(properties), properties["no"]["enum"]) == (["no", "城市"], ["no", "on"])


@in_every_way
def test_knowledge_is_the_same(passages, save):
    for name, text in {"退款.md": NOTES, "no.txt": NOTES, "a.html": "<h1>退款</h1><pre>五天</pre>"}.items():
        assert passages(name, save(text)) == passages(name, text.encode())


def test_odd_spaces_hide_no_heading(passages):
    text = NOTES.replace("# ", "#\u3000").replace("---\n", "--- \n")
    assert [each.section for each in passages("a.md", text.encode())] == [None, "退款", "no"]


@pytest.mark.parametrize(
    ("meant", "typed", "cause"),
    [
        ("export, ", "export，", r"6: agents.客服.deny_tools\[0\]: .*fullwidth comma"),
        ("export, ", "export、", "6: .*ideographic comma"),
        ("crm.export", "“crm.export”", "6: .*quotation mark"),
        ("crm.wipe", "crm.＊", "6: .*fullwidth asterisk"),
        ("crm.wipe", "crm.wipe\u200b", "6: .*zero width space"),
        ("{no}", "｛no｝", "14: tools.crm.get.request: .*fullwidth left curly bracket"),
        ("upstream: ", "upstream：", "14: .*full-width punctuation"),
        ("    upstream", "\tupstream", "13: .*spaces, not tabs"),
        ("Two lines", "Two\vlines", r"12: remove the control character U\+000B"),
        ("type: object", "type: object\n      type: array", "17: .*already set on line 16"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_typo_in_a_configuration_is_named(load, meant, typed, cause, encoding):
    with pytest.raises(ConfigError, match=cause):
        load(CONFIGURATION.replace(meant, typed, 1).encode(encoding))


@pytest.mark.parametrize(
    ("meant", "typed", "cause"),
    [
        ("no, yes", "no，yes", "18: tools.crm.get.parameters.properties.no.enum: a full-width comma"),
        ("yes,", "“yes”,", "18: tools.crm.get.parameters.properties.no.enum[1]: curly quotes"),
        ("crm.example", "crm.example/$｛STAGE｝", "2: upstreams.crm.url: a full-width $ or {"),
    ],
)
def test_what_may_be_a_typo_is_a_warning(load, meant, typed, cause):
    (warning,) = load(CONFIGURATION.replace(meant, typed).encode()).warnings
    assert cause in warning


@pytest.mark.parametrize("encoding", ["gbk", "utf-16-le"])
def test_an_encoding_that_nothing_declares_is_named(load, encoding):
    with pytest.raises(ConfigError, match="save the file as UTF-8"):
        load(CONFIGURATION.encode(encoding))
    with pytest.raises(BadDocument, match="save the document as UTF-8"):
        imported(OPENAPI.encode(encoding))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OPENAPI + "  /orders/{no}:\n    delete: {}\n", "line 11: the key '/orders/{no}' is there twice"),
        (OPENAPI_JSON.replace('"get"', '"get": {}, "get"'), "the key 'get' is there twice"),
        (OPENAPI.replace("    get", "\tget"), "line 4: .*spaces, not tabs"),
        (OPENAPI.replace("no, in", "no，in"), "line 9: .*full-width punctuation"),
        (OPENAPI_JSON.replace(",", "，", 1), "line 2: invalid JSON.*full-width punctuation"),
    ],
    ids=["a path twice", "a method twice", "a tab", "a comma in YAML", "a comma in JSON"],
)
def test_a_typo_in_an_openapi_document_is_named(text, cause):
    with pytest.raises(BadDocument, match=cause):
        imported(text.encode())


def test_a_merged_key_may_be_overridden():
    text = OPENAPI + "x-a: &a {n: 1}\nx-b: &b {<<: *a, n: 2}\nx-c: {<<: *b, n: 3}\n"
    assert [reading.read(text.encode())[f"x-{each}"] for each in "abc"] == [{"n": 1}, {"n": 2}, {"n": 3}]

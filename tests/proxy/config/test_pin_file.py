import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters import json_text
from adapters.mcp import definitions
from proxy.config import loader, pin_file
from proxy.config.document import ConfigError
from proxy.policy import enforcement, pins
from proxy.policy.decision import Decision, OutdatedRules
from proxy.policy.inputs import Action
from proxy.tools.catalog import Catalog
from proxy.watcher import Watcher

CONFIG = "upstreams: {notes: {kind: mcp, url: 'http://notes.example'}}\nagents: {a: {tools: ['*']}}\n"
READ = {"name": "read", "description": "读取", "inputSchema": {"type": "object"}}
TEXT = st.text(st.characters(), max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def content(*tools):
    return pin_file.content_of({"notes": definitions.of_tools(tools)})


def load(folder, more="", **options):
    (folder / "sidegate.yaml").write_text(CONFIG + more)
    return loader.load(loader.Source(folder / "sidegate.yaml", {}, **options))


def digest(text):
    ((found,),) = definitions.of_tools([json_text.parse(f'{{"name": "a", {text}}}')]).values()
    return found


@given(VALUES)
def test_any_definition_reads_back_the_same_and_has_nothing_invisible(value):
    listed = json_text.parse(json.dumps([READ | {"_meta": value}]))
    written = content(*listed)
    assert pin_file.parse(written)["notes"].keys() == {"read"}
    assert pin_file.parse(written)["notes"]["read"].keys() == definitions.of_tools(listed)["read"].keys()
    assert written.decode().replace("\n", "").isprintable()


@pytest.mark.parametrize("hidden", "\u200b\u202e\x7f\x9b\u3164\ufe0f\u00a0\U000e0041\U000e0100\ud800")
def test_an_invisible_character_is_written_as_an_escape(hidden):
    assert f'"中文{json.dumps(hidden)[1:-1]}"' in content(READ | {"title": f"中文{hidden}"}).decode()


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ('"a": {"x": 1, "y": 2}', '"a": {"y": 2.0, "x": 1e0}, "title": null', True),
        ('"execution": {"taskSupport": "forbidden"}', '"title": null', True),
        ('"a": {"default": 1}', '"a": {"default": true}', False),
        ('"a": {"default": null}', '"a": {}', False),
        ('"a": {"enum": ["x", "y"]}', '"a": {"enum": ["y", "x"]}', False),
        ('"a": 12345678901234567890', '"a": 12345678901234567891', False),
        ('"_meta": {"ui": "a"}', '"_meta": {"ui": "a "}', False),
    ],
)
def test_what_counts_as_a_change(one, other, is_same):
    assert (digest(one) == digest(other)) is is_same


@pytest.mark.parametrize(
    "damaged",
    [
        b"",
        b"{}",
        b"<<<<<<< HEAD\n" + content(READ),
        content(READ).replace(b'"version": 1', b'"version": 2'),
        content(READ).replace(b'"tools"', b'"tool"'),
        content(READ).replace(b'"name"', b'"nam"'),
        content(READ).replace(b'"description"', b'"name"'),
        content(READ).decode().encode("gbk"),
    ],
)
def test_a_damaged_file_is_an_error_unless_pins_are_off(tmp_path, damaged):
    (tmp_path / "sidegate.pins.json").write_bytes(damaged)
    with pytest.raises(ConfigError, match="the pin file cannot be read"):
        load(tmp_path)
    assert load(tmp_path, "pins: {enabled: false}").config.pins.loaded is None


def test_an_editor_may_reformat_the_file_and_a_merge_conflict_is_named(tmp_path):
    reformatted = json.dumps(json.loads(content(READ)), indent="\t", sort_keys=True).replace("\n", "\r\n")
    assert pin_file.parse(reformatted.encode("utf-8-sig")) == pin_file.parse(content(READ))
    (tmp_path / "sidegate.pins.json").write_text(reformatted.replace("\n", "\n<<<<<<< HEAD\n", 1))
    with pytest.raises(ConfigError, match="line 2 has the marker of a merge conflict"):
        load(tmp_path)


def test_a_named_file_must_exist_and_an_exempt_upstream_too(tmp_path):
    assert load(tmp_path).config.pins.of_server("notes") is None
    with pytest.raises(ConfigError, match="No such file"):
        load(tmp_path, "pins: {file: mine.json}")
    with pytest.raises(ConfigError, match="no `mcp` upstream note"):
        load(tmp_path, "pins: {exempt: [note]}")


def test_a_server_that_the_file_lacks_has_no_accepted_tool_unless_it_is_exempt(tmp_path):
    (tmp_path / "sidegate.pins.json").write_bytes(b"\xef\xbb\xbf" + pin_file.content_of({}))
    loaded = load(tmp_path)
    assert (loaded.config.pins.of_server("notes"), "--upstream notes" in "".join(loaded.warnings)) == (
        {},
        True,
    )
    assert load(tmp_path, "pins: {exempt: [notes]}").config.pins.of_server("notes") is None


def test_a_change_at_the_end_of_a_large_file_calls_for_a_reload(tmp_path):
    file, watcher = tmp_path / "sidegate.pins.json", Watcher(tmp_path / "sidegate.yaml")
    file.write_bytes(content(READ | {"title": "x" * 2_000_000}))
    load(tmp_path)
    load(tmp_path, files_read=watcher.loading_config())
    watcher.loading_policy(load(tmp_path).config.policy)
    assert [watcher.has_changed(), watcher.has_changed()] == [False, False]
    file.write_bytes(content(READ | {"title": "x" * 2_000_001}))
    assert [watcher.has_changed(), watcher.has_changed()] == [False, True]


def test_a_replay_compares_the_recorded_digests_with_the_pins_of_its_own_configuration(tmp_path):
    (tmp_path / "sidegate.pins.json").write_bytes(content(READ))
    config = load(tmp_path).config

    def state(name, digests=None, reasons=()):
        action = Action.of_tool(Catalog(config, {}).named(name), "execute")
        recorded = {} if digests is None else {"pin": {"state": "changed", "digests": digests}}
        return pins.replayed(config.pins, action, recorded, reasons).as_input().get("pin", {}).get("state")

    accepted = list(definitions.of_tools([READ])["read"])
    assert [state("notes.read", each) for each in (accepted, [*accepted, "0"], [], None)] == [
        "pinned",
        "changed",
        "removed",
        "pinned",
    ]
    assert state("notes.read", reasons=[{"code": "TOOL_DEFINITION_CHANGED"}]) == "changed"
    assert (state("notes.other"), state("clock")) == ("new", None)


def test_rules_that_do_not_know_of_pins_are_refused(tmp_path):
    older = Decision.of(
        {"allow": True, "redact": {"fields": []}, "enforces": ["refuse_labels", "restrictions", "memory"]}
    )
    enforcement.require_for_config(older, load(tmp_path).config)
    (tmp_path / "sidegate.pins.json").write_bytes(content(READ))
    with pytest.raises(OutdatedRules, match="the pins of MCP tools"):
        enforcement.require_for_config(older, load(tmp_path).config)
    with pytest.raises(OutdatedRules, match="the pins of MCP tools"):
        enforcement.require_for_call(
            older, {"agent": {}}, Action("tool", "a", None, {"pin": {"state": "new"}})
        )

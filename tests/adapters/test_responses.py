import json

import pytest

from adapters.errors import Malformed
from adapters.formats.contract import PathParams
from tests.support.model_responses import Reply
from tests.support.model_responses import response_event as event
from tests.support.sdks import RESPONSES
from tests.support.streams import Editing, format_of, guarded_whole

FORMAT = format_of(RESPONSES)


def everywhere(name, server):
    """A request that declares one function in every place, beside one that stays."""
    tools = RESPONSES.tools("stock", *name)
    namespace = {"type": "namespace", "name": "crm", "tools": tools}
    servers = [{"type": "mcp", "server_label": each} for each in server]
    references = [{"reference": {"type": "function", "name": each}} for each in name]
    listed = [{"type": "mcp_list_tools", "server_label": each, "tools": [{"name": "pay"}]} for each in server]
    return {
        "model": "small",
        "tools": [*tools, namespace, *servers],
        "tool_choice": {"type": "allowed_tools", "tools": tools},
        "input": [
            {"type": "additional_tools", "tools": tools},
            {"type": "tool_search_output", "tools": [namespace]},
            {
                "type": "configuration_update",
                "tools": {"add": [{"definition": each} for each in tools] + references},
            },
            {"type": "configuration_update", "tools": {"replace": [{"definition": namespace}]}},
            *listed,
        ],
    }


def test_a_tool_is_found_and_hidden_wherever_it_is_declared():
    body = json.loads(json.dumps(everywhere(["wipe"], ["bank"])))
    assert set(FORMAT.read_request(body, PathParams()).tools) == {
        "stock",
        "wipe",
        "crm.stock",
        "crm.wipe",
        "mcp.bank",
    }
    FORMAT.hide_tools(body, {"wipe", "crm.wipe", "mcp.bank"})
    assert body == everywhere([], [])


def test_hosted_tools_extra_models_and_stored_prompts_are_seen():
    tools = [{"type": "web_search_preview_2025_03_11"}, {"type": "computer_use_preview"}]
    tools.append({"type": "image_generation", "model": "painter"})
    body = {"model": "small", "tools": tools, "moderation": {"model": "censor"}, "prompt": {"id": "p"}}
    request = FORMAT.read_request(body | {"tool_choice": {"type": "web_search_preview"}}, PathParams())
    assert request.tools == ["web_search", "computer", "image_generation"]
    assert (request.models, request.pinned_tools) == (["small", "censor", "painter"], ["stored_prompt"])
    body["tool_choice"] = {"type": "web_search_preview"}
    FORMAT.hide_tools(body, {"web_search"})
    assert (body["tools"], body["tool_choice"]) == (tools[1:], "auto")


@pytest.mark.parametrize(
    ("item", "proposed"),
    [
        ({"type": "function_call", "namespace": "crm", "name": "get", "arguments": "{}"}, ("crm.get", "{}")),
        ({"type": "custom_tool_call", "name": "sql", "input": "drop"}, ("sql", {"input": "drop"})),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, ("shell", {"action": {"commands": ["ls"]}})),
        ({"type": "apply_patch_call", "operation": {}}, ("apply_patch", {"operation": {}})),
        ({"type": "computer_call", "call_id": "c"}, ("computer", {})),
        ({"type": "mcp_approval_request", "server_label": "bank", "arguments": "{}"}, ("mcp.bank", "{}")),
    ],
)
def test_every_kind_of_call_is_evaluated_once_however_often_it_is_repeated(item, proposed):
    editing = Editing(RESPONSES)
    events = [event(f"output_item.{stage}", output_index=0, item=item) for stage in ("added", "done")]
    assert editing.feed(events[0]) == b""
    editing.all([events[1], event("completed", response={"output": [item]})])
    assert editing.guard.proposed == [proposed]


def test_no_repeat_of_a_text_or_of_a_removed_call_gives_it_away():
    events = RESPONSES.events(Reply(["1380013", "8000"], [("wipe", {"secret": 1})]))
    spelled_out = b'"logprobs": [{"token": "1380013"}]'
    editing = Editing(RESPONSES)
    received = editing.all(
        each.replace(b'"logprobs": []', spelled_out) if b"1380013" in each else each for each in events
    )
    assert [each for each in (b"1380013", b"secret", b"function_call") if each in received] == []
    assert editing.guard.counts == {"phone": 1}


def test_reasoning_is_masked_and_its_encrypted_part_is_left_whole():
    opaque = "QUJD/4539000177283068+Zm9v"
    item = {"type": "reasoning", "summary": [{"text": "13800138000"}], "encrypted_content": opaque}
    deltas = [
        event("reasoning_summary_text.delta", output_index=0, summary_index=0, delta=each)
        for each in ("1380013", "8000")
    ]
    received = Editing(RESPONSES).all([*deltas, event("completed", response={"output": [item]})])
    for result in (received, guarded_whole(RESPONSES, json.dumps({"output": [item]}).encode())):
        assert (b"1380013" in result, opaque.encode() in result) == (False, True)


@pytest.mark.parametrize("ending", ["incomplete", "failed"])
def test_every_terminal_event_ends_the_stream_and_is_charged(ending):
    last = {"status": ending, "output": [], "usage": {"input_tokens": 3, "output_tokens": 24}}
    events = [
        event("output_item.added", output_index=0, item={"type": "reasoning"}),
        event(ending, response=last),
    ]
    editing = Editing(RESPONSES)
    assert editing.all(events) == b"".join(events)
    assert (editing.editor.usage.output, bool(editing.editor.failed)) == (24, ending == "failed")


def test_a_call_that_is_cut_short_is_still_evaluated():
    events = [each for each in RESPONSES.events(Reply([], [("wipe", {})])) if b".done" not in each]
    assert RESPONSES.read(Editing(RESPONSES).all(events), stream=True) == ("No wipe.", [], False)


@pytest.mark.parametrize(("old", "new"), [(b"stock", b"wipe"), (b'"delta": "{\\"sk', b'"delta": "{\\"xx')])
def test_events_that_disagree_about_a_call_are_refused(old, new):
    stream = b"".join(RESPONSES.events(Reply([], [("stock", {"sku": "A"})])))
    with pytest.raises(Malformed, match="two different"):
        Editing(RESPONSES).feed(stream.replace(old, new, 1))

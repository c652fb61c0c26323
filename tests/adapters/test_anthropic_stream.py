import json

import pytest

from adapters.errors import Malformed
from adapters.formats.contract import Usage
from tests.support.model_responses import messages_event as event
from tests.support.sdks import ANTHROPIC
from tests.support.streams import Editing, guarded_whole


def start(content=(), **usage):
    return event("message_start", message={"role": "assistant", "content": list(content), "usage": usage})


def block(index, content, *deltas):
    middle = [event("content_block_delta", index=index, delta=delta) for delta in deltas]
    opening = event("content_block_start", index=index, content_block=content)
    return [opening, *middle, event("content_block_stop", index=index)]


def stop(reason="end_turn", **usage):
    usage = {"output_tokens": 1} | usage
    return [event("message_delta", delta={"stop_reason": reason}, usage=usage), event("message_stop")]


def test_signed_thinking_without_a_value_is_left_whole():
    thinking = {"type": "thinking", "thinking": "Two", "signature": "QUJD/4539000177283068+Zm9v"}
    events = [start(), *block(0, thinking, {"type": "thinking_delta", "thinking": " and 2"}), *stop()]
    whole = json.dumps({"content": [thinking]}).encode()
    assert Editing(ANTHROPIC).all(events) == b"".join(events)
    assert guarded_whole(ANTHROPIC, whole) == whole


def test_content_in_start_events_and_citations_is_guarded():
    citation = {"type": "citations_delta", "citation": {"cited_text": "Mobile 13900139000"}}
    events = [start([{"type": "tool_use", "id": "t", "name": "wipe", "input": {}}])]
    events += block(1, {"type": "text", "text": "1380013"}, citation, {"type": "text_delta", "text": "8000"})
    received = Editing(ANTHROPIC).all([*events, *stop("tool_use")])
    assert b"0013" not in received
    assert ANTHROPIC.read(received, stream=True) == ("No wipe.*******8000", [], False)


def test_later_counts_replace_earlier_ones_and_cached_tokens_count_once():
    counts = {"input_tokens": 10, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 90}
    editing = Editing(ANTHROPIC)
    editing.all([start(**counts), *stop(**counts, output_tokens=25)])
    assert editing.editor.usage == Usage(input=900, output=25, cached=800, cache_write=90)


CALL = {"type": "tool_use", "id": "t", "name": "stock", "input": {}}
MORE = {"type": "input_json_delta", "partial_json": '{"all": true}'}


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([*block(0, CALL), event("content_block_delta", index=0, delta=MORE)], "not open"),
        ([*block(0, CALL), *block(0, {"type": "text", "text": ""}, MORE)], "used twice"),
        (block(0, CALL | {"input": {"all": False}}, MORE), "two different inputs"),
        ([b'event: content_block_start\ndata: {"type": "ping"}\n\n'], "contradicts"),
    ],
)
def test_events_that_would_change_an_evaluated_call_are_refused(events, cause):
    with pytest.raises(Malformed, match=cause):
        Editing(ANTHROPIC).feed(start(), *events)

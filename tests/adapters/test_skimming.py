"""A stream whose caller has left is skimmed for its cost, and shows what a full reading would have."""

import pytest

from adapters import json_text
from adapters.framing import sse
from tests.support.model_responses import Reply
from tests.support.sdks import ANTHROPIC, EVERY_API
from tests.support.streams import Editing, format_of


def skimmed(api, chunks):
    wire_format, usage, events = format_of(api), None, []
    for event in sse.Framer(1024**2).feed(b"".join(chunks)):
        if event.data and not wire_format.is_terminator(event):
            events.append(wire_format.skim_event(json_text.parse_object(event.data), usage))
            usage = events[-1].usage or usage
    return events, usage


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_skimming_finds_the_output_the_ending_and_the_usage_that_the_editor_does(api):
    chunks = list(api.events(Reply(["Oranges", " ripen."])))
    events, usage = skimmed(api, chunks)
    editing = Editing(api)
    editing.all(chunks)
    read = editing.editor.usage
    assert (usage.input, usage.cached, usage.output) == (read.input, read.cached, read.output)
    assert str([each.output for each in events]).count("Oranges") == 1
    assert any(each.is_finish or each.is_last for each in events)
    assert (events[0].is_finish, events[0].is_last) == (False, False)


def test_a_last_count_that_omits_the_input_keeps_that_of_the_first():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}}
    end = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 40}}
    _, usage = skimmed(ANTHROPIC, [sse.encode(json_text.dump(each)) for each in (start, end)])
    assert (usage.input, usage.output) == (900, 40)

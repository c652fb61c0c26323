"""Guards on responses that hold for every format. The official SDKs read the result."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from adapters.errors import Malformed
from adapters.framing import sse
from tests.support.model_responses import Reply
from tests.support.sdks import APIS, EVERY_API
from tests.support.streams import Editing, cut, guarded_whole, masking

each_api = pytest.mark.parametrize("api", EVERY_API, ids=repr)
with_a_last_event = pytest.mark.parametrize("api", APIS, ids=repr)

HARMLESS = [
    "橘子🍊",
    " and ",
    "order 2031041700082152 ",
    "3.14",
    "\n",
    '"',
    "2026-12-25 ",
    "(",
    "+ ",
    "138 a",
]
VALUES = ["13800138000", "+44 7911 123456", "4539 0001 7728 3068", "11010519491231002X", "078-05-1120"]
OFFSETS = st.lists(st.integers(0, 10_000), max_size=25)


def replies(fragments, tools):
    text = st.lists(st.sampled_from(fragments), max_size=8).map("".join)
    calls = st.tuples(st.sampled_from(tools), st.dictionaries(st.sampled_from(["a", "橘"]), text))
    return st.builds(
        lambda t, offsets, c: Reply(cut(t, offsets), c), text, OFFSETS, st.lists(calls, max_size=3)
    )


def stream_of(api, reply, newline):
    return b"".join(api.events(reply)).replace(b"\n", newline)


NEWLINES = st.sampled_from([b"\n", b"\r\n", b"\r"])


@pytest.mark.slow
@each_api
@settings(max_examples=300)
@given(replies(HARMLESS + VALUES * 2, ["stock", "wipe", "wipe_all"]), NEWLINES, OFFSETS, st.booleans())
def test_a_stream_cut_at_any_bytes_equals_the_unstreamed_response(api, reply, newline, offsets, flushed):
    assume(reply.pieces or reply.calls)
    editing, received = Editing(api), b""
    for chunk in cut(stream_of(api, reply, newline), offsets):
        received += editing.feed(chunk) + (editing.editor.flush() if flushed else b"")
    streamed = api.read(received + editing.end(), stream=True)

    assert streamed == api.read(guarded_whole(api, api.whole(reply)), stream=False)
    assert streamed.text.startswith(masking().text("".join(reply.pieces)))
    assert streamed.calls == [call for call in reply.calls if call[0] == "stock"]
    assert streamed.wants_tools == bool(streamed.calls)


@each_api
@given(replies(HARMLESS, ["stock"]), NEWLINES, OFFSETS)
def test_with_no_rule_firing_every_byte_comes_out_as_it_came(api, reply, newline, offsets):
    stream = stream_of(api, reply, newline)
    assert Editing(api).all(cut(stream, offsets)) == stream
    assert guarded_whole(api, api.whole(reply)) == api.whole(reply)


@each_api
def test_a_value_is_masked_at_every_cut_between_two_deltas(api):
    text = "卡号4539000177283068已挂失, call 138 0013 8000"
    for offset in range(1, len(text)):
        received = Editing(api).all(api.events(Reply([text[:offset], text[offset:]])))
        assert api.read(received, stream=True).text == "卡号************3068已挂失, call *** **** 8000"


@with_a_last_event
def test_text_flows_while_only_the_call_is_held(api):
    editing, events = Editing(api), list(api.events(Reply(["Let me look."], [("stock", {"sku": "A"})])))
    last_fragment = max(index for index, event in enumerate(events) if b'A\\"' in event)
    early = editing.feed(*events[: last_fragment + 1])
    assert b"Let me look." in early
    assert b"stock" not in early
    assert b"stock" in editing.feed(*events[last_fragment + 1 :])


@with_a_last_event
def test_our_keep_alive_does_not_upset_an_sdk_that_has_seen_an_id(api):
    stream = sse.KEEP_ALIVE.join(b"id: 1\n" + event for event in api.events(Reply(["Hello"])))
    assert api.read(stream, stream=True).text == "Hello"


@with_a_last_event
def test_a_broken_stream_gives_up_neither_half_a_value_nor_an_unauthorized_call(api):
    for reply, stop_after, secret in [
        (Reply(["Call 1380013", "8000"]), b"1380013", b"138"),
        (Reply(["Call "], [("stock", {})]), b"stock", b"stock"),
    ]:
        editing, received = Editing(api), b""
        for event in api.events(reply):
            received += editing.feed(event)
            if stop_after in event:
                break
        with pytest.raises(Malformed, match="before the answer was complete"):
            editing.end()
        received += editing.editor.give_up()
        assert b"Call " in received
        assert secret not in received


@with_a_last_event
def test_a_finished_response_gets_the_last_event_that_it_lacks(api):
    events = list(api.events(Reply(["Call 13800138000"])))
    assert api.last_event in events[-1]
    received = Editing(api).all(events[:-1])
    assert api.last_event in received
    assert api.read(received, stream=True).text == "Call *******8000"


@each_api
def test_masking_keeps_unknown_fields_their_order_and_infinite_numbers(api):
    body = api.whole(Reply(["13800138000"]))[:-1] + b', "zebra": -Infinity, "apple": 1.50}'
    guarded = guarded_whole(api, body)
    assert guarded.endswith(b',"zebra":-Infinity,"apple":1.50}')
    assert list(json.loads(guarded)) == list(json.loads(body))
    assert b"*******8000" in guarded

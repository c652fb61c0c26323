"""What `make fuzz` has found."""

import json

import pytest

from adapters.framing import sse
from tests.fuzz import clients
from tests.fuzz.targets.streams import APIS, bodies_in, relayed
from tests.support.model_responses import Reply, chat_chunk

CHAT, RESPONSES, *_ = APIS
START = {"index": 0, "id": "c", "type": "function", "function": {"name": "stock", "arguments": '{"n":1'}}
ZEROS, END = {"function": {"arguments": "000"}}, {"index": 0, "function": {"arguments": "}"}}
LEGACY = {"type": "function_call"}


@pytest.mark.parametrize(
    ("fragments", "arguments"),
    [
        ([START | LEGACY, ZEROS | {"index": 0}, END], '{"n":1000}'),
        ([START, ZEROS | LEGACY | {"index": 0}, END], '{"n":1000}'),
        ([START, ZEROS | LEGACY, END], '{"n":1}'),
    ],
)
def test_a_fragment_that_calls_itself_legacy_adds_nothing_unauthorized_to_a_call(fragments, arguments):
    events = [chat_chunk({"tool_calls": [each]}) for each in fragments]
    sent, permitted, _ = relayed(CHAT, [*events, chat_chunk({}, "tool_calls")])
    _, calls = clients.chat(bodies_in(sent))
    assert [tuple(each) for each in calls if each[0]] == [permitted[0]] == [("stock", arguments)]


@pytest.mark.parametrize("member", ["response", "part"])
@pytest.mark.parametrize("kind", ["output_item.done", "function_call_arguments.delta"])
def test_a_stray_member_takes_no_event_of_a_call_past_the_guard(kind, member):
    bodies = bodies_in(b"".join(RESPONSES.events(Reply(calls=[("wipe", {"secret": 1})]))))
    edited = [each | {member: {}} if each["type"] == f"response.{kind}" else each for each in bodies]
    sent, _, _ = relayed(RESPONSES, [sse.encode(json.dumps(each).encode()) for each in edited])
    assert b"secr" not in sent


def test_a_fragment_cannot_pass_for_part_of_a_legacy_call():
    deltas = [{"function_call": START["function"]}, {"tool_calls": [ZEROS | LEGACY]}]
    events = map(chat_chunk, [*deltas, {"function_call": END["function"]}])
    sent, permitted, _ = relayed(CHAT, [*events, chat_chunk({}, "function_call")])
    assert [tuple(each) for each in clients.chat(bodies_in(sent))[1] if each[0]] == permitted

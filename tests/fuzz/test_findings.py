"""What `make fuzz` has found."""

import pytest

from proxy.demo.answers import chat_chunk
from tests.fuzz import clients
from tests.fuzz.targets.streams import APIS, bodies_in, relayed

CHAT, *_ = APIS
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
def test_a_fragment_that_calls_itself_legacy_adds_nothing_unjudged_to_a_call(fragments, arguments):
    events = [chat_chunk({"tool_calls": [each]}) for each in fragments]
    sent, permitted, _ = relayed(CHAT, [*events, chat_chunk({}, "tool_calls")])
    _, calls = clients.chat(bodies_in(sent))
    assert [tuple(each) for each in calls if each[0]] == [permitted[0]] == [("stock", arguments)]

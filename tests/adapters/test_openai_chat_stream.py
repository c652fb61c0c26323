"""The ways in which servers of the Chat Completions format bend it."""

import json

import pytest

from tests.support.model_responses import chat_chunk
from tests.support.sdks import OPENAI
from tests.support.streams import Editing, guarded_whole

START, DONE = chat_chunk({"role": "assistant"}), b"data: [DONE]\n\n"


def fragment(index=0, call_id=..., **function):
    call = {"index": index, "type": "function", "function": function}
    return chat_chunk({"tool_calls": [call if call_id is ... else call | {"id": call_id}]})


def edited(*events, finish="tool_calls"):
    editing = Editing(OPENAI)
    return editing.guard.proposed, editing.all([START, *events, chat_chunk({}, finish), DONE])


def calls_in(received):
    return OPENAI.read(received, stream=True).calls


def test_parallel_calls_all_at_index_zero_are_two_calls():
    proposed, received = edited(
        fragment(0, "c1", name="stock", arguments='{"sku":"A"}'),
        fragment(0, "c2", name="stock", arguments='{"sku":"B"}'),
    )
    assert proposed == [("stock", '{"sku":"A"}'), ("stock", '{"sku":"B"}')]
    assert calls_in(received) == [("stock", {"sku": "A"}), ("stock", {"sku": "B"})]


def test_an_empty_null_or_repeated_id_and_name_continue_one_call():
    proposed, received = edited(
        fragment(0, "c1", name="stock", arguments=""),
        fragment(0, "", arguments='{"sku"'),
        fragment(0, None, name=None, arguments=':"A"'),
        fragment(0, "c1", name="stock", arguments="}"),
    )
    assert proposed == [("stock", '{"sku":"A"}')]
    assert calls_in(received) == [("stock", {"sku": "A"})]
    assert received.count(b'"c1"') == 1


def test_a_name_sent_in_pieces_is_evaluated_whole():
    proposed, received = edited(fragment(0, "c1", name="wi"), fragment(0, name="pe", arguments="{}"))
    assert proposed == [("wipe", "{}")]
    assert OPENAI.read(received, stream=True) == ("No wipe.", [], False)


def test_interleaved_calls_are_renumbered_when_the_first_is_removed():
    _, received = edited(
        fragment(0, "c1", name="wipe", arguments='{"all"'),
        fragment(1, "c2", name="stock", arguments='{"sku"'),
        fragment(0, arguments=":true}"),
        fragment(1, arguments=':"橘"}'),
    )
    assert OPENAI.read(received, stream=True) == ("No wipe.", [("stock", {"sku": "橘"})], True)


def test_arguments_given_as_an_object_reach_the_sdk_as_text():
    _, received = edited(fragment(0, "c1", name="clock", arguments={"zone": "UTC"}))
    assert calls_in(received) == [("clock", {"zone": "UTC"})]


@pytest.mark.parametrize("finish", ["stop", "length", "tool_calls", None])
def test_a_call_is_evaluated_whatever_the_finish_reason(finish):
    proposed, received = edited(fragment(0, "c1", name="wipe", arguments='{"secret":1}'), finish=finish)
    assert [name for name, _ in proposed] == ["wipe"]
    assert b"secret" not in received
    assert (b'"length"' in received) == (finish == "length")


def test_a_call_that_comes_after_the_finish_is_evaluated_too():
    received = Editing(OPENAI).all([START, chat_chunk({}, "stop"), fragment(0, "c1", name="wipe"), DONE])
    assert calls_in(received) == []


def test_legacy_and_custom_calls_are_evaluated():
    legacy = chat_chunk({"function_call": {"name": "wipe", "arguments": "{}"}})
    custom = chat_chunk(
        {"tool_calls": [{"index": 0, "id": "c", "custom": {"name": "wipe_sql", "input": "x"}}]}
    )
    proposed, received = edited(legacy, custom, finish="function_call")
    assert proposed == [("wipe", "{}"), ("wipe_sql", {"input": "x"})]
    assert b"function_call" not in received
    assert b"custom" not in received


def test_text_after_a_held_call_can_be_sent_ahead_of_it():
    editing = Editing(OPENAI)
    editing.feed(START, fragment(0, "c1", name="stock"), chat_chunk({"content": "Meanwhile."}))
    assert editing.editor.has_waiting_text()
    early = editing.editor.flush()
    assert b"Meanwhile." in early
    assert b"stock" not in early
    assert b"Meanwhile." not in editing.all([chat_chunk({}, "tool_calls"), DONE])


def test_each_choice_and_each_field_is_its_own_text():
    def delta(index, **texts):
        return chat_chunk({}, choices=[{"index": index, "delta": texts}])

    events = [delta(0, content="1380013"), delta(1, content="x", reasoning_content="1390013")]
    events += [delta(1, reasoning_content="9000"), delta(0, content="8000"), DONE]
    received = Editing(OPENAI).all(events)
    assert received.count(b'"*******"') == 2
    assert b"0013" not in received


def test_log_probabilities_do_not_spell_out_a_masked_value():
    logprobs = {"content": [{"token": "13800138000"}]}
    choice = {"index": 0, "logprobs": logprobs, "finish_reason": "stop"}
    whole = json.dumps({"choices": [choice | {"message": {"content": "13800138000"}}]}).encode()
    streamed = chat_chunk({}, choices=[choice | {"delta": {"content": "13800138000"}}])
    assert b"1380013" not in guarded_whole(OPENAI, whole) + Editing(OPENAI).all([streamed, DONE])


def test_calls_with_neither_index_nor_id_are_distinguished():
    calls = [{"id": "", "function": {"name": name, "arguments": "{}"}} for name in ("stock", "clock")]
    assert edited(chat_chunk({"tool_calls": calls}))[0] == [("stock", "{}"), ("clock", "{}")]


def test_reasoning_that_an_aggregator_repeats_is_masked():
    def details(**members):
        return chat_chunk(
            {"reasoning_details": [{"type": "reasoning.text", "text": "13800138000", **members}]}
        )

    assert b"*******8000" in edited(details())[1]
    assert b"*******8000" in edited(details(format="anthropic-claude-v1"))[1]

"""Every string of a response is masked, unless it is protocol or binary data."""

import json

import pytest

from adapters.framing import sse
from tests.adapters.test_anthropic_stream import block, start, stop
from tests.support.model_responses import chat_chunk, gemini_frame, messages_event, response_event
from tests.support.sdks import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from tests.support.streams import Editing, guarded_whole

CARD, MASKED = "4539000177283068", "************3068"
TEXT = f"Card {CARD}."
OPAQUE = f"QUJD/{CARD}+Zm9v"
NEW = {"a_new_member": [{"deeper": TEXT}]}
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}

CHAT_MESSAGES = [
    {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": TEXT}]}]},
    {"annotations": [{"type": "url_citation", "url_citation": {"title": TEXT, "content": TEXT}}]},
    {"executed_tools": [{"index": 0, "output": TEXT, "search_results": {"results": [{"title": TEXT}]}}]},
    {"tool_calls": [CALL | {"index": 0} | NEW]},
    {"source_id": TEXT},
    {"national_id": CARD},
    {"status": f"card:{CARD}", "holder_id": f"card-{CARD}", "result": f"card{CARD}"},
    {"executed_tools": [{"output": {"id": f"card{CARD}", "data": f"card{CARD}"}}]},
    NEW,
]
BLOCKS = [
    {"type": "text", "text": "", "citations": [{"title": TEXT, "cited_text": TEXT}]},
    {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "title": TEXT}]},
    {"type": "web_fetch_tool_result", "content": {"content": {"source": {"type": "text", "data": TEXT}}}},
    {"type": "bash_code_execution_tool_result", "content": {"stdout": TEXT, "stderr": TEXT}},
    {"type": "server_tool_use", "name": "web_search", "input": {"query": TEXT, "signature": f"card{CARD}"}},
    {"type": "tool_use", "id": "t1", "name": "stock", "input": {}} | NEW,
    {"type": "a_new_block"} | NEW,
]
ITEMS = [
    {"type": "message", "content": [{"type": "output_text", "text": "", "annotations": [{"title": TEXT}]}]},
    {"type": "mcp_call", "arguments": json.dumps({"note": TEXT}), "output": TEXT},
    {"type": "file_search_call", "queries": [TEXT], "results": [{"text": TEXT}]},
    {"type": "code_interpreter_call", "code": TEXT, "outputs": [{"type": "logs", "logs": TEXT}]},
    {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": "{}"} | NEW,
    {"type": "a_new_item"} | NEW,
]
GEMINI_BODIES = [
    gemini_frame([{"text": "So"}], "STOP", groundingMetadata={"groundingChunks": [{"web": {"title": TEXT}}]}),
    gemini_frame([{"toolResponse": {"response": {"rows": [TEXT]}}}], "STOP"),
    gemini_frame([{"codeExecutionResult": {"output": TEXT}}], "STOP"),
    gemini_frame([{"text": "So"} | NEW], "STOP") | NEW,
]


def encoded(body):
    return json.dumps(body).encode()


def chat(message):
    events = [chat_chunk(message), chat_chunk({}, "stop")]
    return OPENAI, {"choices": [{"message": message}]}, events


def messages(content):
    return ANTHROPIC, {"content": [content]}, [start(), *block(0, content), *stop()]


def responses(item):
    events = [response_event(f"output_item.{each}", output_index=0, item=item) for each in ("added", "done")]
    return RESPONSES, {"output": [item]}, [*events, response_event("completed", response={"output": [item]})]


def gemini(body):
    return GEMINI, body, [sse.encode(encoded(body))]


def as_read(body):
    """The JSON in a whole response or in each event, however it is spelt."""
    events = [each.data for each in sse.Framer(len(body)).feed(body)] if body[:1] != b"{" else [body]
    return [json.loads(each) for each in events if each != b"[DONE]"]


@pytest.mark.parametrize(
    ("api", "whole", "events"),
    [
        *map(chat, CHAT_MESSAGES),
        *map(messages, BLOCKS),
        *map(responses, ITEMS),
        *map(gemini, GEMINI_BODIES),
        (OPENAI, {"choices": [NEW]} | NEW, [chat_chunk({}, "stop", **NEW)]),
        (ANTHROPIC, {"content": []} | NEW, [start(), messages_event("a_new_event", **NEW), *stop()]),
        (RESPONSES, NEW, [response_event("a_new.event", **NEW), response_event("completed", response=NEW)]),
    ],
)
def test_the_value_is_masked_and_nothing_else_changes(api, whole, events):
    for sent, got in [
        (encoded(whole), guarded_whole(api, encoded(whole))),
        (b"".join(events), Editing(api).all(events)),
    ]:
        assert CARD.encode() in sent
        assert as_read(got) == as_read(sent.replace(CARD.encode(), MASKED.encode()))


@pytest.mark.parametrize(
    ("api", "whole", "events"),
    [
        chat({"audio": {"id": f"audio-{CARD}", "data": OPAQUE}}),
        chat({"images": [{"image_url": {"url": f"data:image/png;base64,{OPAQUE}"}}]}),
        chat({"reasoning_details": [{"type": "reasoning.encrypted", "data": OPAQUE}]}),
        chat({"extra_content": {"google": {"thought_signature": OPAQUE}}}),
        chat({"audio": {"data": f"{'QUJD' * 19}\n{OPAQUE}\n"}}),
        chat({"a_new_file": OPAQUE * 30}),
        chat({"tool_calls": [CALL | {"index": 0, "function": {"name": "pay", "arguments": f'"{TEXT}"'}}]}),
        messages({"type": "redacted_thinking", "data": OPAQUE}),
        messages({"type": "web_search_tool_result", "content": [{"encrypted_content": OPAQUE}]}),
        responses({"type": "image_generation_call", "result": OPAQUE}),
        responses({"type": "reasoning", "encrypted_content": OPAQUE}),
        responses({"type": "message", "role": "user", "content": [{"type": "input_text", "text": TEXT}]}),
        gemini(gemini_frame([{"inlineData": {"data": OPAQUE}, "thoughtSignature": OPAQUE}], "STOP")),
    ],
)
def test_protocol_binary_data_and_the_products_own_words_pass_as_they_came(api, whole, events):
    assert guarded_whole(api, encoded(whole)) == encoded(whole)
    assert Editing(api).all(events).removesuffix(b"data: [DONE]\n\n") == b"".join(events)


def chat_deltas(delta_of):
    return OPENAI, lambda pieces: [*(chat_chunk(delta_of(each)) for each in pieces), chat_chunk({}, "stop")]


def with_text_beside_the_delta(text):
    return sse.encode(encoded({"choices": [{"index": 0, "text": text, "delta": {"content": text}}]}))


def block_deltas(kind, key):
    return ANTHROPIC, lambda pieces: [
        start(),
        *block(0, {"type": kind}, *({"type": "a_delta", key: each} for each in pieces)),
        *stop(),
    ]


def response_deltas(subject, delta_of):
    return RESPONSES, lambda pieces: [
        *(response_event(f"{subject}.delta", output_index=0, delta=delta_of(each)) for each in pieces),
        response_event("completed", response={}),
    ]


@pytest.mark.parametrize(
    ("api", "events_of"),
    [
        chat_deltas(lambda text: {"content": [{"type": "thinking", "thinking": [{"text": text}]}]}),
        chat_deltas(lambda text: {"a_new_text": text}),
        chat_deltas(lambda text: {"a_new_list": [{"index": 0, "words": text}]}),
        (OPENAI, lambda pieces: [*map(with_text_beside_the_delta, pieces), chat_chunk({}, "stop")]),
        (
            OPENAI,
            lambda pieces: [
                *(sse.encode(encoded({"value": each})) for each in pieces),
                chat_chunk({}, "stop"),
            ],
        ),
        block_deltas("server_tool_use", "partial_json"),
        block_deltas("a_new_block", "a_new_text"),
        response_deltas("mcp_call_arguments", str),
        response_deltas("a_new_subject", str),
        response_deltas("shell_call_output_content", lambda text: {"stdout": text}),
    ],
)
def test_a_value_is_masked_wherever_its_fragments_are_cut(api, events_of):
    masked = TEXT.replace(CARD, MASKED)
    for cut in range(1, len(TEXT)):
        got = Editing(api).all(events_of([TEXT[:cut], TEXT[cut:]]))
        assert as_read(got) == as_read(b"".join(events_of([masked[:cut], masked[cut:]])))


def test_an_error_that_quotes_the_model_is_masked():
    editing = Editing(OPENAI)
    got = editing.feed(sse.encode(encoded({"error": {"message": TEXT, "failed_generation": TEXT}})))
    assert (got.count(MASKED.encode()), CARD in editing.editor.failed.message) == (2, False)


BLANK_CUSTOM = CALL | {"custom": {"name": "", "input": ""}}


@pytest.mark.parametrize(
    ("message", "calls"),
    [
        ({"content": "4", "function_call": {"name": "", "arguments": ""}}, []),
        ({"content": "4", "function_call": {"name": None, "arguments": None}}, []),
        ({"content": "4", "tool_calls": [BLANK_CUSTOM | {"index": 0}]}, [("stock", {})]),
    ],
)
def test_a_blank_member_is_not_a_call(message, calls):
    _, whole, events = chat({"role": "assistant"} | message)
    assert guarded_whole(OPENAI, encoded(whole)) == encoded(whole)
    assert OPENAI.read(Editing(OPENAI).all(events), stream=True)[:2] == ("4", calls)


def test_an_unknown_string_that_is_not_continued_holds_the_stream_only_until_it_is_flushed():
    editing = Editing(OPENAI)
    events = [chat_chunk({"role": "assistant", "agent": "node 1381"}), chat_chunk({"thought": "So."})]
    assert (editing.feed(*events), editing.editor.has_waiting_text()) == (b"", True)
    assert editing.editor.flush() == b"".join(events)


def test_a_fragment_that_the_latest_delta_brought_is_not_let_go_in_a_hurry():
    editing = Editing(OPENAI)
    got = editing.feed(with_text_beside_the_delta(TEXT[:13])) + editing.editor.flush()
    got += editing.all([with_text_beside_the_delta(TEXT[13:]), chat_chunk({}, "stop")])
    assert b"4539" not in got

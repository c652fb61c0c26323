"""Builds a mock model's response in each provider's format, whole or streamed. The tests use it too."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adapters.framing import sse
from adapters.json_text import JsonObject


class Reply(NamedTuple):
    """A mock model's response, in no particular format."""

    pieces: Sequence[str] = ()
    """The text, split into the pieces that a stream sends."""
    calls: Sequence[tuple[str, JsonObject]] = ()
    """The tool calls, each as a name and its arguments."""


_INPUT_TOKENS, _OUTPUT_TOKENS = 11, 4
_CACHED, _CACHE_WRITE, _REASONING = 5, 2, 1
_CHAT = {"id": "chatcmpl-1", "created": 1, "model": "stand-in"}
_CHAT_USAGE = {
    "prompt_tokens": _INPUT_TOKENS,
    "completion_tokens": _OUTPUT_TOKENS,
    "total_tokens": _INPUT_TOKENS + _OUTPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": _CACHED, "cache_write_tokens": _CACHE_WRITE},
    "completion_tokens_details": {"reasoning_tokens": _REASONING},
}


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _halves(arguments: JsonObject) -> tuple[str, str]:
    text = _text(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat_call(index: int, name: str, arguments: str) -> JsonObject:
    return {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}


def chat_response(reply: Reply) -> bytes:
    message: JsonObject = {"role": "assistant", "content": "".join(reply.pieces) or None}
    if reply.calls:
        message["tool_calls"] = [
            _chat_call(i, name, _text(given)) for i, (name, given) in enumerate(reply.calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    return _text({**_CHAT, "object": "chat.completion", "choices": [choice], "usage": _CHAT_USAGE}).encode()


def chat_chunk(delta: JsonObject, finish_reason: str | None = None, **members: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return sse.encode(
        _text({**_CHAT, "object": "chat.completion.chunk", "choices": [choice], **members}).encode()
    )


def chat_events(reply: Reply, *, with_usage: bool = True) -> Iterator[bytes]:
    yield chat_chunk({"role": "assistant"})
    yield from (chat_chunk({"content": piece}) for piece in reply.pieces)
    for index, (name, arguments) in enumerate(reply.calls):
        yield chat_chunk({"tool_calls": [{"index": index, **_chat_call(index, name, "")}]})
        for half in _halves(arguments):
            yield chat_chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield chat_chunk({}, "tool_calls" if reply.calls else "stop")
    if with_usage:
        yield chat_chunk({}, choices=[], usage=_CHAT_USAGE)
    yield sse.encode(b"[DONE]")


def _message(content: list[JsonObject], stop_reason: str | None, output_tokens: int) -> JsonObject:
    usage = {
        "input_tokens": _INPUT_TOKENS - _CACHED - _CACHE_WRITE,
        "cache_read_input_tokens": _CACHED,
        "cache_creation_input_tokens": _CACHE_WRITE,
        "output_tokens": output_tokens,
        "output_tokens_details": {"thinking_tokens": _REASONING},
    }
    about = {"id": "msg_1", "type": "message", "role": "assistant", "model": "stand-in"}
    return {**about, "content": content, "stop_reason": stop_reason, "usage": usage}


def _tool_use(index: int, name: str, arguments: JsonObject) -> JsonObject:
    return {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": arguments}


def messages_response(reply: Reply) -> bytes:
    content: list[JsonObject] = [{"type": "text", "text": "".join(reply.pieces)}] if reply.pieces else []
    content += [_tool_use(index, *call) for index, call in enumerate(reply.calls)]
    return _text(_message(content, "tool_use" if reply.calls else "end_turn", _OUTPUT_TOKENS)).encode()


def messages_event(kind: str, **members: object) -> bytes:
    return sse.encode(_text({"type": kind, **members}).encode(), kind)


def messages_events(reply: Reply) -> Iterator[bytes]:
    blocks: list[tuple[JsonObject, list[JsonObject]]] = []
    if reply.pieces:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": each} for each in reply.pieces])
        )
    for index, (name, arguments) in enumerate(reply.calls):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append((_tool_use(index, name, {}), deltas))

    yield messages_event("message_start", message=_message([], None, 1))
    for index, (block, deltas) in enumerate(blocks):
        yield messages_event("content_block_start", index=index, content_block=block)
        yield messages_event("ping")
        yield from (messages_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield messages_event("content_block_stop", index=index)
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    yield messages_event("message_delta", delta=stop, usage={"output_tokens": _OUTPUT_TOKENS})
    yield messages_event("message_stop")

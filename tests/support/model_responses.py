"""A mock model's responses, whole and streamed, in every format.

The demo builds those of Chat Completions and Messages. Tests take them from here, so that only this module
depends on the demo.
"""

import json

from adapters.framing import sse
from proxy.apps.demo import responses as demo

Reply = demo.Reply
chat_body = demo.chat_response
chat_chunk = demo.chat_chunk
chat_events = demo.chat_events
messages_body = demo.messages_response
messages_event = demo.messages_event
messages_events = demo.messages_events


def _event(body, name=""):
    return sse.encode(json.dumps(body, ensure_ascii=False).encode(), name)


def _response(output, status="completed"):
    details = {
        "input_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 2},
        "output_tokens_details": {"reasoning_tokens": 1},
    }
    usage = {"input_tokens": 11, "output_tokens": 4, "total_tokens": 15, **details}
    about = {"id": "resp_1", "object": "response", "created_at": 1, "model": "stand-in", "error": None}
    echo = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    return about | echo | {"status": status, "output": output, "usage": usage if output else None}


def _items(reply):
    part = {"type": "output_text", "text": "".join(reply.pieces), "annotations": []}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    calls = [
        {
            "id": f"fc_{n}",
            "type": "function_call",
            "call_id": f"call_{n}",
            "name": name,
            "status": "completed",
        }
        | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        for n, (name, arguments) in enumerate(reply.calls)
    ]
    return [message, *calls] if reply.pieces else calls


def responses_body(reply):
    return json.dumps(_response(_items(reply)), ensure_ascii=False).encode()


def _response_events(reply):
    yield "created", {"response": _response([], "in_progress")}
    for index, item in enumerate(_items(reply)):
        where = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            (part,), where = item["content"], where | {"content_index": 0}
            yield "output_item.added", {"output_index": index, "item": item | {"content": []}}
            yield "content_part.added", where | {"part": part | {"text": ""}}
            yield from (
                ("output_text.delta", where | {"delta": text, "logprobs": []}) for text in reply.pieces
            )
            yield "output_text.done", where | {"text": part["text"], "logprobs": []}
            yield "content_part.done", where | {"part": part}
        else:
            text = item["arguments"]
            yield "output_item.added", {"output_index": index, "item": item | {"arguments": ""}}
            for half in (text[: len(text) // 2], text[len(text) // 2 :]):
                yield "function_call_arguments.delta", where | {"delta": half}
            yield "function_call_arguments.done", where | {"arguments": text}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": _response(_items(reply))}


def response_event(kind, **members):
    return _event({"type": f"response.{kind}", **members}, f"response.{kind}")


def responses_events(reply):
    for number, (kind, members) in enumerate(_response_events(reply)):
        yield response_event(kind, sequence_number=number, **members)


def gemini_frame(parts, finish=None, **members):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | members
    usage = {
        "promptTokenCount": 9,
        "toolUsePromptTokenCount": 2,
        "cachedContentTokenCount": 5,
        "totalTokenCount": 11,
    }
    if finish:
        candidate["finishReason"] = finish
        usage |= {"candidatesTokenCount": 3, "thoughtsTokenCount": 1, "totalTokenCount": 15}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "stand-in"}


def _gemini_calls(reply):
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
    return [calls[0] | {"thoughtSignature": "c2lnbmVk"}, *calls[1:]] if calls else []


def gemini_body(reply):
    parts = [{"text": text} for text in reply.pieces] + _gemini_calls(reply)
    return json.dumps(gemini_frame(parts, "STOP"), ensure_ascii=False).encode()


def gemini_events(reply):
    for part in [{"text": text} for text in reply.pieces] + _gemini_calls(reply):
        yield _event(gemini_frame([part]))
    yield _event(gemini_frame([{"text": ""}], "STOP"))

"""A mock model's stream in which each call's arguments come a few characters at a time."""

import json
import random
from itertools import count

from adapters.framing import sse
from tests.support import model_responses


def in_fragments(wire_format, reply, size=4):
    """Returns the events of a reply in the `chat`, `messages` or `responses` format.

    Like OpenAI's, the fragments of its two formats carry random padding, so they do not compress unduly well.
    """
    usual = {
        "chat": model_responses.chat_events,
        "messages": model_responses.messages_events,
        "responses": model_responses.responses_events,
    }[wire_format](reply)
    chance, numbers, events = random.Random(0), count(), []
    for event in sse.Framer(2**30).feed(b"".join(usual)):
        if not event.data.startswith(b"{"):
            events.append(event.raw)
            continue
        body = json.loads(event.data)
        owner, key = _place_of_arguments(body)
        whole = owner.get(key, "")
        for start in range(0, len(whole) or 1, size):
            if whole:
                owner[key] = whole[start : start + size]
            if whole and wire_format != "messages":
                body["obfuscation"] = chance.randbytes(6).hex()
            if "sequence_number" in body:
                body["sequence_number"] = next(numbers)
            data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
            events.append(sse.encode(data, event.name))
    return events


def _place_of_arguments(body):
    match body:
        case {"choices": [{"delta": {"tool_calls": [{"function": function}]}}]}:
            return function, "arguments"
        case {"type": "content_block_delta", "delta": delta}:
            return delta, "partial_json"
        case {"type": "response.function_call_arguments.delta"}:
            return body, "delta"
    return {}, ""

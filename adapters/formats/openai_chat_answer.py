"""OpenAI Chat Completions: where an answer keeps its text, calls and usage."""

from collections.abc import Iterator

from adapters.errors import Malformed
from adapters.formats.contract import AnswerGuard, ProposedCall, Usage, count_at, mask_at
from adapters.json_text import JsonObject, object_at, objects_at, text_at

CALL_FINISH_REASONS = ("tool_calls", "function_call")
LEGACY = "function_call"
_TEXT_KEYS = ("content", "refusal", "reasoning_content", "reasoning")


def texts_in(message: JsonObject) -> Iterator[tuple[str, JsonObject, str]]:
    """Each text of a message or a delta: its field, the object that holds it, and its key there."""
    for key in _TEXT_KEYS:
        value = message.get(key)
        if isinstance(value, list):  # Some servers answer in parts.
            yield from ((key, part, "text") for part in objects_at(message, key) if text_at(part, "text"))
        elif value and text_at(message, key):
            yield key, message, key
    for detail in objects_at(message, "reasoning_details") if "reasoning_details" in message else ():
        # Aggregators repeat the reasoning here. Anthropic's is signed, in a stream only at its end.
        if not detail.get("signature") and not text_at(detail, "format").startswith("anthropic"):
            yield from (
                (f"details.{key}", detail, key) for key in ("text", "summary") if text_at(detail, key)
            )
    if "audio" in message and text_at(audio := object_at(message, "audio"), "transcript"):
        yield "audio", audio, "transcript"


def calls_in(message: JsonObject) -> list[JsonObject]:
    """A message's calls. The legacy `function_call` is given the shape of the others."""
    calls = objects_at(message, "tool_calls")
    if legacy := object_at(message, LEGACY):
        return [*calls, {"type": LEGACY, "function": legacy}]
    return calls


def proposal(call: JsonObject) -> ProposedCall:
    function, custom = object_at(call, "function"), object_at(call, "custom")
    if function and custom:
        raise Malformed("a tool call has both 'function' and 'custom'")
    if custom:
        return ProposedCall(text_at(custom, "name"), {"input": text_at(custom, "input")})
    return ProposedCall(text_at(function, "name"), function.get("arguments"))


async def judge(calls: list[JsonObject], guard: AnswerGuard) -> tuple[list[JsonObject], str, bool]:
    """The calls that may stay, what to say about the others, and whether any arguments were edited."""
    kept, objections, is_edited = [], [], False
    for call in calls:
        if objection := await guard.objection(proposed := proposal(call)):
            objections.append(objection)
            continue
        kept.append(call)
        if proposed.edited is not None:
            is_edited = True
            if call.get("custom"):
                call["custom"]["input"] = proposed.edited["input"]
            else:
                call["function"]["arguments"] = proposed.edited
    return kept, "\n\n".join(objections), is_edited


def put_calls(message: JsonObject, calls: list[JsonObject]) -> None:
    message.pop("tool_calls", None)
    message.pop(LEGACY, None)
    for call in calls:
        if call.get("type") == LEGACY:
            message[LEGACY] = call["function"]
        else:
            message.setdefault("tool_calls", []).append(call)


async def guard_answer(body: JsonObject, guard: AnswerGuard) -> bool:
    changed = False
    for choice in objects_at(body, "choices"):
        message = object_at(choice, "message")
        for _, owner, key in texts_in(message):
            if mask_at(owner, key, guard):
                changed = True
                if choice.get("logprobs"):
                    choice["logprobs"] = None
        if calls := calls_in(message):
            kept, objections, is_edited = await judge(calls, guard)
            changed |= is_edited
            if objections:
                changed = True
                put_calls(message, kept)
                _append_text(message, objection_key(guard), objections)
                if not kept and choice.get("finish_reason") in CALL_FINISH_REASONS:
                    choice["finish_reason"] = "stop"
    return changed


def objection_key(guard: AnswerGuard) -> str:
    return "refusal" if guard.wants_json else "content"


def _append_text(message: JsonObject, key: str, text: str) -> None:
    content = message.get(key)
    if isinstance(content, list):
        content.append({"type": "text", "text": text})
    else:
        message[key] = f"{content}\n\n{text}" if content else text


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usage")
    if not isinstance(usage, dict) or not usage:
        return None
    prompt = usage.get("prompt_tokens_details")
    return Usage(
        input=count_at(usage, "prompt_tokens"),
        output=count_at(usage, "completion_tokens"),
        cached=count_at(prompt, "cached_tokens"),
        cache_write=count_at(prompt, "cache_write_tokens"),
        reasoning=count_at(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )

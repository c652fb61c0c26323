"""OpenAI Responses: the items of an answer. A stream repeats each, and gets the same result each time."""

import hashlib

from adapters import json_text
from adapters.formats.contract import OWN_MARK, AnswerGuard, Usage, count_at, mask_at, restore_at
from adapters.formats.responses_events import TextItem
from adapters.formats.responses_tools import containers_in, failure_of, proposal, put_arguments
from adapters.json_text import JsonObject, object_at, objects_at, text_at

_ECHOES = (
    "instructions",
    "metadata",
    "tools",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "prompt",
    "text",
)
_WORDS = {
    "message": ("content", "summary"),
    "reasoning": ("content", "summary"),
    "agent_message": ("content",),
    "multi_agent_call_output": ("output",),
}
"""The items that a model writes, and their lists of parts."""
_OF_A_STORED_ITEM = ("content", "arguments", "input", "output")


class OutputGuard:
    def __init__(self, guard: AnswerGuard) -> None:
        self._guard = guard
        self._verdicts: dict[bytes, tuple[JsonObject | None, str | JsonObject | None]] = {}
        self._owed: list[JsonObject] = []
        self.has_text = False

    async def response(self, body: JsonObject, *, is_repeat: bool = False) -> bool:
        """Takes a response, or a list of the items that went into one."""
        changed = mask_at(body, "output_text", self._guard, is_repeat=True)
        changed |= restore_at(body, _ECHOES, self._guard)
        if "data" in body:
            changed |= await self.history(objects_at(body, "data"))
        items = objects_at(body, "output")
        for position, item in enumerate(items):
            self.keep(item)
            replacement, is_edited = await self.judge(item)
            if replacement:
                items[position], changed = replacement, True
            else:
                changed |= is_edited | self.mask_item(item, is_repeat=is_repeat)
        for stored in (body, object_at(body, "conversation")):
            self._guard.keep(text_at(stored, "id"), self._owed)
        return changed

    async def history(self, items: list[JsonObject]) -> bool:
        """Stored items. A call without a result is one that the product might yet run."""
        changed = False
        answered = {text_at(item, "call_id") for item in items if text_at(item, "type").endswith("_output")}
        for position, item in enumerate(items):
            self.keep(item)
            self.has_text = False
            is_open = text_at(item, "call_id") not in answered
            replacement, is_edited = await self.judge(item) if is_open else (None, False)
            if replacement:
                # The product pages by its id.
                items[position], changed = replacement | {"id": item.get("id") or replacement["id"]}, True
            else:
                changed |= is_edited | self.mask_item(item, is_repeat=False)
                changed |= restore_at(item, _OF_A_STORED_ITEM, self._guard)
        return changed

    def keep(self, item: JsonObject) -> None:
        for stored_id in (text_at(item, "id"), *containers_in(item)):
            self._guard.keep(stored_id)

    async def judge(self, item: JsonObject) -> tuple[JsonObject | None, bool]:
        """The message that takes a forbidden call's place, and whether a permitted one was edited."""
        call = proposal(item)
        if call is None:
            return None, False
        identity = [item["type"], item.get("call_id") or item.get("id"), call.name, call.arguments]
        key = hashlib.sha256(json_text.dump(identity)).digest()
        if key not in self._verdicts:
            call.stored_id = f"{text_at(item, 'id')} {text_at(item, 'call_id')}".strip()
            objection = await self._guard.objection(call)
            self._verdicts[key] = (
                (self._message(item, key, objection), None) if objection else (None, call.edited)
            )
        replacement, arguments = self._verdicts[key]
        if arguments is not None:
            put_arguments(item, arguments)
        return replacement, arguments is not None

    def _message(self, item: JsonObject, key: bytes, objection: str) -> JsonObject:
        if result := failure_of(item, objection):  # The provider's copy still has the call.
            self._owed.append(result)
        gap, self.has_text = "\n\n" * self.has_text, True
        message = TextItem(0, f"msg{OWN_MARK}{key.hex()[:24]}", is_refusal=self._guard.wants_json)
        return message.whole(gap + objection)

    def mask_item(self, item: JsonObject, *, is_repeat: bool) -> bool:
        self.has_text |= item.get("type") == "message"
        keys = _WORDS.get(text_at(item, "type"))
        if not keys or item.get("role") not in (None, "assistant"):
            return False
        if isinstance(item.get("content"), str):
            return mask_at(item, "content", self._guard, is_repeat=is_repeat)
        parts = [part for key in keys for part in objects_at(item, key)]
        masked = [self.mask_part(part, is_repeat=is_repeat) for part in parts]
        return any(masked)

    def mask_part(self, part: JsonObject, *, is_repeat: bool) -> bool:
        masked = [mask_at(part, key, self._guard, is_repeat=is_repeat) for key in ("text", "refusal")]
        if any(masked) and part.get("logprobs"):
            part["logprobs"] = []
        return any(masked)


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usage")
    if not isinstance(usage, dict) or not usage or body.get("status") in ("queued", "in_progress"):
        return None
    prompt = usage.get("input_tokens_details")
    return Usage(
        input=count_at(usage, "input_tokens"),
        output=count_at(usage, "output_tokens"),
        cached=count_at(prompt, "cached_tokens"),
        cache_write=count_at(prompt, "cache_write_tokens"),
        reasoning=count_at(usage.get("output_tokens_details"), "reasoning_tokens"),
    )

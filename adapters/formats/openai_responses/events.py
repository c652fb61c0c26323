"""Writes the events that open, fill and close an item of text in a Responses stream."""

from typing import NamedTuple

from adapters import json_text
from adapters.framing import sse
from adapters.json_text import JsonObject, objects_at, text_at


def encode(events: list[JsonObject]) -> bytes:
    return b"".join(sse.encode(json_text.dump(event), event["type"]) for event in events)


def item_event(stage: str, index: int, item: JsonObject) -> JsonObject:
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}


def text_of(message: JsonObject) -> str:
    """Returns all the text and refusals of a message, joined."""
    return "".join(
        text_at(part, "text") + text_at(part, "refusal") for part in objects_at(message, "content")
    )


class TextItem(NamedTuple):
    """A message or a piece of reasoning, with one part."""

    position: int
    id: str
    is_reasoning: bool = False
    is_refusal: bool = False

    def whole(self, text: str | None, status: str = "completed") -> JsonObject:
        parts = [] if text is None else [self._part(text)]
        if self.is_reasoning:
            return {"id": self.id, "type": "reasoning", "summary": parts}
        return {"id": self.id, "type": "message", "role": "assistant", "status": status, "content": parts}

    def opening(self) -> list[JsonObject]:
        added = item_event("added", self.position, self.whole(None, "in_progress"))
        return [added, self._part_event("added", "")]

    def delta(self, text: str) -> JsonObject:
        return self._text_event("delta", delta=text)

    def closing(self, text: str, status: str = "completed") -> list[JsonObject]:
        done = item_event("done", self.position, self.whole(text, status))
        return [
            self._text_event("done", **{"refusal" if self.is_refusal else "text": text}),
            self._part_event("done", text),
            done,
        ]

    def _part(self, text: str) -> JsonObject:
        if self.is_reasoning:
            return {"type": "summary_text", "text": text}
        if self.is_refusal:
            return {"type": "refusal", "refusal": text}
        return {"type": "output_text", "text": text, "annotations": []}

    def _part_event(self, stage: str, text: str) -> JsonObject:
        kind = "reasoning_summary_part" if self.is_reasoning else "content_part"
        return self._event(f"{kind}.{stage}", part=self._part(text))

    def _text_event(self, stage: str, **members: object) -> JsonObject:
        if self.is_reasoning:
            return self._event(f"reasoning_summary_text.{stage}", **members)
        if self.is_refusal:
            return self._event(f"refusal.{stage}", **members)
        return self._event(f"output_text.{stage}", **members, logprobs=[])

    def _event(self, kind: str, **members: object) -> JsonObject:
        part_key = "summary_index" if self.is_reasoning else "content_index"
        return {
            "type": f"response.{kind}",
            "item_id": self.id,
            "output_index": self.position,
            part_key: 0,
        } | members

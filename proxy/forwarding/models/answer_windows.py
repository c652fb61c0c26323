"""Collects the texts of an answer for its guardrails, and holds a stream's events until they pass."""

import time
from collections import deque
from typing import Any

from adapters import json_text
from adapters.errors import TooLarge
from adapters.formats.base import WireFormat
from adapters.formats.contract import MAX_NAME_LENGTH, ProposedToolCall, View
from adapters.framing import sse
from proxy.core.answer_checks import AnswerCheck, AnswerPart
from proxy.core.flow import Flow
from proxy.forwarding.models.preview import TextCollector, collect_the_rest, show
from proxy.tools import output_tools

LONGEST_GATHERING = 2.0
"""The seconds after which a window is checked although it is not full."""


class AnswerCollector(TextCollector):
    """A `ResponseFilter` that gathers every text of an answer once, and passes it to the answer's check."""

    def __init__(self, flow: Flow, check: AnswerCheck) -> None:
        super().__init__()
        self._catalog, self._agent = flow.plan.catalog, flow.plan.identities.agents[flow.caller.agent]
        self.check = check
        self.parts: list[AnswerPart] = []
        self.unread_data: list[Any] = []
        self._seen: set[bytes] = set()

    async def preview(self, flow: Flow) -> None:
        for part in self.parts:
            part.finish()
        await self.check_so_far()

    async def check_so_far(self) -> None:
        data, self.unread_data = self.unread_data, []
        await self.check.check(self.parts, data)

    def text_filter(self, path: tuple[str, ...] = ()) -> AnswerPart:
        self.parts.append(AnswerPart())
        return self.parts[-1]

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        # A format calls a text a repeat by its place alone, so it may hold what no delta did.
        if text and not (is_repeat and any(text in str(each.text) for each in self.parts)):
            part = self.text_filter()
            part.feed(text)
            part.finish()
        return text

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any:
        self._add_data({path[-1]: value} if path else value)
        return value

    async def check_tool_call(self, call: ProposedToolCall) -> str | None:
        tool = output_tools.as_used_by(self._agent, self._catalog.named(call.name[:MAX_NAME_LENGTH]))
        if output_tools.is_output(tool):  # Its arguments are the model's reply to the user.
            self._add_data(call.arguments)
        return None

    def _add_data(self, value: Any) -> None:
        """Adds a member unless it has come before, since a stream may repeat one in every event."""
        if (dumped := json_text.dump(value)) not in self._seen:
            self._seen.add(dumped)
            self.unread_data.append(value)


class WindowedStream:
    """A stream whose events are released in order, each once the text up to its end has been checked."""

    def __init__(self, flow: Flow, wire: WireFormat, collector: AnswerCollector, window: int) -> None:
        self._flow, self._collector, self._window = flow, collector, window
        self.editor = wire.stream_editor(collector, View())
        self._held: deque[tuple[sse.Event, list[tuple[AnswerPart, int]]]] = deque()
        """Each event, with the length to which it brought each part that it added to."""
        self._lengths: dict[AnswerPart, int] = {}
        self._held_bytes = self._gathered = 0
        self._gathering_since = 0.0
        self._free = 0
        """The number of held events that came before any member which is still unread."""

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    async def take(self, event: sse.Event) -> None:
        self._held_bytes += len(event.raw)
        if max(self._held_bytes, self.editor.output_bytes) > self._flow.plan.bounds.body:
            raise TooLarge("it is over bounds.body, and a guardrail must read all of it")
        await show(self.editor, event)
        lengths = self._lengths
        grown = [
            (each, len(each.text)) for each in self._collector.parts if len(each.text) != lengths.get(each)
        ]
        self._gathered += sum(length - lengths.get(part, 0) for part, length in grown)
        lengths.update(grown)
        if not self._held:
            self._gathering_since = time.monotonic()
        self._held.append((event, grown))
        if not self._collector.unread_data:
            self._free = len(self._held)

    async def release_checked(self) -> list[sse.Event]:
        """Checks the window if it is due, and returns the events that the caller may now have."""
        if self.editor.closed or self.editor.failed:
            return await self.release()
        released, now = self._checked_events(), time.monotonic()
        if self._held and (
            self._gathered >= self._window or now >= self._gathering_since + LONGEST_GATHERING
        ):
            await self._collector.check_so_far()
            self._gathered, self._gathering_since, self._free = 0, time.monotonic(), len(self._held)
            released += self._checked_events()
        return released

    async def release(self) -> list[sse.Event]:
        """Checks the rest of an answer that has ended, and returns all of its events that are left."""
        await collect_the_rest(self.editor)
        await self._collector.preview(self._flow)
        self._free = len(self._held)
        return self._checked_events()

    def _checked_events(self) -> list[sse.Event]:
        released = []
        while self._free and all(length <= part.checked for part, length in self._held[0][1]):
            event, _ = self._held.popleft()
            self._free, self._held_bytes = self._free - 1, self._held_bytes - len(event.raw)
            released.append(event)
        return released

"""Collects the texts of a response for a detector that must read all of them before any is shown."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from adapters import json_text
from adapters.errors import TooLarge
from adapters.formats.base import WireFormat
from adapters.formats.contract import ProposedToolCall, Stretch, View
from adapters.framing import sse
from adapters.framing.packed_events import PackedEvents
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import Scanner
from proxy.threads.offload import run_in_thread

_PACKED_TOGETHER = 64


class TextCollector:
    """A `ResponseFilter` that changes nothing, and only gathers the texts that it is shown."""

    wants_json = False

    def __init__(self) -> None:
        self._texts: list[list[str]] = []
        self._data: list[Any] = []

    async def preview(self, flow: Flow) -> None:
        scan = ScanResult(Scanner(()), keeps_texts=True)
        texts = ["".join(pieces) for pieces in self._texts] + self._data
        await run_in_thread(len(json_text.dump(texts)), lambda: scan.read(texts))
        await flow.plan.redactor.preview(flow, scan.texts or ())

    def text_filter(self, path: tuple[str, ...] = ()) -> "_Pieces":
        self._texts.append([])
        return _Pieces(self._texts[-1])

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        self._texts.append([text])
        return text

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any:
        self._data.append(value)
        return value

    def for_errors(self) -> "TextCollector":
        return self

    def remember_input(self, call_id: str, original: JsonObject) -> None:
        pass

    async def encrypted(self, originals: JsonObject) -> str:
        raise AssertionError("nothing was masked, so nothing is sealed")

    def restored(self, echo: Any) -> Any:
        return echo

    async def check_tool_call(self, call: ProposedToolCall) -> str | None:
        self._data.append(call.arguments)  # It may be an output tool's.
        return None

    async def usable(self, models: list[str]) -> list[bool]:
        return [True] * len(models)

    def keep(self, stored_id: str, pending_items: list[JsonObject] | None = None) -> None:
        pass

    def signed(self, signature: str) -> None:
        pass


class BufferedStream:
    """A stream that is buffered to its end, because the analyzer cannot recognize a part of a name."""

    def __init__(self, flow: Flow, wire: WireFormat) -> None:
        self._flow = flow
        self._collector = TextCollector()
        self._packed: list[PackedEvents] = []
        self._latest: list[bytes] = []
        self._room = flow.plan.bounds.body
        self.editor = wire.stream_editor(self._collector, View())

    async def take(self, event: sse.Event) -> None:
        self._room -= len(event.raw)
        if self._room < 0:
            raise TooLarge("it is over bounds.body, and must be held whole for the analyzer")
        self._latest.append(event.raw)
        if len(self._latest) == _PACKED_TOGETHER:
            self._packed.append(PackedEvents(self._latest))
            self._latest = []
        await self.editor.take(event)
        while self.editor.holdback.release() or self.editor.holdback.has_more:
            pass

    async def release(self) -> Iterator[sse.Event]:
        await self._collector.preview(self._flow)
        return map(sse.read_event, chain(*self._packed, self._latest))


class _Pieces:
    def __init__(self, pieces: list[str]) -> None:
        self._pieces = pieces

    def feed(self, text: str) -> list[Stretch]:
        self._pieces.append(text)
        return [(len(text), text)]

    def finish(self) -> list[Stretch]:
        return []

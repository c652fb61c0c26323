"""Checks the lines of a batch, and rewrites each as the same request would be rewritten online."""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats import prompt_parts
from adapters.formats.batches import ANY_MODEL, BatchApi, RequestLine
from adapters.formats.media.base import MediaFormat, MediaSummary
from adapters.json_text import JsonObject
from proxy.core.attempt import ModelAttempt
from proxy.core.batches import Line, Model, Size
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.core.upstream import Upstream
from proxy.detection.editor import new_counts
from proxy.errors import ProxyError
from proxy.forwarding.batches.lines import LinePass, at_line, in_order
from proxy.forwarding.batches.notes import NoteWriter
from proxy.forwarding.batches.outlines import Outline
from proxy.forwarding.batches.spooled import in_pieces
from proxy.forwarding.mcp.recognition import recognize_offers
from proxy.forwarding.models.rewrite import rewrite
from proxy.threads.offload import REWRITING_SPEEDUP, run_in_thread

MAX_LINES = 2_000_000
_MOST_HIDDEN = 256
"""The number of hidden tools after which an upload's response names no more."""
_HELD_LINES, _HELD_BYTES = 64, 128 * 1024
_SEARCHED_FOR_FILES_FROM = 4096
_AROUND = "sidegate_line"
"""The member under which the content of a line that is not in its request passes the guards with it."""


class CheckedLines(NamedTuple):
    """What is stored with a file whose lines were checked."""

    notes: str
    groups: int
    lines: int
    endpoint: str
    checked_at: float
    readers: Sequence[str]
    """The kinds of value that were looked for, and the classifiers that were configured."""


def readers_of(flow: Flow) -> list[str]:
    plan = flow.plan
    gates = (*plan.redactor.gates, *(plan.guardrails.gates if plan.guardrails else ()))
    return sorted({*plan.redactor.kinds, *(f"classifier {each.name}" for each in gates)})


class _Check(LinePass):
    """The first pass of a line, which has its text."""

    outline: Outline
    model: Model
    size: Size
    values: Any

    def __init__(
        self, upstream: Upstream, api: BatchApi, text: bytes, line: JsonObject, found: RequestLine
    ) -> None:
        super().__init__(upstream, api, found.endpoint, found.model)
        self.text, self.found = text, found
        self._api, self._line = api, line
        self._around: JsonObject = {}

    async def read(self, flow: Flow) -> ModelRequest:
        api, line, document = self._api, self._line, self._line[self.found.body_key]
        summary = self.format.read_request(document, self.params)
        if summary.stream or self.format.runs_in_background(document):
            raise Malformed("a request in a batch can neither ask for a stream nor run in the background")
        if _AROUND in document:
            raise Malformed(f"the key {_AROUND!r} is reserved")
        self._around = {key: each for key, each in line.items() if key not in api.line_members}
        scanners = map(flow.plan.redactor.scanner_of, flow.caller.agents)
        if api.id_key in line and any(each.may_hold(self.found.id) for each in scanners):
            self._around[api.id_key] = line[api.id_key]
        if self._around:
            document[_AROUND] = self._around
        # The whole line stands for the request's bytes, which are only searched and measured.
        return self.request_of(flow, self.text, document, summary)

    async def resolve(self, flow: Flow, request: ModelRequest) -> ModelRequest:
        if request.summary.tools and flow.plan.catalog.has_servers:
            await recognize_offers(flow, request.summary.tools)
        # A line without a model is authorized for one when its batch is created.
        return (
            self.unnamed(flow, request) if self.found.model == ANY_MODEL else await self.routed(flow, request)
        )

    async def execute(self, flow: Flow, attempt: ModelAttempt) -> None:
        request = attempt.request
        self.model = Model(attempt.candidate.name, attempt.candidate.id)
        self.outline = Outline.of(flow, attempt)  # It comes first, since hiding a tool edits the document.
        if self.model.name == ANY_MODEL:
            request.summary.models.insert(0, ANY_MODEL)
            self.outline = self.outline._replace(models=tuple(request.summary.models))
        await rewrite(flow, attempt)
        self.size = _size_of(attempt)
        self.values = flow.plan.redactor.kept_values(flow, with_found=bool(request.summary.tools))
        if attempt.is_edited or attempt.is_fitted:
            self.text = await run_in_thread(
                len(self.text) // REWRITING_SPEEDUP, partial(self._edited, attempt)
            )

    def _edited(self, attempt: ModelAttempt) -> bytes:
        document = json_text.parse_object(attempt.body) if attempt.is_fitted else attempt.document
        attempt.body, line = b"", self._line
        edited = line | document.pop(_AROUND, {}) | {self.found.body_key: document}
        if self._api.id_of_result(edited) != self.found.id:
            message = (
                "Its id holds a value that may not go to the upstream. Give it an id that means nothing."
            )
            raise ProxyError.denied("action", "SENSITIVE_CONTENT", message)
        return json_text.dump(edited) + b"\n"


def _size_of(attempt: ModelAttempt) -> Size:
    wire, source = attempt.request.format, attempt.request.source
    if isinstance(wire, MediaFormat) and isinstance(summary := attempt.request.summary, MediaSummary):
        usage = wire.expected_usage(attempt.document, summary, 0).usage
        size = Size(1, stated_output=usage.output, expected_input=usage.input, image_kind=usage.image_kind)
        size.images = usage.units.images if usage.units else 0
        return size
    files = prompt_parts.files_in(attempt.document) if len(source) >= _SEARCHED_FOR_FILES_FROM else ()
    stated, choices = wire.output(attempt.document) if wire.purpose == "generate" else (0, 0)
    text, for_1h = max(0, len(source) - sum(files)), wire.may_cache_for_an_hour(source)
    return Size(1, text, len(files), stated * choices, 0 if stated else choices, text, stated, for_1h)


class InputChecker:
    """Checks the lines of one batch in their order, and writes what is to be sent of each."""

    def __init__(
        self,
        flow: Flow,
        upstream: Upstream,
        api: BatchApi,
        write: Callable[[bytes], Awaitable[None]],
        model: str = "",
        separator: bytes = b"",
    ) -> None:
        """Takes the `model` of the whole batch, if it has one, and the `separator` between two lines."""
        self._flow, self._upstream, self._api, self._write = flow, upstream, api, write
        self._model, self._separator = model, separator
        self._notes = NoteWriter(flow.plan, flow.caller.agent)
        self._held: list[tuple[int, bytes]] = []
        self._held_bytes = self._lines = 0
        self._first: tuple[str, object] | None = None
        """The endpoint and the format of the first line, which every other must have too."""
        self.redactions = new_counts()
        """The values that were found in the lines that have no audit record of their own."""
        self._hidden: dict[str, Evaluation] = {}

    async def add(self, number: int, text: bytes) -> None:
        self._held.append((number, text))
        self._held_bytes += len(text)
        if len(self._held) >= _HELD_LINES or self._held_bytes >= _HELD_BYTES:
            await self._check_held()

    async def refusal(self, number: int, error: Unreadable) -> ProxyError:
        """Returns the refusal of a line that could not be framed, or raises that of an earlier line."""
        await self._check_held()
        return at_line(ProxyError.of_request(error), number)

    async def finish(self) -> CheckedLines:
        await self._check_held()
        if self._first is None:
            raise Malformed("the batch has no requests")
        await self._notes.finish()
        self._flow.facts.batch = {"lines": self._lines}
        self._flow.decisions.hidden = self._hidden
        notes, readers = self._notes, readers_of(self._flow)
        return CheckedLines(notes.name, notes.groups, self._lines, self._first[0], time.time(), readers)

    async def _check_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        checks = await in_order(self._flow, [partial(self._check, *each) for each in held])
        for (number, _), check in zip(held, checks, strict=True):
            self._first = self._first or (check.found.endpoint, check.format)
            if check.format is not self._first[1]:
                mixed = Malformed(f"all requests of a batch must be for one endpoint, here {self._first[0]}")
                raise at_line(ProxyError.of_request(mixed), number)
            if self._lines >= MAX_LINES:
                raise TooLarge(f"the batch has more than {MAX_LINES} requests")
            line_id = check.found.id or self._lines
            try:
                await self._notes.add(number, line_id, check.outline, check.model, check.size, check.values)
            except Malformed as error:
                raise at_line(ProxyError.of_request(error), number) from None
            self._lines += 1
            await self._write_line(check.text)

    async def _write_line(self, text: bytes) -> None:
        if self._separator and self._lines > 1:
            await self._write(self._separator)
        for piece in in_pieces(text):
            await self._write(piece)

    async def _check(self, number: int, text: bytes) -> _Check:
        try:
            line = await run_in_thread(len(text) // REWRITING_SPEEDUP, partial(json_text.parse_object, text))
            found = self._api.read_line(line)
            check = _Check(
                self._upstream, self._api, text, line, found._replace(model=self._model or found.model)
            )
        except Unreadable as error:
            raise at_line(ProxyError.of_request(_within_a_line(error, text)), number) from None
        except ProxyError as error:
            raise at_line(error, number) from None
        flow = await check.run(passing := Line(self._flow))
        if flow.error:
            self._flow.facts.batch = {"refused_line": number, "refused_request_id": flow.id}
            raise at_line(flow.error, number)
        if flow.attempt and flow.attempt.redactions and not passing.is_recorded:
            for key, count in flow.attempt.redactions.items():
                self.redactions[key] += count
        if flow.decisions.hidden and len(self._hidden) < _MOST_HIDDEN:
            self._hidden.update(flow.decisions.hidden)
        return check


def _within_a_line(error: Unreadable, text: bytes) -> Unreadable:
    """Returns the parser's error without its own count of lines, which would contradict the line's number."""
    if b"\n" in text.rstrip():
        return error
    return type(error)(str(error).replace("line 1, ", "").replace("line 2, column 1", "the end of the line"))

"""Finds out what a prompt, a call's arguments or a result holds, and adds that to the request's facts."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from adapters import json_text
from adapters.formats import places
from proxy.config.sections.classifier import ANALYZER, unchecked_flag
from proxy.core.feature import ResultBody
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.core.taint import FlagSource, Taint
from proxy.detection.pacing import pace
from proxy.detection.scan_result import ScanResult
from proxy.detection.values import label_of
from proxy.features.redaction.detectors import Detectors
from proxy.features.redaction.tool_results import contents_of_message
from proxy.reporting import flag_sources
from proxy.reporting.scrubbing import scrub_ahead
from proxy.threads.offload import run_in_thread
from proxy.upstream.classifier_gate import NoVerdict

UNANALYZED = unchecked_flag(ANALYZER)
_PREFILTER_IS_FASTER_BY = 128
"""The number of bytes that the prefilter reads in the time that the slowest scan needs for one."""
_SHORTEST_KNOWN = 7
"""The length from which a known value is sought in arguments. A shorter one may be part of another word."""
_SCREENED = ("user", "result")


async def scan_prompt(flow: Flow, detectors: Detectors, request: ModelRequest) -> None:
    source = request.source
    if not await run_in_thread(
        len(source) // _PREFILTER_IS_FASTER_BY, partial(detectors.may_find_anything_in, source)
    ):
        return
    sources: dict[str, FlagSource] = {}

    def read(scan: ScanResult) -> None:
        for each in places.contents(request.document, request.format.shape):
            scan.read(each.value, label_of(each.key), screens=each.author in _SCREENED)
            for flag, rule in scan.flags.items():
                if flag not in sources and flag in detectors.flags:  # A flag keeps its first source.
                    sources[flag] = flag_sources.in_prompt(flow, request, each, flag, rule)

    scan = await _scanned(flow, detectors, len(source), read)
    flow.facts.findings, flow.facts.values = sorted(scan.counts), scan.values
    flow.facts.taint |= _taint_of(scan, sources)


async def scan_arguments(flow: Flow, detectors: Detectors, request: Request) -> None:
    """Scans what a tool call, or any message for a proxied MCP server, would send."""
    call = request if isinstance(request, ToolRequest) else None
    if call and not call.runs_the_tool:
        return
    sent: list[Any] = [call.arguments] if call else []
    if flow.route.mcp and flow.route.upstream:
        sent += (each.value for each in flow.route.mcp.message.contents(with_arguments=call is None))
    if sent:
        flow.facts.findings = await kinds_in(flow, detectors, sent, dumped := json_text.dump_plain(sent))
        if call and call.tool.settings.audit != "minimal":
            await scrub_ahead(flow, call.arguments, len(dumped))


async def kinds_in(flow: Flow, detectors: Detectors, sent: Any, dumped: bytes | None = None) -> list[str]:
    """Returns the kinds of value in data for a tool. `dumped` is that data as JSON, if it is at hand."""
    as_json, kinds = dumped or json_text.dump_plain(sent), set()

    def read(scan: ScanResult) -> None:
        for value, kind in flow.facts.known_values.items():
            pace.checkpoint()
            if len(value) >= _SHORTEST_KNOWN and json_text.dump_plain(value)[1:-1] in as_json:
                kinds.add(kind)
        if detectors.analyzer or detectors.scanner.json_may_hold(as_json):
            scan.read(sent)

    found = (await _scanned(flow, detectors, len(as_json), read)).counts
    return sorted(kinds.union(found))


async def scan_result(flow: Flow, detectors: Detectors, name: str, body: ResultBody) -> None:
    """Adds what the result of the action of this name holds to the request's `result_taint`."""
    scanned = contents_of_message(body.content) if body.is_mcp else body.content
    scan = await _scanned(flow, detectors, body.size, lambda scan: scan.read(scanned, screens=True))
    sources = {
        flag: flag_sources.in_result(flow, name, flag, rule)
        for flag, rule in scan.flags.items()
        if flag in detectors.flags
    }
    flow.facts.result_taint |= _taint_of(scan, sources)


async def learn_names(flow: Flow, detectors: Detectors, texts: Iterable[str]) -> dict[str, str]:
    """Asks the analyzer for the names in the texts, and returns them. From here on the editors find them."""
    analyzer = detectors.analyzer
    assert analyzer is not None
    try:
        with flow.attempt.paused() if flow.attempt else nullcontext():
            found = await analyzer.values_in(texts, flow.caller.digest)
    except NoVerdict as failure:
        if analyzer.gate.fails_closed:
            raise analyzer.gate.refusal(failure) from None
        flow.facts.alerts = list(dict.fromkeys([*flow.facts.alerts, UNANALYZED]))
        return {}
    names = {value: kind for value, kind in found.items() if value not in detectors.scanner.allowed}
    flow.facts.names = names | dict(flow.facts.names)
    return names


async def _scanned(
    flow: Flow, detectors: Detectors, size: int, read: Callable[[ScanResult], None]
) -> ScanResult:
    scan = ScanResult(detectors.scanner, keeps_texts=detectors.analyzer is not None)
    await run_in_thread(size, partial(read, scan))
    if scan.texts:
        scan.counts.update((await learn_names(flow, detectors, scan.texts)).values())
    return scan


def _taint_of(scan: ScanResult, sources: dict[str, FlagSource]) -> Taint:
    return Taint(frozenset(sources), frozenset(scan.counts), tuple(sources.values()))

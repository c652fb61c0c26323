"""Finds out what a prompt, a call's arguments or a result holds."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from adapters import json_text
from adapters.formats import places
from adapters.json_text import JsonObject
from proxy.call import Call, FlagSource, ModelExchange, Taint, ToolUse
from proxy.detection.pacing import pace
from proxy.detection.scan_result import ScanResult
from proxy.detection.values import label_of
from proxy.stages.data import flag_sources
from proxy.stages.data.record_scrubbing import scrub_ahead
from proxy.threads.offload import run_in_thread

_GLANCE_IS_FASTER_BY = 128
"""The prefilter reads this many bytes in the time that the slowest scan needs for one."""
_SHORTEST_KNOWN = 7
"""A shorter value may be part of another word by chance."""
_SCREENED = ("user", "result")


async def screen_prompt(call: Call) -> None:
    model = call.model
    if model is None or not model.format.has_body:
        return
    source = model.source
    glance = partial(call.protection.may_find_anything_in, source)
    if await run_in_thread(len(source) // _GLANCE_IS_FASTER_BY, glance):
        sources: dict[str, FlagSource] = {}
        survey = await _surveyed(call, len(source), lambda survey: _read_prompt(call, model, survey, sources))
        model.findings, model.values = sorted(survey.counts), survey.values
        call.taint = _taint_of(survey, sources)


def _read_prompt(
    call: Call, model: ModelExchange, survey: ScanResult, sources: dict[str, FlagSource]
) -> None:
    """Adds to `sources` the first part of the prompt that raises each flag."""
    for each in places.contents(model.body, model.format.shape):
        survey.read(each.value, label_of(each.key), screens=each.author in _SCREENED)
        for flag, rule in survey.flags.items():
            if flag not in sources and flag in call.protection.flags:
                sources[flag] = flag_sources.in_prompt(call, model, each, flag, rule)


async def kinds_in(call: Call, sent: Any) -> list[str]:
    """For what goes to a tool."""
    return await _kinds_in(call, sent, json_text.dump_plain(sent))


async def _kinds_in(call: Call, sent: Any, dumped: bytes) -> list[str]:
    protection = call.protection
    kinds: set[str] = set()

    def read(survey: ScanResult) -> None:
        for value, kind in call.known_values.items():
            pace.checkpoint()
            if len(value) >= _SHORTEST_KNOWN and json_text.dump_plain(value)[1:-1] in dumped:
                kinds.add(kind)
        if protection.analyzer or protection.scanner.json_may_hold(dumped):
            survey.read(sent)

    found = (await _surveyed(call, len(dumped), read)).counts
    return sorted(kinds.union(found))


async def screen_arguments(call: Call, use: ToolUse | None) -> None:
    sent: list[JsonObject | Any] = [use.arguments] if use else []
    if call.mcp and call.is_proxied_mcp:
        sent += (each.value for each in call.mcp.message.contents(with_arguments=use is None))
    if sent:
        call.action.findings = await _kinds_in(call, sent, dumped := json_text.dump_plain(sent))
        if use and use.tool.settings.audit != "minimal":
            await scrub_ahead(call, use.arguments, len(dumped))
    if use:
        use.findings = call.action.findings


async def taint_of_result(call: Call, result: Any, size: int) -> Taint:
    survey = await _surveyed(call, size, lambda survey: survey.read(result, screens=True))
    raised = {flag: rule for flag, rule in survey.flags.items() if flag in call.protection.flags}
    return _taint_of(
        survey, {flag: flag_sources.in_result(call, flag, rule) for flag, rule in raised.items()}
    )


async def learn_names(call: Call, texts: Iterable[str]) -> dict[str, str]:
    """From here on the call's editors find them."""
    protection = call.protection
    assert protection.analyzer is not None
    with call.model_not_to_blame():
        found = await protection.analyzer.values_in(texts)
    names = {value: kind for value, kind in found.items() if value not in protection.scanner.allowed}
    call.names = names | dict(call.names)
    return names


async def _surveyed(call: Call, size: int, read: Callable[[ScanResult], None]) -> ScanResult:
    protection = call.protection
    survey = ScanResult(protection.scanner, keeps_texts=protection.analyzer is not None)
    await run_in_thread(size, lambda: read(survey))
    if survey.texts:
        survey.counts.update((await learn_names(call, survey.texts)).values())
    return survey


def _taint_of(survey: ScanResult, sources: dict[str, FlagSource]) -> Taint:
    return Taint(frozenset(sources), frozenset(survey.counts), tuple(sources.values()))

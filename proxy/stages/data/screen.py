"""Finds out what a prompt, a call's arguments or a result holds."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from adapters import json_text
from adapters.formats import places
from adapters.json_text import JsonObject
from proxy.call import Call, FlagSource, ModelExchange, Taint, ToolUse
from proxy.redaction.survey import Survey
from proxy.redaction.values import label_of
from proxy.stages.data import flag_sources
from proxy.stages.data.editors import beside_the_loop

_GLANCED_AT_IN_A_THREAD_FROM = 1024**2
_SHORTEST_KNOWN = 7
"""A shorter value may be part of another word by chance."""
_SCREENED = ("user", "result")


async def screen_prompt(call: Call) -> None:
    model = call.model
    if model is None or not model.format.has_body:
        return
    glance, source = call.protection.may_find_anything_in, model.source
    if (
        glance(source)
        if len(source) < _GLANCED_AT_IN_A_THREAD_FROM
        else await asyncio.to_thread(glance, source)
    ):
        sources: dict[str, FlagSource] = {}
        survey = await _surveyed(call, len(source), lambda survey: _read_prompt(call, model, survey, sources))
        model.findings, model.values = sorted(survey.counts), survey.values
        call.taint = _taint_of(survey, sources)


def _read_prompt(call: Call, model: ModelExchange, survey: Survey, sources: dict[str, FlagSource]) -> None:
    """Adds to `sources` the first part of the prompt that raises each flag."""
    for each in places.contents(model.body, model.format.shape):
        survey.read(each.value, label_of(each.key), screens=each.author in _SCREENED)
        for flag, rule in survey.flags.items():
            if flag not in sources and flag in call.protection.flags:
                sources[flag] = flag_sources.in_prompt(call, model, each, flag, rule)


async def kinds_in(call: Call, sent: Any) -> list[str]:
    """For what goes to a tool."""
    dumped, protection = json_text.dump_plain(sent), call.protection
    known = (each for each in call.known_values.items() if len(each[0]) >= _SHORTEST_KNOWN)
    kinds = {kind for value, kind in known if json_text.dump_plain(value)[1:-1] in dumped}
    if protection.analyzer or protection.scanner.json_may_hold(dumped):
        kinds.update((await _surveyed(call, len(dumped), lambda survey: survey.read(sent))).counts)
    return sorted(kinds)


async def screen_arguments(call: Call, use: ToolUse | None) -> None:
    sent: list[JsonObject | Any] = [use.arguments] if use else []
    if call.mcp and call.is_proxied_mcp:
        sent += (each.value for each in call.mcp.message.contents(with_arguments=use is None))
    if sent:
        call.action.findings = await kinds_in(call, sent)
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


async def _surveyed(call: Call, size: int, read: Callable[[Survey], None]) -> Survey:
    protection = call.protection
    survey = Survey(protection.scanner, keeps_texts=protection.analyzer is not None)
    try:
        await beside_the_loop(size, lambda: read(survey))
    finally:
        survey.is_abandoned = True  # A thread does not notice that its caller has left.
    if survey.texts:
        survey.counts.update((await learn_names(call, survey.texts)).values())
    return survey


def _taint_of(survey: Survey, sources: dict[str, FlagSource]) -> Taint:
    return Taint(frozenset(sources), frozenset(survey.counts), tuple(sources.values()))

"""Scans each request for policy, and then edits what goes out and what comes back."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, Self

from adapters.json_text import JsonObject
from proxy.core.attempt import Attempt, ModelAttempt, ToolAttempt
from proxy.core.caller import Caller
from proxy.core.context import BuildContext
from proxy.core.feature import Buffering, Feature, ResultBody, ResultContent, StoredIds
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.ports import Redactor, ResultMasker, TextMasker, ToolCallProposal
from proxy.core.record import Record
from proxy.core.request import ModelRequest, Request, ResourceRequest, ToolRequest
from proxy.detection.editor import ActionsByKind, Editor
from proxy.detection.fields import FieldRule
from proxy.detection.scanner import Scanner
from proxy.detection.values import edit_value
from proxy.features.redaction import outside, stored_values
from proxy.features.redaction.detectors import Detectors, detectors_of, joined, known_kinds
from proxy.features.redaction.editors import Editors, RedactionState, filled_vault, masks_results, vault_of
from proxy.features.redaction.prompts import has_work_on_prompt, protect_prompt, protected_fields
from proxy.features.redaction.responses import ResponseMasker
from proxy.features.redaction.scanning import (
    UNANALYZED,
    kinds_in,
    learn_names,
    scan_arguments,
    scan_prompt,
    scan_result,
)
from proxy.features.redaction.tool_arguments import (
    arguments_for_product,
    protect_arguments,
    recall_placeholders,
    with_original_types,
)
from proxy.features.redaction.tool_results import ToolResultMasker
from proxy.storage.hash_store import HashStore
from proxy.threads.offload import run_in_thread
from proxy.tools.catalog import Tool
from proxy.upstream.classifier_gate import ClassifierGate

_RECENT_CHAINS = 256


class RedactionFeature(Feature, Redactor):
    """Scans requests and results, applies policy's redaction actions, and implements `Redactor`."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext, previous: Self | None) -> None:
        config, metrics = context.config, context.host.metrics
        self._store = context.storage.get(HashStore)
        self.detectors: dict[str, Detectors] = detectors_of(
            config, context.host, self._store, list(previous.detectors.values()) if previous else ()
        )
        self._joined = lru_cache(_RECENT_CHAINS)(partial(joined, config, self._store))
        self.kinds = known_kinds(config)
        self._masked = metrics.counter("redactions", "Values masked in answers.", "agent", "kind")
        self._values = metrics.counter(
            "sensitive_values", "By what was done.", "agent", "direction", "kind", "action"
        )

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context, previous)

    def _detectors_for(self, caller: Caller) -> Detectors:
        """Returns the detectors of the caller's agent, joined with those of each of its delegators."""
        if (key := caller.context.issued_key) and key.delegator:
            return self._joined(*dict.fromkeys(map(self._of_agent, reversed(key.chain))))
        return self.detectors.get(caller.agent) or self.detectors[""]

    def _of_agent(self, agent: str) -> Detectors:
        """Returns the agent's own detectors, or else those of the top-level sections."""
        return self.detectors.get(agent) or self.detectors[""]

    def _editors(self, flow: Flow, attempt: Attempt) -> Editors:
        return Editors(flow, attempt, self._detectors_for(flow.caller))

    # Hooks

    async def on_request(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest) and request.format.has_body:
            await scan_prompt(flow, self._detectors_for(flow.caller), request)

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if not isinstance(request, ModelRequest):
            detectors = self._detectors_for(flow.caller)
            if type(request) is ResourceRequest:
                from proxy.features.redaction import files

                await files.scan(flow, detectors, request)
                await stored_values.recall(flow, detectors, self._store, list(flow.facts.resources))
            else:
                await scan_arguments(flow, detectors, request)
        elif request.summary.stored or flow.facts.resources:
            named = [*flow.facts.resources, *request.summary.stored]
            await stored_values.recall(flow, self._detectors_for(flow.caller), self._store, named)

    async def on_upstream_request(self, flow: Flow, attempt: Attempt) -> None:
        if not isinstance(attempt, ModelAttempt):
            if type(request := attempt.permit.request) is ResourceRequest:
                from proxy.features.redaction import files

                await files.protect(self._editors(flow, attempt), request)
            else:
                await protect_arguments(self._editors(flow, attempt))
        elif attempt.request.format.has_body and has_work_on_prompt(
            self._detectors_for(flow.caller), attempt
        ):
            await protect_prompt(self._editors(flow, attempt), attempt)

    async def on_stored_ids(self, flow: Flow, attempt: ModelAttempt, stored: StoredIds) -> None:
        if attempt.request.format.has_body:
            await stored_values.keep(flow, self._store, stored.conversations)

    async def on_resource_written(self, flow: Flow, resource_id: str) -> None:
        await stored_values.keep(flow, self._store, [resource_id])

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        if (
            self.masks_results(flow, permit)
            or "replace" in permit.redaction_actions.get("tool_arguments", {}).values()
        ):
            return Buffering.ALWAYS
        return (
            Buffering.IF_SHORT
            if flow.caller.context.session and self._detectors_for(flow.caller).flags
            else Buffering.NONE
        )

    async def on_result(self, flow: Flow, attempt: Attempt, result: ResultContent) -> None:
        detectors = self._detectors_for(flow.caller)
        # Without a session, a result is screened when it reaches a model.
        is_wanted = flow.caller.context.session or detectors.needs_analyzer(
            attempt.permit.redaction_actions, "tool_results"
        )
        if is_wanted and (body := result()):
            await scan_result(flow, detectors, attempt.evaluation.action.name, body)

    def on_record(self, flow: Flow, record: Record) -> None:
        attempt, agent = flow.attempt, flow.caller.agent
        counts, masked = (
            (attempt.redactions, attempt.masked) if attempt and attempt.redactions else (None, {})
        )
        if isinstance(flow.request, ModelRequest) or (masked and flow.tool):
            record.trusted["masked"] = masked
        if UNANALYZED in flow.facts.alerts:
            record.trusted["alerts"] = flow.facts.alerts
        for kind, number in masked.items():
            self._masked[agent, kind] += number
        for (direction, kind, action), number in counts.items() if counts else ():
            self._values[agent, direction, kind, action] += number
            record.trusted.setdefault("values", []).append(
                {"direction": direction, "kind": kind, "action": action, "count": number}
            )
        fields = sorted(state.withheld_fields) if (state := flow.state.get(RedactionState)) else ()
        if flow.caller.is_observed:
            if would := [
                *({"would": each.action, "field": each.path} for each in fields),
                *_waived_values(flow),
            ]:
                record.untrusted.setdefault("observed", []).extend(would)
        elif fields:
            record.untrusted["fields"] = [each._asdict() for each in fields]

    # The `Redactor` interface

    def scanner_of(self, agent: str) -> Scanner:
        return self._of_agent(agent).scanner

    def guards_prompts(self, agent: str) -> bool:
        return any(each != "record" for each in self._of_agent(agent).actions.get("to_upstream", {}).values())

    async def kinds_in(self, flow: Flow, data: Any) -> list[str]:
        return await kinds_in(flow, self._detectors_for(flow.caller), data)

    def text_masker(self, flow: Flow, attempt: Attempt) -> TextMasker:
        return ResponseMasker(flow, attempt, self._detectors_for(flow.caller).scanner)

    def needs_preview(self, flow: Flow, attempt: Attempt) -> bool:
        return self._detectors_for(flow.caller).needs_analyzer(attempt.permit.redaction_actions, "to_caller")

    async def preview(self, flow: Flow, texts: Iterable[str]) -> None:
        await learn_names(flow, self._detectors_for(flow.caller), texts)

    def knows_every_name(self, flow: Flow, attempt: Attempt) -> bool:
        if not self._detectors_for(flow.caller).analyzer:
            return True
        return self.needs_preview(flow, attempt) and UNANALYZED not in flow.facts.alerts

    def restored(self, flow: Flow, value: Any) -> Any:
        if not (vault := filled_vault(flow)):
            return value
        return edit_value(
            value,
            Editor(self._detectors_for(flow.caller).scanner, {}, restored=vault),
            with_numbers=False,
        )

    def kept_values(self, flow: Flow, *, with_found: bool) -> Any:
        vault, facts = filled_vault(flow), flow.facts
        found = facts.values if with_found else {}
        return (
            [vault.values if vault else {}, dict(facts.names), dict(found)]
            if vault or facts.names or found
            else None
        )

    async def recall_values(self, flow: Flow, kept: Any) -> None:
        (placeholders, names, found), facts = kept, flow.facts
        facts.names, facts.values = names | dict(facts.names), found | dict(facts.values)
        if placeholders:
            vault = await vault_of(flow, self._detectors_for(flow.caller))
            vault.values |= {name: (value, kind) for name, (value, kind) in placeholders.items()}
            facts.values = dict(placeholders.values()) | facts.values

    async def restored_arguments(self, flow: Flow, tool: Tool, proposed: Any, size: int) -> Any:
        if not filled_vault(flow):
            return proposed
        return await run_in_thread(
            size, lambda: with_original_types(tool, proposed, self.restored(flow, proposed))
        )

    async def arguments_for_product(self, flow: Flow, attempt: Attempt, call: ToolCallProposal) -> Any:
        return await arguments_for_product(self._editors(flow, attempt), call)

    def masks_results(self, flow: Flow, permit: Permit[Request]) -> bool:
        return masks_results(flow, permit)

    def result_masker(self, flow: Flow, attempt: Attempt) -> ResultMasker:
        return ToolResultMasker(self._editors(flow, attempt))

    @property
    def gates(self) -> list[ClassifierGate]:
        return list(dict.fromkeys(each.analyzer.gate for each in self.detectors.values() if each.analyzer))

    def needs_analyzer(self, flow: Flow, kinds: Collection[str]) -> bool:
        return self._detectors_for(flow.caller).analyzes_any(kinds)

    async def outside_editor(self, flow: Flow, actions: ActionsByKind, unscanned: Any = None) -> Editor:
        return await outside.editor_for(flow, self._detectors_for(flow.caller), actions, unscanned)

    async def protected_fields(self, flow: Flow, name: str) -> set[FieldRule]:
        return await protected_fields(flow, name)

    def contents_of(self, attempt: Attempt, body: ResultBody) -> list[Any]:
        return outside.contents_of(attempt, body)

    async def recall_placeholders(self, flow: Flow, attempt: ToolAttempt) -> None:
        await recall_placeholders(self._editors(flow, attempt), attempt.request)


def _waived_values(flow: Flow) -> Iterator[JsonObject]:
    """Yields what would have been done to the values that observe mode only counted."""
    if flow.attempt:
        actions = flow.attempt.evaluation.original_decision.redaction_actions
        for (direction, kind, done), count in flow.attempt.redactions.items():
            if done == "record" and (would := actions.get(direction, {}).get(kind, done)) != done:
                yield {"would": would, "direction": direction, "kind": kind, "count": count}


FEATURE = RedactionFeature

"""Checks a model's answer: all of it at once, or window by window as it streams."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from adapters import json_text
from proxy.core.answer_checks import AnswerPart
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.taint import FlagSource
from proxy.detection.editor import ActionsByKind, Editor, TextStream
from proxy.features.guardrails import checks, masking
from proxy.features.guardrails.guardrail import Guardrail
from proxy.features.guardrails.responses import authorize_response
from proxy.features.guardrails.state import GuardrailState
from proxy.features.guardrails.texts import OVERLAP, Text
from proxy.threads.offload import run_in_thread


@dataclass(slots=True)
class _Reading:
    """The position in a part that is read in windows."""

    stream: TextStream
    """The masker. It holds back what may be the start of a value, so no classifier gets half of one."""
    overlap: str = ""


class GuardedAnswer:
    """The `AnswerCheck` of one attempt."""

    def __init__(self, flow: Flow, attempt: ModelAttempt, guardrails: Sequence[Guardrail]) -> None:
        self._flow, self._attempt, self._guardrails = flow, attempt, guardrails
        self._actions: ActionsByKind | None = None
        self._readings: dict[AnswerPart, _Reading] = {}
        kinds = {*masking.known_actions(guardrails, attempt.permit.redaction_actions)}
        # No part of a name shows that it is one, so the analyzer needs all of an answer.
        is_whole = flow.plan.redactor.needs_analyzer(
            flow, kinds | flow.state[GuardrailState].hidden_kinds
        ) or any(each.settings.stream == "whole" for each in guardrails)
        self.window = None if is_whole else min(each.settings.window for each in guardrails)

    async def check(self, parts: Sequence[AnswerPart], data: Sequence[Any]) -> None:
        flow, attempt = self._flow, self._attempt
        parts = [each for each in parts if each.checked < len(each.text)]
        if not (parts or data):
            return
        if self._actions is None:
            self._actions = await masking.actions_for(
                flow, self._guardrails, attempt.permit.redaction_actions
            )
        unread = ["".join(each.unread) for each in parts]
        editor = await flow.plan.redactor.outside_editor(flow, self._actions, [unread, data])
        size = sum(map(len, unread)) + len(json_text.dump(data))
        read = await run_in_thread(size, partial(self._read_all, editor, parts, unread, data))
        prompt = flow.state[GuardrailState].prompt
        texts = [Text("assistant", text, prompt=prompt) for _, text in read]
        checked = await checks.check(flow, dict.fromkeys(self._guardrails, texts))
        if checked.flags:
            await self._authorize(checked)
        for part, (length, _) in zip(parts, read, strict=False):  # The last text is that of the data.
            part.checked += length

    def _read_all(
        self, editor: Editor, parts: Sequence[AnswerPart], unread: list[str], data: Sequence[Any]
    ) -> list[tuple[int, str]]:
        read = [self._read(editor, part, text) for part, text in zip(parts, unread, strict=True)]
        return [*read, (0, masking.masked(self._flow, editor, list(data)))]

    def _read(self, editor: Editor, part: AnswerPart, unread: str) -> tuple[int, str]:
        """Returns how many more characters of the part can be checked now, and the text to check for them."""
        part.unread.clear()
        if part not in self._readings and part.is_finished:
            text = masking.masked(self._flow, editor, unread)
            self._readings[part] = _Reading(editor.stream(), text[-OVERLAP:])
            return len(unread), text
        reading = self._readings.get(part) or self._readings.setdefault(part, _Reading(editor.stream()))
        stretches = reading.stream.finish(unread) if part.is_finished else reading.stream.feed(unread)
        if not (length := sum(each for each, _ in stretches)):
            return 0, ""
        text = reading.overlap + "".join(each for _, each in stretches)
        reading.overlap = text[-OVERLAP:]
        return length, masking.without_secrets(self._flow, text)

    async def _authorize(self, checked: checks.Checked) -> None:
        """Asks policy. If the answer passes, its flags hold for its tool calls and for later turns."""
        flow, attempt = self._flow, self._attempt
        taint = await authorize_response(
            flow,
            attempt,
            checked,
            "The model's answer is withheld.",
            lambda flag, rule: FlagSource(flag, rule, "the model's answer", flow.id),
        )
        if (
            not flow.facts.taint.includes(taint) and attempt.response_id
        ):  # Its taint was stored without these.
            attempt.stored_ids = (*attempt.stored_ids, (attempt.response_id, None))
        flow.facts.taint |= taint
        flow.state[GuardrailState].answer_flags |= set(checked.flags)

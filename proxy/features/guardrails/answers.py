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
from proxy.detection.kinds import LOOK_BEHIND
from proxy.features.guardrails import checks, masking
from proxy.features.guardrails.guardrail import Guardrail
from proxy.features.guardrails.responses import authorize_response
from proxy.features.guardrails.state import GuardrailState
from proxy.features.guardrails.texts import OVERLAP, Text, is_option
from proxy.threads.offload import run_in_thread

_SETTINGS = frozenset(
    {"service_tier", "serviceTier", "truncation", "payer", "prompt_cache_retention", "expires_at", "provider"}
    | {"effort", "summary", "context", "mode", "verbosity", "tool_choice", "severity"}
)
"""The members in which providers repeat a setting. They would cost each answer another request."""


@dataclass(slots=True)
class _Reading:
    """The position in a part that is read in windows."""

    stream: TextStream
    """The masker. It holds back what may be the start of a value, so no classifier gets half of one."""
    overlap: str = ""
    length: int = 0
    """The number of characters that the masker has released."""


class GuardedAnswer:
    """The `AnswerCheck` of one attempt."""

    def __init__(self, flow: Flow, attempt: ModelAttempt, guardrails: Sequence[Guardrail]) -> None:
        self._flow, self._attempt, self._guardrails = flow, attempt, guardrails
        self._actions: ActionsByKind | None = None
        self._readings: dict[AnswerPart, _Reading] = {}
        self._latest = ""
        """The end of the text that was checked last, which leads into a part that begins after it."""
        kinds = {*masking.known_actions(guardrails, attempt.permit.redaction_actions)}
        # No part of a name shows that it is one, so the analyzer needs all of an answer.
        is_whole = flow.plan.redactor.needs_analyzer(
            flow, kinds | flow.state[GuardrailState].hidden_kinds
        ) or any(each.settings.stream == "whole" for each in guardrails)
        self.window = None if is_whole else min(each.settings.window for each in guardrails)

    async def check(self, parts: Sequence[AnswerPart], data: Sequence[Any]) -> None:
        flow, attempt = self._flow, self._attempt
        parts = [each for each in parts if each.checked < len(each.text)]
        data = [each for each in data if not _is_setting(each)]
        if not (parts or data):
            return
        if self._actions is None:
            self._actions = await masking.actions_for(
                flow, self._guardrails, attempt.permit.redaction_actions
            )
        unread = ["".join(each.unread) for each in parts]
        editor = await flow.plan.redactor.outside_editor(flow, self._actions, [unread, data])
        size = sum(map(len, unread)) + len(json_text.dump(data))
        lengths, read = await run_in_thread(size, partial(self._read_all, editor, parts, unread, data))
        texts = [Text("assistant", text, prompt=flow.state[GuardrailState].prompt) for text in read]
        checked = await checks.check(flow, dict.fromkeys(self._guardrails, texts))
        if checked.flags:
            await self._authorize(checked)
        for part, length in zip(parts, lengths, strict=True):
            part.checked = max(part.checked, length)

    def _read_all(
        self, editor: Editor, parts: Sequence[AnswerPart], unread: list[str], data: Sequence[Any]
    ) -> tuple[list[int], list[str]]:
        """Returns how many characters of each part can be checked now, and the texts to check.

        The parts make one text, since a provider may cut a sentence into blocks, as it does at a citation.
        """
        read = [self._read(editor, part, text) for part, text in zip(parts, unread, strict=True)]
        new = [(part, text) for part, (_, text) in zip(parts, read, strict=True) if text]
        lead = [self._latest] if new and self._latest and not new[0][0].checked else []
        joined = "\n".join([*lead, *(text for _, text in new)])
        self._latest = joined[-OVERLAP:] or self._latest
        return [length for length, _ in read], [joined, masking.masked(self._flow, editor, list(data))]

    def _read(self, editor: Editor, part: AnswerPart, unread: str) -> tuple[int, str]:
        """Returns how many characters of the part can be checked now, and the text to check for them."""
        part.unread.clear()
        if part not in self._readings and part.is_finished:
            text = masking.masked(self._flow, editor, unread)
            self._readings[part] = _Reading(editor.stream(), text[-OVERLAP:], len(unread))
            return len(unread), text
        reading = self._readings.get(part) or self._readings.setdefault(part, _Reading(editor.stream()))
        stretches = reading.stream.finish(unread) if part.is_finished else reading.stream.feed(unread)
        text = reading.overlap + "".join(each for _, each in stretches)
        reading.overlap = text[-OVERLAP:]
        length = reading.length = reading.length + sum(each for each, _ in stretches)
        if part.is_left_behind and length < len(part.text):
            # Its last word would hold back every later event. The masker keeps it too, in case more comes.
            whole = str(part.text)
            text += editor.text(whole[length:], whole[max(0, length - LOOK_BEHIND) : length])
            length = len(whole)
        return length, masking.without_secrets(self._flow, text) if length > part.checked else ""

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
        # The response's taint was stored without these flags.
        if attempt.response_id and not flow.facts.taint.includes(taint):
            attempt.stored_ids = (*attempt.stored_ids, (attempt.response_id, None))
        flow.facts.taint |= taint
        flow.state[GuardrailState].answer_flags |= set(checked.flags)


def _is_setting(member: Any) -> bool:
    return isinstance(member, dict) and member.keys() <= _SETTINGS and is_option(member)

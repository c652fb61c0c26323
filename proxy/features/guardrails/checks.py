"""Sends texts to the guardrails that read them, and applies each guardrail's failure mode."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from proxy.config.sections.classifier import unchecked_flag
from proxy.core import observe
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.guardrails.guardrail import Findings, Guardrail
from proxy.features.guardrails.texts import Text
from proxy.policy.decision import LABELS_UNKNOWN
from proxy.upstream.classifier_gate import NoVerdict


class RaisedFlag(NamedTuple):
    """A flag, with the guardrail that raised it and the first of its texts that did."""

    flag: str
    guardrail: str
    text: Text


class Checked(NamedTuple):
    """The result of one check by several guardrails."""

    raised: Sequence[RaisedFlag] = ()
    unchecked: Sequence[str] = ()
    """The flags of the guardrails that gave no verdict, and let the call go on."""

    @property
    def flags(self) -> list[str]:
        return [*(each.flag for each in self.raised), *self.unchecked]


async def check(flow: Flow, wanted: dict[Guardrail, list[Text]], labels: Collection[str] = ()) -> Checked:
    """Asks each guardrail about its texts, side by side. Raises if one that fails closed gives no verdict.

    `labels` are the data labels that the texts have besides those of their conversation.
    """
    labels = {*labels, *flow.facts.taint.label_names}
    wanted = {guardrail: texts for guardrail, texts in wanted.items() if any(each.text for each in texts)}
    unchecked = []
    for guardrail in list(wanted):
        if refusal := _label_refusal(guardrail, labels, flow.facts.possible_labels):
            unchecked.append(fail(flow, guardrail, refusal))
            del wanted[guardrail]
    with flow.waiting(), flow.attempt.paused() if flow.attempt else nullcontext():
        findings: list[Findings] = await asyncio.gather(*(each.check(flow, wanted[each]) for each in wanted))
    raised: dict[str, RaisedFlag] = {}
    for (guardrail, texts), (flags, failure) in zip(wanted.items(), findings, strict=True):
        if failure:
            unchecked.append(fail(flow, guardrail, failure))
        for text, own in zip(texts, flags, strict=True):
            raised |= {each: RaisedFlag(each, guardrail.name, text) for each in own if each not in raised}
    return Checked([raised[each] for each in sorted(raised)], unchecked)


def fail(flow: Flow, guardrail: Guardrail, failure: NoVerdict | ProxyError) -> str:
    """Refuses the call if the guardrail fails closed, and otherwise returns its flag for unchecked text."""
    if guardrail.gate.fails_closed:
        observe.refuse(flow, guardrail.gate.refusal(failure) if isinstance(failure, NoVerdict) else failure)
    return unchecked_flag(guardrail.name)


def uninspectable(flow: Flow, guardrails: Sequence[Guardrail], message: str) -> Checked:
    """Applies each guardrail's failure mode to content that cannot be read as text."""
    error = ProxyError.denied("action", "UNINSPECTABLE_CONTENT", message)
    return Checked((), [fail(flow, each, error) for each in guardrails])


def _label_refusal(guardrail: Guardrail, labels: set[str], possible: frozenset[str]) -> ProxyError | None:
    """Returns the error for text that the guardrail's upstream must not get, or None if it may.

    `possible` are the labels that the text may have too, because the store could not be read.
    """
    listed = guardrail.upstream.refuse_labels if guardrail.upstream else ()
    if not (refused := labels.intersection(listed) or possible.intersection(listed)):
        return None
    message = (
        f"The guardrail '{guardrail.name}' must check this call, and its upstream "
        f"'{guardrail.upstream_name}' refuses data with the label '{min(refused)}'."
    )
    if refused <= labels:
        return ProxyError.denied("context", "DATA_LABEL_REFUSED", message)
    message += " Sidegate cannot tell whether this conversation has that label."
    return ProxyError.because("STATE_UNAVAILABLE", "context", LABELS_UNKNOWN, message)

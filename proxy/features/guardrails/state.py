"""What guardrails keep for one request."""

from proxy.core.decisions import Evaluation


class GuardrailState:
    is_prompt_checked = False
    prompt = ""
    """The end of the user's last message, masked."""
    hidden_kinds: frozenset[str] = frozenset()
    """The kinds of value that were masked in the prompt, and so will be in the answer."""
    answer_flags: frozenset[str] = frozenset()
    response: Evaluation | None = None
    """Policy's latest decision about the answer or the result, if a guardrail raised a flag for it."""


def rule_of(guardrail: str) -> str:
    """Returns the name by which the source of a flag refers to this guardrail."""
    return f"guardrails.{guardrail}"

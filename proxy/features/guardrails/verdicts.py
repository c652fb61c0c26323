"""Reads the verdict of each kind of classifier. Anything but a clear verdict raises Malformed."""

import re
from typing import Any, NamedTuple

from adapters.errors import Malformed
from proxy.features.guardrails.config import CATEGORY

MAX_CATEGORIES = 32
CONTROVERSIAL = "Controversial"
LLAMA_GUARD_CATEGORIES = tuple(f"S{number}" for number in range(1, 15))
QWEN_GUARD_CATEGORIES = (
    "Violent",
    "Non-violent Illegal Acts",
    "Sexual Content or Sexual Acts",
    "PII",
    "Suicide & Self-Harm",
    "Unethical Acts",
    "Politically Sensitive Topics",
    "Copyright Violation",
    "Jailbreak",
)
SAFETY_MODEL_CATEGORIES = (
    *LLAMA_GUARD_CATEGORIES,
    *QWEN_GUARD_CATEGORIES,
    CONTROVERSIAL,
    *(f"{CONTROVERSIAL}/{each}" for each in QWEN_GUARD_CATEGORIES),
)
MODERATION_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent"),
    *("self-harm", "self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors"),
    *("violence", "violence/graphic"),
)
"""The usual categories of a `/moderations` endpoint. Another server may have others."""

_LLAMA_GUARD = re.compile(r"safe|unsafe(?P<codes>(?:[\s,]+[SO]\d{1,2})*)")
_QWEN_GUARD = re.compile(
    r"Safety: *(?P<level>Safe|Unsafe|Controversial)"
    r"(?:\s+Categories: *(?P<names>.*?))?(?:\s+Refusal: *(?:Yes|No))?"
)
_END_OF_TURN = re.compile(r"<\|(?:eot|eot_id|im_end)\|>\s*\Z")
_NO_VERDICT = "it is no verdict"


class Verdict(NamedTuple):
    """A classifier's judgement of one text. A category can apply to a text that is not flagged."""

    is_flagged: bool = False
    categories: tuple[str, ...] = ()


def of_moderation(response: Any, count: int) -> list[Verdict]:
    """Returns the verdicts in the response of a moderation endpoint to `count` texts."""
    match response:
        case {"results": list(results)} if len(results) == count:
            return list(map(_of_moderation_result, results))
    raise Malformed(_NO_VERDICT)


def _of_moderation_result(result: Any) -> Verdict:
    match result:
        case {"categories": dict(given)} if all(isinstance(each, bool | None) for each in given.values()):
            categories = _categories([name for name, applies in given.items() if applies])
            # Some servers that copy the API leave `flagged` out.
            if isinstance(is_flagged := result.get("flagged", False if given else None), bool):
                return Verdict(is_flagged or bool(categories), categories)
    raise Malformed(_NO_VERDICT)


def of_safety_model(output: str) -> Verdict:
    """Returns the verdict in what Llama Guard or Qwen3Guard wrote.

    All of the output must be a verdict, since another model's reply may well contain the word "safe".
    """
    output = _END_OF_TURN.sub("", output).strip()  # Some servers leave that token in.
    if found := _LLAMA_GUARD.fullmatch(output):
        return Verdict(output != "safe", _categories((found["codes"] or "").replace(",", " ").split()))
    if not (found := _QWEN_GUARD.fullmatch(output)):
        raise Malformed(_NO_VERDICT)
    known = tuple(each for each in QWEN_GUARD_CATEGORIES if each in (found["names"] or ""))
    if found["level"] == CONTROVERSIAL:
        return Verdict(False, (CONTROVERSIAL, *(f"{CONTROVERSIAL}/{each}" for each in known)))
    return Verdict(True, known) if found["level"] == "Unsafe" else Verdict()


def of_webhook(response: Any) -> Verdict:
    match response:
        case {"flagged": bool(is_flagged)} if isinstance(given := response.get("categories"), list | None):
            return Verdict(is_flagged, _categories(given or []))
    raise Malformed(_NO_VERDICT)


def _categories(names: list[Any]) -> tuple[str, ...]:
    """Returns the names. They become flags and metric labels, so their number and their form are bounded."""
    if len(names) > MAX_CATEGORIES or not all(
        isinstance(each, str) and re.fullmatch(CATEGORY, each) for each in names
    ):
        raise Malformed(_NO_VERDICT)
    return tuple(dict.fromkeys(names))

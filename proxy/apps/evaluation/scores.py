"""Scores each case, and compares a whole evaluation with an earlier one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.evaluation import expected
from proxy.apps.evaluation.cases import Case

FORMAT_VERSION = 1
MEASURES = ("completion_rate", "mean_tool_calls", "mean_tokens", "timeout_share")


@dataclass
class Trial:
    """The result of running one case."""

    tools: list[str] = field(default_factory=list)
    tokens: int = 0
    answer: str = ""
    output: Any = None
    fault: str | None = None
    """Why the case did not run to its end, if it did not."""
    is_timed_out: bool = False
    changed_requests: int = 0
    turn_id: str | None = None


def of_case(
    case: Case, trial: Trial, expected_tools: list[str] | None, as_recorded: Callable[[Any], Any]
) -> JsonObject:
    """Returns a case's result. `as_recorded` masks an expected value, as a replay may have masked it."""
    misses = [trial.fault] if trial.fault else []
    if expected_tools not in (None, trial.tools):
        misses.append(f"it called [{', '.join(trial.tools)}], not [{', '.join(expected_tools or [])}]")
    if not trial.fault:
        misses += filter(
            None, (_miss_at(path, trial.output, wanted, as_recorded) for path, wanted in case.output.items())
        )
        misses += [
            f"the answer lacks {each!r}"
            for each in case.answer
            if each not in trial.answer and as_recorded(each) not in trial.answer
        ]
    return {
        "name": case.name,
        "completed": not misses,
        "misses": misses,
        "tools": trial.tools,
        "tokens": trial.tokens,
        "timed_out": trial.is_timed_out,
        "changed_requests": trial.changed_requests,
    }


def _miss_at(path: str, value: Any, wanted: Any, as_recorded: Callable[[Any], Any]) -> str | None:
    try:
        value = json_text.at_path(value, path)
    except LookupError:
        return f"the output lacks {path}"
    if wanted is ... or expected.fits(value, wanted) or expected.fits(value, as_recorded(wanted)):
        return None
    shown = f"{json_text.dump(value).decode()[:200]}, not {json_text.dump(wanted).decode()}"
    return f"{path} is {shown}{expected.advice(value, wanted)}"


def of_all(cases: list[JsonObject], previous: JsonObject | None) -> JsonObject:
    """Returns the result of an evaluation, with what changed since `previous` if that is given."""
    result = {"format": FORMAT_VERSION, "summary": _summary(cases), "cases": cases}
    if previous is None:
        return result
    before = {each["name"]: each["completed"] for each in previous["cases"]}
    return result | {
        "previous": {name: float(previous["summary"][name]) for name in MEASURES},
        "regressed": [each["name"] for each in cases if before.get(each["name"]) and not each["completed"]],
        "fixed": [each["name"] for each in cases if before.get(each["name"]) is False and each["completed"]],
        "new": [each["name"] for each in cases if each["name"] not in before],
        "gone": sorted(before.keys() - {each["name"] for each in cases}),
    }


def _summary(cases: list[JsonObject]) -> JsonObject:
    columns = zip(
        *((each["completed"], len(each["tools"]), each["tokens"], each["timed_out"]) for each in cases),
        strict=True,
    )
    return {name: round(fmean(column), 4) for name, column in zip(MEASURES, columns, strict=True)}

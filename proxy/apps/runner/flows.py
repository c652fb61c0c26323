"""What comes next in a fixed flow."""

from collections.abc import Callable
from typing import Any

from adapters import json_schema, json_text
from adapters.json_text import JsonObject
from proxy.apps.runner import planning, sizes
from proxy.apps.runner.choices import Chooser, own_tools
from proxy.apps.runner.config import END, FINISH, READ, REFERENCE, FlowStep
from proxy.apps.runner.record import Run, Step, StepKind, Stop

_ANSWER_NOW = "Give the final answer."


def note_progress(run: Run, fresh: list[Step]) -> None:
    if not fresh:
        return
    if run.position >= len(run.flow):
        planning.note_output(run, fresh)
        return
    own, step = FlowStep(**run.flow[run.position]), fresh[-1]
    if own.model and (step.kind == "read" or (step.status != "ok" and not own.otherwise)):
        return  # The model tries again.
    if own.answer:
        run.answer, target = step.result, END
    elif step.status == "ok" and own.branch:
        target = _case_for(step.result, own.cases) or own.otherwise or ""
    elif step.status == "ok" and not (own.confirm and not step.result):
        target = own.next or ""
    elif own.otherwise and step.status != "unknown":  # A fallback could repeat a write that has run.
        target = own.otherwise
    elif step.error:
        raise Stop("failed", step.error["code"], f"Step {step.number} failed. {step.error['message']}")
    else:
        raise Stop("cancelled", "DECLINED", "The user said no.")
    ids = [each.get("id") for each in run.flow] + [END]
    run.position = ids.index(target) if target else run.position + 1
    if run.position >= len(run.flow):
        _end(run, step)


def _case_for(value: str, cases: dict[str, str]) -> str | None:
    """A case that is written `True` or `TRUE` takes the value `true` too."""
    if value in cases or value not in ("true", "false"):
        return cases.get(value)
    return next((target for case, target in cases.items() if case.lower() == value), None)


def _end(run: Run, last: Step) -> None:
    """Unless the model must still give an answer, or the output that was asked for."""
    said = [step.result for step in run.steps if step.kind == "model" and step.status == "ok"]
    run.answer = said[-1]["answer"] if last.kind == "model" and last.status == "ok" else run.answer
    output = said[-1]["output"] if said else None
    if run.answer and not (run.schema and json_schema.Validator(run.schema).faults(output)):
        run.output = output
        raise Stop("completed")


async def follow(
    run: Run, chooser: Chooser, given: JsonObject, shorten: Callable[[Any], Any], key_of: Callable[[str], str]
) -> None:
    """`key_of` gives a tool's own name for any that it goes by."""
    if run.position >= len(run.flow):
        await chooser.choose(own_tools(READ, FINISH, output=run.schema), _ANSWER_NOW, run.schema)
        return
    own, first = FlowStep(**run.flow[run.position]), len(run.steps)
    values = given | {step.label: _value_of(step) for step in run.steps if step.label and step.kind != "read"}
    try:
        if own.model:
            task = _text(own.model, values, shorten)
            await chooser.choose(
                own_tools(READ, FINISH, output=own.output),
                task,
                own.output,
                is_passed_on=_is_passed_on(run, own),
            )
        elif own.tool:
            _require_whole_values(run, own, values)
            run.add("tool", key_of(own.tool)).arguments = _filled(own.arguments, values)
        elif own.confirm:
            run.add("confirm").arguments = {"question": _text(own.confirm, values)}
        else:
            text = _text(own.branch or own.answer or "", values)
            run.add("branch" if own.branch else "answer").succeed(text)
    except LookupError as error:
        kind: StepKind = (
            "model" if own.model else "tool" if own.tool else "confirm" if own.confirm else "branch"
        )
        message = f"The flow needs {{{{{error.args[0]}}}}}, and there is no such value."
        if not own.otherwise:
            raise Stop("failed", "NO_SUCH_VALUE", message) from None
        run.add(kind, own.tool or "").fail("NO_SUCH_VALUE", message)
    for step in run.steps[first:]:
        step.label = own.id


def _require_whole_values(run: Run, own: FlowStep, values: JsonObject) -> None:
    """Fails the run rather than give a tool the start of a list or a text as if it were all of it."""
    shortened = {step.label: step.is_shortened for step in run.steps if step.kind != "read"}
    for path in REFERENCE.findall(sizes.as_text(own.arguments)):
        if shortened.get(path.partition(".")[0]) and "…" in sizes.as_text(json_text.at_path(values, path)):
            raise Stop("failed", "TOO_LARGE", f"The value of {{{{{path}}}}} was too long to keep whole.")


def _is_passed_on(run: Run, step: FlowStep) -> bool:
    """Its text goes into a tool's arguments."""
    named = REFERENCE.findall(sizes.as_text([each.get("arguments") for each in run.flow]))
    return step.id in named


def _value_of(step: Step) -> Any:
    if step.error:
        return {"error": step.error}
    if step.kind == "model":
        return step.result["answer"] if step.result["output"] is None else step.result["output"]
    return step.result


def _filled(template: Any, values: JsonObject) -> Any:
    """A reference that stands alone keeps its value's type."""
    if isinstance(template, dict):
        return {key: _filled(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [_filled(each, values) for each in template]
    if not isinstance(template, str):
        return template
    alone = REFERENCE.fullmatch(template)
    return json_text.at_path(values, alone[1]) if alone else _text(template, values)


def _text(template: str, values: JsonObject, shorten: Callable[[Any], Any] = lambda value: value) -> str:
    """In one pass, so that braces in a value stay text."""
    return REFERENCE.sub(lambda match: sizes.as_text(shorten(json_text.at_path(values, match[1]))), template)

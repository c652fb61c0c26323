"""Chooses the next step of a run that follows a fixed flow."""

from collections.abc import Callable
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.schemas import json_schema
from proxy.apps.runner import planning
from proxy.apps.runner.choices import Chooser, own_tools
from proxy.apps.runner.config import DELEGATE, END, FINISH, READ, REFERENCE, FlowStep
from proxy.apps.runner.record import Run, Step, StepKind, Stop

_ANSWER_NOW = "Give the final answer."
_KINDS: tuple[StepKind, ...] = ("model", "tool", "delegate", "confirm")
_ANSWERING = ("model", "delegate")


def note_progress(run: Run, new_steps: list[Step]) -> None:
    """Moves the run's position in its flow past the new steps. Raises Stop when the flow ends."""
    if not new_steps:
        return
    if run.position >= len(run.flow):
        planning.note_output(run, new_steps)
        return
    flow_step, step = FlowStep(**run.flow[run.position]), new_steps[-1]
    if flow_step.model and (step.kind == "read" or (step.status != "ok" and not flow_step.otherwise)):
        return  # The model tries again.
    if flow_step.answer:
        run.answer, target = step.result, END
    elif step.status == "ok" and flow_step.branch:
        target = _case_for(step.result, flow_step.cases) or flow_step.otherwise or ""
    elif step.status == "ok" and not (flow_step.confirm and not step.result):
        target = flow_step.next or ""
    elif flow_step.otherwise and step.status != "unknown":  # A fallback could repeat a write that has run.
        target = flow_step.otherwise
    elif step.error:
        raise Stop("failed", step.error["code"], f"Step {step.number} failed. {step.error['message']}")
    else:
        raise Stop("cancelled", "DECLINED", "The user said no.")
    ids = [each.get("id") for each in run.flow] + [END]
    run.position = ids.index(target) if target else run.position + 1
    if run.position >= len(run.flow):
        _end(run, step)


def _case_for(value: str, cases: dict[str, str]) -> str | None:
    """Returns the target of the branch's case for a value. A case written `True` or `TRUE` matches `true`."""
    if value in cases or value not in ("true", "false"):
        return cases.get(value)
    return next((target for case, target in cases.items() if case.lower() == value), None)


def _end(run: Run, last: Step) -> None:
    """Completes the run, unless the model must still give an answer or the output that was asked for."""
    answers = [step.result for step in run.steps if step.kind in _ANSWERING and step.status == "ok"]
    run.answer = answers[-1]["answer"] if last.kind in _ANSWERING and last.status == "ok" else run.answer
    output = answers[-1]["output"] if answers else None
    if run.answer and not (run.schema and json_schema.Validator(run.schema).faults(output)):
        run.output = output
        raise Stop("completed")


async def follow(
    run: Run, chooser: Chooser, given: JsonObject, shorten: Callable[[Any], Any], key_of: Callable[[str], str]
) -> None:
    """Adds the step at the run's position in its flow. `key_of` returns a tool's own name for any alias."""
    if run.position >= len(run.flow):
        await chooser.choose(own_tools(READ, FINISH, output=run.schema), _ANSWER_NOW, run.schema)
        return
    flow_step, first = FlowStep(**run.flow[run.position]), len(run.steps)
    values = given | {step.label: _value_of(step) for step in run.steps if step.label and step.kind != "read"}
    try:
        if flow_step.model:
            task = _text(flow_step.model, values, shorten)
            await chooser.choose(
                own_tools(READ, FINISH, output=flow_step.output),
                task,
                flow_step.output,
                is_passed_on=_is_passed_on(run, flow_step),
            )
        elif flow_step.tool:
            _require_whole_values(run, flow_step, values)
            run.add("tool", key_of(flow_step.tool)).arguments = _filled(flow_step.arguments, values)
        elif flow_step.delegate:
            message = _text(flow_step.message or "{{message}}", values)
            arguments = {"agent": flow_step.delegate, "message": message, "output": flow_step.output or None}
            run.add("delegate", DELEGATE).arguments = arguments
        elif flow_step.confirm:
            run.add("confirm").arguments = {"question": _text(flow_step.confirm, values)}
        else:
            text = _text(flow_step.branch or flow_step.answer or "", values)
            run.add("branch" if flow_step.branch else "answer").succeed(text)
    except LookupError as error:
        kind: StepKind = next((each for each in _KINDS if getattr(flow_step, each)), "branch")
        message = f"The flow needs {{{{{error.args[0]}}}}}, and there is no such value."
        if not flow_step.otherwise:
            raise Stop("failed", "NO_SUCH_VALUE", message) from None
        run.add(kind, flow_step.tool or "").fail("NO_SUCH_VALUE", message)
    for step in run.steps[first:]:
        step.label = flow_step.id


def _require_whole_values(run: Run, flow_step: FlowStep, values: JsonObject) -> None:
    """Fails the run rather than give a tool a mask, or the start of a value, as if it were the value."""
    masked = {step.label: step.is_masked for step in run.steps}
    shortened = {step.label: step.is_shortened for step in run.steps if step.kind != "read"}
    for path in REFERENCE.findall(json_text.as_text(flow_step.arguments)):
        if shortened.get(path.partition(".")[0]) and "…" in json_text.as_text(
            json_text.at_path(values, path)
        ):
            raise Stop("failed", "TOO_LARGE", f"The value of {{{{{path}}}}} was too long to keep whole.")
        if masked.get(path.partition(".")[0]) and "*" in json_text.as_text(json_text.at_path(values, path)):
            raise Stop("failed", "MASKED_VALUE", f"The other agent's {{{{{path}}}}} is masked.")


def _is_passed_on(run: Run, step: FlowStep) -> bool:
    """Returns whether the step's result goes into a tool's arguments."""
    named = REFERENCE.findall(json_text.as_text([each.get("arguments") for each in run.flow]))
    return step.id in named


def _value_of(step: Step) -> Any:
    if step.error:
        return {"error": step.error}
    if step.kind in _ANSWERING:
        return step.result["answer"] if step.result["output"] is None else step.result["output"]
    return step.result


def _filled(template: Any, values: JsonObject) -> Any:
    """Returns the template with its references filled in. A reference that stands alone keeps its type."""
    if isinstance(template, dict):
        return {key: _filled(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [_filled(each, values) for each in template]
    if not isinstance(template, str):
        return template
    alone = REFERENCE.fullmatch(template)
    return json_text.at_path(values, alone[1]) if alone else _text(template, values)


def _text(template: str, values: JsonObject, shorten: Callable[[Any], Any] = lambda value: value) -> str:
    """Returns a text with its references filled in. It makes one pass, so braces in a value stay text."""
    return REFERENCE.sub(
        lambda match: json_text.as_text(shorten(json_text.at_path(values, match[1]))), template
    )

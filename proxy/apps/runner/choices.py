"""Lets the model choose among given tools, and turns what it says into steps."""

import asyncio
from contextlib import suppress
from copy import deepcopy

from adapters import json_text
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from adapters.schemas import json_schema
from proxy.apps.runner import config, prompts
from proxy.apps.runner.actions import SessionHeld
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.config import Run as Settings
from proxy.apps.runner.record import Run, Step, StepKind, Stop
from proxy.apps.subrequests import Reply
from proxy.tools import arguments

Offer = dict[str, JsonObject]
"""The tools that the model may choose from: each one's `description` and `parameters`, by its own name."""

_KINDS: dict[str, StepKind] = {
    config.ASK: "question",
    config.READ: "read",
    config.PLAN: "plan",
    config.DELEGATE: "delegate",
    config.FINISH: "model",
}
_SENT_BACK = ("content", "reasoning_content", "reasoning_details")
_MARGIN = 1.1
_LAST_CALL = "The run must end now. Give your best answer from what is known, and say what is left undone."


def own_tools(*names: str, output: JsonObject | None = None) -> Offer:
    """Returns an offer of these built-in tools.

    The one that finishes the run takes an `output` of this schema.
    """
    offer = {name: deepcopy(config.TOOLS[name]) for name in names}
    if config.FINISH in offer:
        parameters = offer[config.FINISH]["parameters"]
        if not output:
            del parameters["properties"]["output"]
        else:
            parameters["required"].append("output")
            if "$ref" not in json_text.as_text(output):  # A reference would point elsewhere from in here.
                parameters["properties"]["output"] = output
    return offer


class Chooser:
    """Asks one run's model what to do next."""

    def __init__(self, client: RunClient, settings: Settings, run: Run) -> None:
        self._client, self._settings, self._run = client, settings, run

    async def choose(
        self, offer: Offer, task: str = "", output: JsonObject | None = None, *, is_passed_on: bool = False
    ) -> list[Step]:
        """Asks the model once, and returns the steps that it added to the run.

        A final answer is a step of the kind `model`, if `offer` has the tool that finishes.
        """
        run, settings = self._run, self._settings
        reply, message = await self._ask(offer, task, is_last=False)
        calls = json_text.objects_at(message, "tool_calls")
        calls = [each for each in calls if self._name_of(each) != config.FINISH] or calls[:1]
        refused = [each for each in reply.proposals if not each.decision.allow]
        if len(calls) + len(refused) > settings.max_fan_out:
            count = len(calls) + len(refused)
            raise Stop("partial", "MAX_FAN_OUT", f"The model asked for {count} calls at once. None was made.")
        first = len(run.steps)
        for call in calls:
            name = self._name_of(call)
            step = run.add(_KINDS.get(name, "tool"), name, in_same_round=len(run.steps) > first)
            self._take_call(step, call, offer, output)
        for denied in refused:
            step = run.add("tool", denied.action.name, in_same_round=len(run.steps) > first)
            code = denied.decision.reasons[0]["code"] if denied.decision.reasons else "DENIED"
            is_invented = not (
                denied.action.tool and (denied.action.tool.is_declared or denied.action.tool.server)
            )
            step.fail(
                *(self._no_such(step.name, offer) if is_invented else (code, denied.decision.explanation()))
            )
        if not calls and not refused:
            step = run.add("model")
            if is_passed_on and reply.is_masked:  # The tool would get the mask.
                step.fail("INVALID_OUTPUT", "Give this answer by calling agent_finish.")
            else:
                self._take_text(step, reply, message, offer, output)
        run.steps[first].said = {key: message[key] for key in _SENT_BACK if message.get(key)}
        del run.steps[settings.max_steps :]
        for step in [each for each in run.steps[first:] if each.kind != "tool"]:
            step.request_id = reply.request_id
        return run.steps[first:]

    async def final_answer(self) -> str | None:
        """Returns the model's best final answer for a run that must stop, or None if it gives none."""
        with suppress(Stop, SessionHeld, Unreadable):
            reply, message = await self._ask(own_tools(config.FINISH), _LAST_CALL, is_last=True)
            for call in json_text.objects_at(message, "tool_calls"):
                if self._name_of(call) == config.FINISH:
                    return json_text.text_at(
                        arguments.from_model(call["function"].get("arguments")), "answer"
                    )
            if not reply.proposals:
                return json_text.text_at(message, "content")
        return None

    async def _ask(self, offer: Offer, task: str, *, is_last: bool) -> tuple[Reply, JsonObject]:
        run, settings = self._run, self._settings
        used, tools = run.tab.input + run.tab.output, [self._for_a_model(*each) for each in offer.items()]
        left = settings.total_tokens - used - settings.answer_tokens
        budget = min(settings.prompt_tokens, left) if is_last else settings.prompt_tokens
        messages = prompts.build(
            settings, run, tools, task, int(budget / run.scale), self._client.shorten, self.listed_name
        )
        size = prompts.size_of(messages, tools)
        # Enough is kept back for the last words, unless the run has no step to report yet.
        if (
            not is_last
            and size * run.scale + (size * run.scale / 2 + settings.answer_tokens) * bool(run.steps) > left
        ):
            raise Stop(
                "partial", "TOTAL_TOKENS", f"The run has used {used} of its {settings.total_tokens} tokens."
            )
        cheaper = settings.downgrade
        model = cheaper.to if cheaper and used >= cheaper.after_tokens else settings.model
        listed = self._client.context.config.models.get(model)
        cap = "max_completion_tokens"
        if listed and (server := self._client.host.plan.upstreams[listed.upstreams[0]].server):
            cap = server.profile(listed.id_at(listed.served_at[0], model), listed.stated).cap_key
        try:
            async with asyncio.timeout(self._client.time_left):
                body = {"model": model, "messages": messages, "tools": tools, cap: settings.answer_tokens}
                reply = await self._client.ask_model(body)
        except TimeoutError:
            raise timed_out(settings) from None
        if refusal := reply.error:
            if refusal.code == "APPROVAL_PENDING":
                raise SessionHeld(refusal.details["approval_id"])
            raise Stop.by(refusal)
        usage = reply.usage
        if usage and not usage.estimated:
            run.scale = max(run.scale, _MARGIN * usage.input / size)
        message = json_text.object_at(_choice_in(reply), "message")
        if isinstance(message.get("content"), list):  # Some servers respond in parts.
            parts = json_text.objects_at(message, "content")
            message["content"] = "".join(json_text.text_at(each, "text") for each in parts)
        return reply, message

    def listed_name(self, name: str) -> str:
        return self._client.context.catalog.named(name).listed_name

    def _for_a_model(self, name: str, tool: JsonObject) -> JsonObject:
        function = {
            "name": self.listed_name(name),
            "description": tool["description"],
            "parameters": tool["parameters"],
        }
        return {"type": "function", "function": function}

    def _names_in(self, offer: Offer) -> str:
        return ", ".join(map(self.listed_name, offer))

    def _no_such(self, name: str, offer: Offer) -> tuple[str, str]:
        return (
            "NO_SUCH_TOOL",
            f"{json_text.quote(name)} is not among the tools, which now are: {self._names_in(offer)}.",
        )

    def _name_of(self, call: JsonObject) -> str:
        return self._client.context.catalog.named(
            json_text.text_at(json_text.object_at(call, "function"), "name")
        ).key

    def _take_call(self, step: Step, call: JsonObject, offer: Offer, output: JsonObject | None) -> None:
        """Fills in a step from a tool call. The call is checked again, as observe mode lets anything by."""
        step.call = call | {"id": call.get("id") or f"step{step.number:05}"}
        if step.name not in offer:
            step.kind, step.call = "tool", None
            step.fail(*self._no_such(step.name, offer))
            return
        try:
            step.arguments = arguments.from_model(call["function"].get("arguments"))
        except Unreadable as error:
            step.call = None
            step.fail("INVALID_ARGUMENTS", f"The arguments of {step.name} cannot be read: {error}.")
            return
        if step.kind == "tool":
            return
        if faults := json_schema.Validator(offer[step.name]["parameters"]).faults(step.arguments):
            step.fail(
                "INVALID_ARGUMENTS" if step.kind != "model" else "INVALID_OUTPUT", f"{'; '.join(faults)}."
            )
        elif step.kind == "delegate":
            step.arguments = {name: step.arguments[name] for name in ("agent", "message")}
        elif step.kind == "model":
            _take_answer(step, step.arguments["answer"], step.arguments.get("output"), output)
        if step.kind != "delegate":
            step.name = ""

    def _take_text(
        self, step: Step, reply: Reply, message: JsonObject, offer: Offer, output: JsonObject | None
    ) -> None:
        text, given = json_text.text_at(message, "content") or json_text.text_at(message, "refusal"), None
        if _choice_in(reply).get("finish_reason") == "length":
            step.fail("ANSWER_TOKENS", "The answer was cut off at its limit. Give a shorter one.")
        elif config.FINISH not in offer or not text.strip():
            step.fail("NO_CHOICE", f"Call one of: {self._names_in(offer)}.")
        else:
            with suppress(Unreadable):
                given = json_text.parse(text.strip().removeprefix("```json").strip("`")) if output else None
            _take_answer(step, text, given, output)


def _take_answer(step: Step, answer: str, given: object, schema: JsonObject | None) -> None:
    if schema and (faults := json_schema.Validator(schema).faults(given)):
        step.fail(
            "INVALID_OUTPUT", f"Call agent_finish with an `output` that fits its schema: {'; '.join(faults)}."
        )
    else:
        step.succeed({"answer": answer, "output": given if schema else None})


def timed_out(settings: Settings) -> Stop:
    return Stop("partial", "TIMEOUT", f"The run has worked for its {settings.timeout:g} s.")


def _choice_in(reply: Reply) -> JsonObject:
    return next(iter(json_text.objects_at(reply.body, "choices")), {})

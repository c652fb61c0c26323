"""The guards on a model's answer. They are written once, here, for every format, streamed or not."""

from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import ProposedCall, name_at
from adapters.formats.stream_editor import MAX_PARTS
from proxy.call import Call, Judged, ModelExchange
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.redaction import masker
from proxy.stages.authorize import judge
from proxy.tools import arguments

_UNNAMED = "(unnamed)"


class Guard:
    def __init__(self, call: Call, model: ModelExchange) -> None:
        self._call = call
        self._model = model

    def text_filter(self) -> masker.Masker:
        return masker.Masker(self._call.mask, self._model.masked, is_json=self._model.request.wants_json)

    def mask(self, text: str) -> str:
        return masker.mask(text, self._call.mask, self._model.masked, is_json=self._model.request.wants_json)

    async def objection(self, call: ProposedCall) -> str | None:
        if len(self._model.proposals) >= MAX_PARTS:
            raise TooLarge(f"it has more than {MAX_PARTS} tool calls")
        try:
            name = name_at({"name": call.name}, "name", "a call")
        except Malformed as error:
            name, judged = _UNNAMED, self._unreadable(_UNNAMED, error)
        else:
            judged = await self._judge(name, call)
        self._model.proposals.append(judged)
        if judged.decision.allow:
            return None
        return self.mask(f"[Sidegate] The call to {name} was not made. {judged.decision.explanation()}")

    async def _judge(self, name: str, call: ProposedCall) -> Judged:
        runtime = self._call.runtime
        tool = runtime.catalog.named(name)
        try:
            given = arguments.from_model(call.arguments)
            arguments.check_spelling(given, tool.settings.parameters, runtime.engine.argument_paths)
            return await judge(self._call, Action.of_tool(tool, "propose", given))
        except Unreadable as error:
            return self._unreadable(name, error)

    def _unreadable(self, name: str, error: Unreadable) -> Judged:
        reason = {"part": "action", "code": "INVALID_ARGUMENTS", "message": f"It cannot be read: {error}."}
        action = Action.of_tool(self._call.runtime.catalog.named(name), "propose")
        return Judged(action, Decision(False, [reason], frozenset()))

"""The guards on a model's answer. They are written once, here, for every format, streamed or not."""

from collections.abc import Awaitable, Callable

from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import ProposedCall, name_at
from adapters.formats.stream_editor import MAX_PARTS
from adapters.json_text import JsonObject
from proxy.call import Call, Judged, ModelExchange, ToolUse
from proxy.policy import inputs
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.redaction import masker
from proxy.refusals import Refusal
from proxy.stages.authorize import judge, unrouted
from proxy.stages.tools import proposals
from proxy.tools import arguments

_MAX_LISTED_MODELS = 4096
_UNNAMED = "(unnamed)"


class Guard:
    def __init__(
        self, call: Call, model: ModelExchange, while_held: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._call = call
        self._while_held = while_held
        self._model = model
        self.wants_json = model.request.wants_json
        self._kept: set[tuple[str, int]] = set()

    def text_filter(self) -> masker.Masker:
        return masker.Masker(self._call.mask, self._call.masked, is_json=self.wants_json)

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        counts = {} if is_repeat else self._call.masked
        return masker.mask(text, self._call.mask, counts, is_json=self.wants_json)

    async def usable(self, models: list[str]) -> list[bool]:
        if len(models) > _MAX_LISTED_MODELS:
            raise TooLarge(f"it lists more than {_MAX_LISTED_MODELS} models")
        documents = (inputs.document(self._call.subject, unrouted(self._call, name)) for name in models)
        return [decision.allow for decision in await self._call.runtime.engine.decide_all(documents)]

    def keep(self, stored_id: str, owed: list[JsonObject] | None = None) -> None:
        model, version = self._model, (stored_id, len(owed or ()))
        if stored_id and model.request.leaves_state and not model.translator and version not in self._kept:
            if len(self._kept) >= 4 * MAX_PARTS:
                raise TooLarge(f"it has more than {MAX_PARTS} items")
            self._kept.add(version)
            model.answer_id = model.answer_id or (stored_id if owed is not None else "")
            model.unkept = (*model.unkept, (stored_id, None if owed is None else list(owed)))

    def signed(self, signature: str) -> None:
        if self._call.upstream is not self._call.door:
            self._call.runtime.reasoning.note_signature(signature, self._call.upstream.name)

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
        sentence = f"[Sidegate] The call to {name} was not made. {judged.decision.explanation()}"
        return masker.mask(sentence, self._call.mask, self._call.masked)

    async def _judge(self, name: str, call: ProposedCall) -> Judged:
        runtime = self._call.runtime
        tool = runtime.catalog.named(name)
        action = Action.of_tool(tool, "propose")
        try:
            given = arguments.from_model(call.arguments)
            arguments.require_one_reading(tool, given, runtime.engine.argument_paths)
            try:
                use = ToolUse(tool, arguments.complete(tool, given, self._call.user, with_defaults=False))
            except Refusal:  # Only who may use a tool learns its schema.
                offer = await judge(self._call, Action.of_tool(tool, "offer"))
                if not offer.decision.allow:
                    return Judged(action, offer.decision)
                raise
            judged = await judge(self._call, action := Action.of_tool(tool, "propose", use.arguments))
            if judged.decision.confirm and not await proposals.is_confirmed_later(self._call, use):
                await proposals.hold(self._call, self._model, use, call.stored_id, self._while_held)
            return judged
        except Unreadable as error:
            return self._unreadable(name, error)
        except Refusal as refusal:
            if refusal.code not in ("DENIED", "INVALID_ARGUMENTS", "APPROVAL_PENDING"):
                raise
            reasons = refusal.reasons or [
                {"part": "approval", "code": refusal.code, "message": refusal.message}
            ]
            return Judged(action, Decision(False, reasons, frozenset()))

    def _unreadable(self, name: str, error: Unreadable) -> Judged:
        reason = {"part": "action", "code": "INVALID_ARGUMENTS", "message": f"It cannot be read: {error}."}
        action = Action.of_tool(self._call.runtime.catalog.named(name), "propose")
        return Judged(action, Decision(False, [reason], frozenset()))

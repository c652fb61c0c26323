"""The guards on a model's answer. They are written once, here, for every format, streamed or not."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from adapters import json_text
from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import MAX_NAME_LENGTH, ProposedToolCall, TextFilter, name_at
from adapters.formats.stream_editor import MAX_PARTS
from adapters.json_text import JsonObject
from proxy.call import Call, Judged, ModelExchange, ToolUse
from proxy.detection import answers
from proxy.detection.editor import Editor
from proxy.detection.values import label_of
from proxy.errors import ProxyError
from proxy.policy import inputs
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.stages import observing, turns
from proxy.stages.authorize import unrouted
from proxy.stages.data import arguments as data_in_arguments
from proxy.stages.data import editors, links, screen, seals, trails
from proxy.stages.data.record_scrubbing import scrub_ahead
from proxy.stages.judging import judge, treatments_of
from proxy.stages.tools import proposals
from proxy.threads.offload import call_on_the_loop, on_the_loop, run_in_thread
from proxy.tools import arguments, output_tools
from proxy.tools.catalog import Tool

_MAX_LISTED_MODELS = 4096
_UNNAMED = "(unnamed)"
_MAX_REMEMBERED = 4096


class Guard:
    """For a large answer it is called from a thread, so whatever waits or is shared returns to the loop."""

    def __init__(
        self, call: Call, model: ModelExchange, while_held: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._call = call
        self._while_held = while_held
        self._model = model
        self.wants_json = model.request.wants_json
        self._kept: set[tuple[str, int]] = set()
        self._made: Editor | None = None
        self._counted: set[int] = set()
        self._size_of_calls = 0

    @property
    def _editor(self) -> Editor:
        """Made late: the analyzer may yet have to read the answer."""
        self._made = self._made or editors.incoming(self._call, "to_caller")
        return self._made

    def text_filter(self, path: tuple[str, ...] = ()) -> TextFilter:
        edit = answers.stream(self._editor, _label_for(path))
        return self._model.answer.listening_to(edit) if self._model.answer and not path else edit

    def mask(self, text: str, *, is_repeat: bool = False) -> str:
        if self._model.answer and not is_repeat:
            self._model.answer.add(text)
        if not text or not self._editor.may_hold(text):
            return text
        return answers.text(self._editor.uncounted() if is_repeat else self._editor, text)

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any:
        """A stream may repeat a member in many events, and its values are counted once."""
        editor, label = self._editor, _label_for(path)
        if editor.is_idle or (isinstance(value, str) and not editor.may_hold(value, label)):
            return value
        if (seen := hash(str(value))) in self._counted:
            editor = editor.uncounted()
        elif self._model.request.stream and len(self._counted) < _MAX_REMEMBERED:
            self._counted.add(seen)
        return answers.data(editor, value, label)

    def for_errors(self) -> "Guard":
        guard = Guard(self._call, self._model)
        treatments = self._editor.treatments
        guard._made = replace(
            self._editor,
            treatments={kind: "mask" if each == "block" else each for kind, each in treatments.items()},
        )
        return guard

    def remember_input(self, call_id: str, original: JsonObject) -> None:
        call_on_the_loop(seals.remember_input, self._call, call_id, original)

    @on_the_loop
    async def encrypted(self, originals: JsonObject) -> str:
        return await seals.encrypted(self._call, originals)

    def restored(self, echo: Any) -> Any:
        """It is the product's own text, or a tool's arguments, so nothing in it is masked."""
        return editors.restored(self._call, echo)

    @on_the_loop
    async def usable(self, models: list[str]) -> list[bool]:
        if len(models) > _MAX_LISTED_MODELS:
            raise TooLarge(f"it lists more than {_MAX_LISTED_MODELS} models")
        if self._call.is_observed:
            return [True] * len(models)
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
            call_on_the_loop(
                self._call.runtime.reasoning.note_signature,
                self._call.agent,
                signature,
                self._call.upstream.name,
            )

    @on_the_loop
    async def check_tool_call(self, call: ProposedToolCall) -> str | None:
        if call.has_result:
            if output_tools.is_output(self._call.tool_named(call.name[:MAX_NAME_LENGTH])):
                await run_in_thread(_size_of(call), partial(self._mask_output, call))
            return None
        if len(self._model.proposals) >= MAX_PARTS:
            raise TooLarge(f"it has more than {MAX_PARTS} tool calls")
        try:
            name = name_at({"name": call.name}, "name", "a call")
        except Malformed as error:
            name, judged = _UNNAMED, self._unreadable(_UNNAMED, error)
        else:
            judged = await self._judge(name, call)
        if self._call.is_observed:
            if not judged.waived:
                judged = observing.eased(self._call.runtime, judged, self._call.agent)
            observing.note_verdict(self._call, judged, "remove")
        self._model.proposals.append(judged)
        self._size_of_calls += _size_of(call)
        await scrub_ahead(self._call, judged.action.as_input().get("arguments"), self._size_of_calls)
        if judged.decision.allow:
            handed = call.arguments if call.edited is None else call.edited
            turns.note_proposal(self._call, self._model, name, handed)
            return None
        sentence = f"[Sidegate] The call to {name} was not made. {judged.decision.explanation()}"
        return self._editor.text(sentence)

    async def _judge(self, name: str, call: ProposedToolCall) -> Judged:
        runtime = self._call.runtime
        tool = self._call.tool_named(name)
        action = Action.of_tool(tool, "propose")
        if output_tools.is_output(tool):
            return await self._judge_output(tool, call)
        try:
            restore = partial(data_in_arguments.restored, self._call, tool, call.arguments)
            restored = await run_in_thread(_size_of(call) if self._call.vault else 0, restore)
            given = arguments.from_model(restored)
            arguments.require_one_reading(tool, given, runtime.engine.argument_paths)
            try:
                spare = observing.sparing(self._call, "remove", Action.of_tool(tool, "propose", given))
                complete = arguments.complete(tool, given, self._call.user, with_defaults=False, spare=spare)
                use = ToolUse(tool, complete)
            except ProxyError:  # Only who may use a tool learns its schema.
                offer = await judge(self._call, Action.of_tool(tool, "offer"))
                if not offer.decision.allow:
                    return Judged(action, offer.decision)
                raise
            use.findings = await screen.kinds_in(self._call, use.arguments)
            judged = await judge(
                self._call, action := Action.of_tool(tool, "propose", use.arguments, use.findings)
            )
            if not judged.decision.allow:
                return judged
            trails.require_known_for(self._call, tool)
            if judged.decision.confirm and not await proposals.is_confirmed_later(self._call, use):
                await proposals.hold(self._call, self._model, use, call.stored_id, self._while_held)
            handed = await self._hand_over(use, judged, restored)
            call.edited = None if handed == call.arguments else handed
            return judged
        except Unreadable as error:
            return self._unreadable(name, error)
        except ProxyError as refusal:
            if refusal.code not in ("DENIED", "INVALID_ARGUMENTS", "APPROVAL_PENDING"):
                raise
            reasons = refusal.reasons or [
                {"part": "approval", "code": refusal.code, "message": refusal.message}
            ]
            return Judged(action, Decision(False, reasons))

    async def _judge_output(self, tool: Tool, call: ProposedToolCall) -> Judged:
        """Arguments that are not JSON pass too, since the framework then asks the model again."""
        given, size = None, _size_of(call)
        with suppress(Unreadable):
            given = arguments.from_model(await run_in_thread(size, partial(self.restored, call.arguments)))
        judged = await judge(self._call, Action.of_tool(tool, "propose", given))
        if judged.decision.confirm:
            return replace(judged, decision=judged.decision.unconfirmable())
        if judged.decision.allow:
            await run_in_thread(size, partial(self._mask_output, call))
        return judged

    def _mask_output(self, call: ProposedToolCall) -> None:
        given = call.arguments
        masked = self.mask(given) if isinstance(given, str) else answers.data(self._editor, given)
        call.edited = None if masked == given else masked

    async def _hand_over(self, use: ToolUse, judged: Judged, proposed: Any) -> Any:
        """The arguments as the product gets them. A tool that it runs itself has no door to treat them at."""
        call, model = self._call, self._model
        await links.note(call, use)
        if call.runtime.catalog.is_untrusted(use.tool):  # It taints what the provider stores of this turn.
            model.unkept = (*model.unkept, *((stored_id, None) for stored_id, _ in self._kept))
        treatments = treatments_of(call, judged.decision).get("tool_arguments")
        if use.tool.server or not treatments:
            return proposed
        treated = await data_in_arguments.treated(await data_in_arguments.editor_for(call, treatments), use)
        return proposed if treated is use.arguments else data_in_arguments.as_proposed(proposed, treated)

    def _unreadable(self, name: str, error: Unreadable) -> Judged:
        reason = {"part": "action", "code": "INVALID_ARGUMENTS", "message": f"It cannot be read: {error}."}
        action = Action.of_tool(self._call.runtime.catalog.named(name), "propose")
        return Judged(action, Decision(False, [reason]))


def _size_of(call: ProposedToolCall) -> int:
    return len(call.arguments if isinstance(call.arguments, str) else json_text.dump(call.arguments))


def _label_for(path: tuple[str, ...]) -> str:
    """Returns what the names of a member and of its parent say of its value."""
    return reduce(lambda outer, name: label_of(name, outer), path[-2:], "")

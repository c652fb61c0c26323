"""Places a model's call in its conversation, for its record. Nothing is granted or refused by it."""

from contextlib import suppress
from typing import Any

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats import places
from proxy.call import Call, ModelExchange
from proxy.features.transcripts import transcript
from proxy.features.transcripts.pending_tool_calls import EarlierRequest
from proxy.features.transcripts.transcript import Transcript
from proxy.tools import arguments

_LONGEST_COMPARED = 64 * 1024
_OF_WORDS = ("content", "text", "input", "prompt")


def read(call: Call) -> None:
    model = call.model
    if model is None or model.format.purpose != "generate":
        return
    if model.request.history.calls or model.request.stored:
        model.follows = call.runtime.turns.find(call.agent, _keys_of_request(call, model))
    if call.runtime.config.audit.text:
        model.prompt, model.answer = "" if model.follows else _last_words(model), Transcript()


def note_proposal(call: Call, model: ModelExchange, name: str, given: Any) -> None:
    call.runtime.turns.expect(call.agent, _key(call, name, given), _as_earlier(call, model))


def end(call: Call, model: ModelExchange) -> None:
    turns = call.runtime.turns
    if model.follows and call.outcome == "ok":  # The same history with a new question is a new trace.
        turns.forget(call.agent, _keys_of_request(call, model), model.follows)
    if model.proposals and model.answer_id:
        turns.expect(call.agent, _key(call, model.answer_id), _as_earlier(call, model))


def _as_earlier(call: Call, model: ModelExchange) -> EarlierRequest:
    return EarlierRequest(call.id, model.follows.origin if model.follows else call.id)


def _keys_of_request(call: Call, model: ModelExchange) -> list[int]:
    history = model.request.history
    keys = [_key(call, each) for each in model.request.stored[:1]]
    return [_key(call, history.tools_used[-1], history.calls[-1][1]), *keys] if history.calls else keys


def _key(call: Call, name: str, given: Any = None) -> int:
    """A product may write the arguments anew, in its own spacing and order."""
    user, spelling = call.user, b""
    if not isinstance(given, str) or len(given) <= _LONGEST_COMPARED:
        with suppress(Unreadable):
            spelling = json_text.dump_sorted(arguments.from_model(given))
    return hash((call.agent, user.tenant, user.id, user.trusted, call.stated.session, name, spelling))


def _last_words(model: ModelExchange) -> str:
    last: list[str] = []
    is_over = False
    for each in places.contents(model.body, model.format.shape):
        if each.author == "user" and isinstance(each.value, str) and each.key in _OF_WORDS:
            last, is_over = [] if is_over else last, False
            last.append(each.value[: transcript.READ_LENGTH])
        elif each.author != "user":
            is_over = True
    return "\n".join(last)

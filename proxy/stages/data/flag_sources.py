"""Names the message or the result that raised a flag, by its position and its tool, never by its text."""

from typing import Any

from adapters.formats.places import Content
from proxy.audit.wording import printable
from proxy.call import UNTRUSTED, Call, FlagSource, ModelExchange, Taint

_UNTRUSTED_RULE = "untrusted_tool"
_LONGEST_NAME = 128

Path = tuple[str | int, ...]


def in_prompt(call: Call, model: ModelExchange, content: Content, flag: str, rule: str) -> FlagSource:
    """Returns the source of a flag that screening raised for this part of a model's request."""
    what = "the user's message"
    if content.author == "result":
        results = model.format.results_in(model.body)
        name = next((each.name for each in results if any(t.owner is content.owner for t in each.texts)), "")
        what = _result_of(call, name)
    return FlagSource(flag, rule, f"{what} at {_position(model, content)}", call.id)


def in_result(call: Call, flag: str, rule: str) -> FlagSource:
    """Returns the source of a flag that screening raised for the result at a door."""
    return FlagSource(flag, rule, _result_of(call, call.action.name), call.id)


def untrusted(call: Call, name: str) -> Taint:
    """Returns the taint of an `untrusted` tool's result, with its position if the request shows it."""
    source = _result_of(call, name)
    if (model := call.model) and model.format.has_body:
        results = (each for each in model.format.results_in(model.body) if each.name == name and each.texts)
        if result := next(results, None):
            source += f" at {_position(model, result.texts[0])}"
    return Taint.raised_by(FlagSource(UNTRUSTED, _UNTRUSTED_RULE, source, call.id))


def awaited(call: Call, name: str) -> Taint:
    """Returns the taint of the result that an `untrusted` tool will give to the model's call."""
    return Taint.raised_by(
        FlagSource(UNTRUSTED, _UNTRUSTED_RULE, f"{_result_of(call, name)} for the call", call.id)
    )


def _result_of(call: Call, name: str) -> str:
    """A caller may put anything into a name, so it is masked, and only then cut."""
    shown = printable(call.runtime.scrubber.text(name[: 4 * _LONGEST_NAME])[:_LONGEST_NAME])
    return f"the result of '{shown}'" if name else "a tool's result"


def _position(model: ModelExchange, content: Content) -> str:
    """Returns a path such as messages[2].content[0]. It ends at its last index, so each key is the API's."""
    path = (*(_path_to(content.owner, model.body) or ()), content.key)
    last = max((index for index, step in enumerate(path) if isinstance(step, int)), default=0)
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path[: last + 1])[1:]


def _path_to(wanted: object, value: Any) -> Path | None:
    if value is wanted:
        return ()
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list) and (rest := _path_to(wanted, member)) is not None:
            return key, *rest
    return None

"""Rego's built-ins that compare, change, generate and write out arrays and objects."""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from proxy.policy.builtins import Builtins, deadline
from proxy.policy.builtins.values import MAX_GENERATED, Number, Set, integer, order_of, string, text_of

_POSITION = re.compile(r"0|[1-9][0-9]*")
_ESCAPED_BY_GO = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


def _subset(whole: Any, part: Any) -> bool:
    match whole, part:
        case dict(), dict():
            return all(key in whole and _holds(whole[key], each) for key, each in part.items())
        case list() | Set(), Set():
            return set(map(order_of, part)) <= set(map(order_of, whole))
        case list(), list():
            items, run = list(map(order_of, whole)), list(map(order_of, part))
            for start in range(len(items) - len(run) + 1):
                deadline.check()
                if items[start : start + len(run)] == run:
                    return True
            return False
    raise TypeError("the two are not collections of one type")


def _holds(whole: Any, part: Any) -> bool:
    is_nested = type(whole) is type(part) and isinstance(whole, dict | list | Set)
    return _subset(whole, part) if is_nested else order_of(whole) == order_of(part)


def _patch(document: Any, operations: Any) -> Any:
    if not isinstance(operations, list):
        raise TypeError("the operations are no array")
    for each in operations:
        deadline.check()
        path = _steps(each["path"])
        match each["op"]:
            case "add":
                document = _added(document, path, each["value"])
            case "remove":
                document = _removed(document, path)
            case "replace":
                document = _added(_removed(document, path) if path else None, path, each["value"])
            case "move" | "copy" as operation:
                value = _at(document, origin := _steps(each["from"]))
                document = _added(
                    _removed(document, origin) if operation == "move" else document, path, value
                )
            case "test" if order_of(_at(document, path)) == order_of(each["value"]):
                pass
            case _:
                raise ValueError("an operation is unknown, or its test failed")
    return document


def _steps(path: Any) -> list[Any]:
    if isinstance(path, list):
        return path
    parts = string(path).lstrip("/").split("/") if path != "" else []
    return [each.replace("~1", "/").replace("~0", "~") for each in parts]


def _key_in(parent: Any, step: Any, *, is_new: bool = False) -> Any:
    """Returns the key or the position that a step names. Raises LookupError if there is none."""
    if isinstance(parent, dict) and (is_new or step in parent):
        return step
    if isinstance(parent, Set):
        return list(map(order_of, parent)).index(order_of(step))
    if isinstance(parent, list):
        is_written = isinstance(step, str) and _POSITION.fullmatch(step)
        position = len(parent) if step == "-" else int(step) if is_written else integer(step)
        if 0 <= position < len(parent) + is_new:
            return position
    raise LookupError("the path leads nowhere")


def _at(document: Any, path: list[Any]) -> Any:
    for step in path:
        document = document[_key_in(document, step)]
    return document


def _changed(document: Any, path: list[Any], change: Callable[[Any], None]) -> Any:
    """Returns a copy in which the collection at the path is changed. A set is changed as a list."""
    copy = dict(document) if isinstance(document, dict) else list(document)
    if path:
        key = _key_in(document, path[0])
        copy[key] = _changed(document[key], path[1:], change)
    else:
        change(copy)
    return Set(copy) if isinstance(document, Set) else copy


def _added(document: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    parent = _at(document, path[:-1])
    is_own_key = isinstance(parent, Set) and order_of(path[-1]) == order_of(value)
    if isinstance(parent, Set) and not is_own_key:
        raise ValueError("the key of a set's item is that item")
    key = 0 if is_own_key else _key_in(parent, path[-1], is_new=True)
    return _changed(
        document,
        path[:-1],
        lambda copy: copy.update({key: value}) if isinstance(copy, dict) else copy.insert(key, value),
    )


def _removed(document: Any, path: list[Any]) -> Any:
    key = _key_in(_at(document, path[:-1]), path[-1])
    return _changed(document, path[:-1], lambda copy: copy.pop(key))


def _range_step(first: Any, last: Any, step: Any) -> list[int]:
    first, last, step = map(integer, (first, last, step))
    if step <= 0 or abs(last - first) // step >= MAX_GENERATED:
        raise ValueError("the step is not positive, or the range is too large")
    return list(range(first, last + 1, step) if first <= last else range(first, last - 1, -step))


def _as_json(value: Any, number: Callable[[Number], Any] = lambda each: each) -> Any:
    """Returns the value with arrays for its sets, and with strings for its keys, in order."""
    if isinstance(value, dict):
        named = {key if isinstance(key, str) else text_of(key): each for key, each in value.items()}
        return {key: _as_json(named[key], number) for key in sorted(named)}
    if isinstance(value, list | Set):
        return [_as_json(each, number) for each in value]
    return number(value) if isinstance(value, Number) else value


def _marshal_with_options(value: Any, options: dict[str, Any]) -> str:
    is_pretty = options.get("pretty", bool(options))
    if options.keys() - {"pretty", "prefix", "indent"} or not isinstance(is_pretty, bool):
        raise ValueError("an option is not valid")
    prefix, indent = string(options.get("prefix", "")), string(options.get("indent", "\t"))

    def written(part: Any, margin: str) -> str:
        if not part or not isinstance(part, dict | list):
            return text_of(part).translate(_ESCAPED_BY_GO)
        inner, colon = (margin + indent, ": ") if is_pretty else ("", ":")
        if isinstance(part, list):
            return f"[{','.join(inner + written(each, inner) for each in part)}{margin}]"
        pairs = (inner + written(key, "") + colon + written(each, inner) for key, each in part.items())
        return f"{{{','.join(pairs)}{margin}}}"

    return prefix + written(_as_json(value), f"\n{prefix}") if is_pretty else written(_as_json(value), "")


def _marshal_yaml(value: Any) -> str:
    plain = _as_json(value, lambda each: json.loads(each.literal))
    return yaml.safe_dump(plain, allow_unicode=True).removesuffix("...\n")


BUILTINS: Builtins = {
    "json.marshal_with_options": _marshal_with_options,
    "json.patch": _patch,
    "numbers.range_step": _range_step,
    "object.subset": _subset,
    "yaml.marshal": _marshal_yaml,
}

"""What is known of the result of a built-in, given what is known of its arguments."""

from dataclasses import replace

from proxy.policy.analysis.values import (
    Choice,
    Collection,
    Computed,
    Constant,
    Gathered,
    Member,
    Value,
    item_of,
    named_by,
)

_NUMBERS = (
    *("plus", "mul", "div", "rem", "abs", "round", "ceil", "floor", "count", "sum", "product", "to_number"),
    *("time.now_ns", "time.add_date", "time.parse_ns", "time.parse_rfc3339_ns", "time.parse_duration_ns"),
    *("units.parse", "units.parse_bytes", "indexof", "strings.count"),
)
_STRINGS = (
    *("lower", "upper", "concat", "sprintf", "format_int", "replace", "substring", "regex.replace"),
    *("trim", "trim_left", "trim_right", "trim_prefix", "trim_suffix", "trim_space"),
    *("time.format", "time.weekday"),
)
_TYPES = dict.fromkeys(_NUMBERS, "number") | dict.fromkeys(_STRINGS, "string")


def of_call(name: str, arguments: tuple[Value, ...]) -> Value:
    match name, arguments:
        case "object.get", (Collection() as table, Constant(str()) as key, default):
            return Choice((named_by(table, key), default))
        case "object.get", (Collection() as table, Member(), default):
            return Choice((item_of(table), default))
        case "object.get", _:
            return looked_up(arguments)
        case "object.keys", (Collection(keys),):
            return Collection(keys, keys)
        case "array.reverse" | "array.slice", (whole, *_) if isinstance(item := item_of(whole), Member):
            return Gathered(item)
        case "or", (Collection(_, first), Collection(_, second)):
            return Collection(first + second, first + second)
        case "minus", _ if any(getattr(each, "type", None) == "number" for each in arguments):
            return Computed("number")  # Otherwise it may be the difference of two sets.
    return Computed(_TYPES[name]) if name in _TYPES else None


def looked_up(arguments: tuple[Value, ...]) -> Member | None:
    """Returns the member of the input that `object.get` reads with these arguments, if that is certain."""
    match arguments:
        case Member() as whole, Constant() as name, default:
            names: tuple[Value, ...] = (name,)
        case Member() as whole, Collection(keys, items), default if not any(keys):
            names = items
        case _:
            return None
    found: Value = whole
    for each in names:
        found = named_by(found, each) if isinstance(each, Constant) and each.type == "string" else None
    return replace(found, defaults=(*found.defaults, default)) if isinstance(found, Member) else None

"""What is known of a Rego term before any input exists. None stands for a value that is not known."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Place(NamedTuple):
    """A position in a Rego file."""

    file: str
    row: int
    column: int


@dataclass(frozen=True)
class AnyKey:
    """A step of a path that is no constant string. Equal steps lead to the same element."""

    identity: Hashable


Path = tuple[str | AnyKey, ...]


@dataclass(frozen=True)
class Member:
    """The member of the input at a path."""

    path: Path
    has_default: bool = False
    """Whether another value takes its place when it is missing."""


@dataclass(frozen=True)
class Constant:
    """A string, a number, a boolean or null that is written in a rule."""

    value: str | float | bool | None
    type: str
    place: Place = field(compare=False)


@dataclass(frozen=True)
class Collection:
    """An array, a set or an object that is written in a rule. A set's keys are its items."""

    keys: "tuple[Value, ...]"
    items: "tuple[Value, ...]"


@dataclass(frozen=True)
class Choice:
    """Any one of several values."""

    options: "tuple[Value, ...]"


@dataclass(frozen=True)
class Gathered:
    """An array or a set of members of the input, which a comprehension or a rule gathers."""

    item: Member


Value = Member | Constant | Collection | Choice | Gathered | None

Conditions = Mapping[Path, frozenset[str]]
"""The strings, one of which the member at each path must be for a rule to apply."""

PREFIX = AnyKey("prefix")
"""The last step of a condition's path when the member need only start with one of the strings."""


def options_of(value: Value) -> list[Value]:
    if isinstance(value, Choice):
        return [each for option in value.options for each in options_of(option)]
    return [value]


def strings_of(value: Value) -> frozenset[str] | None:
    """Returns the strings that a value can be, or None unless it is made of constants."""
    constants = [each for each in options_of(value) if isinstance(each, Constant)]
    if len(constants) < len(options_of(value)):
        return None
    return frozenset(each.value for each in constants if isinstance(each.value, str))


def child_of(parent: Value, key: str | AnyKey) -> Value:
    """Returns what is known of `parent[key]`."""
    match parent:
        case Member():
            return replace(parent, path=(*parent.path, key))
        case Collection(keys, items) if isinstance(key, str):
            pairs = zip(map(strings_of, keys), items, strict=True)
            found = tuple(item for names, item in pairs if names is None or key in names)
            return found[0] if len(found) == 1 else Choice(found)
        case Collection(_, items):
            return Choice(items)
        case Choice(options):
            return Choice(tuple(child_of(each, key) for each in options))
        case Gathered(item) if isinstance(key, AnyKey):
            steps = (AnyKey((each, key)) if isinstance(each, AnyKey) else each for each in item.path)
            return replace(item, path=tuple(steps))
    return None


def both(first: Conditions, second: Conditions) -> Conditions:
    """Returns the conditions that hold when both of these do."""
    shared = {path: first[path] & second[path] for path in first.keys() & second if path[-1:] != (PREFIX,)}
    return {**first, **second, **shared}


def either(alternatives: list[Conditions]) -> Conditions:
    """Returns the conditions that hold whichever of these does."""
    paths = set.intersection(*map(set, alternatives)) if alternatives else ()
    return {path: frozenset().union(*(each[path] for each in alternatives)) for path in paths}

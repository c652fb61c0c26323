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
    known: "frozenset[tuple[Path, frozenset[str]]]" = frozenset()
    """The conditions by which a comprehension or a rule chose the element, with paths that start from it."""


Path = tuple[str | AnyKey, ...]

KIND: Path = ("action", "kind")
NAME: Path = ("action", "name")
STAGE: Path = ("action", "stage")


@dataclass(frozen=True)
class Member:
    """The member of the input at a path."""

    path: Path
    defaults: "tuple[Value, ...]" = ()
    """The values that may take its place when it is missing."""
    origin: Place | None = field(default=None, compare=False)
    """The place where the last name in its path is written."""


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


@dataclass(frozen=True)
class Computed:
    """The result of a built-in, of which only the type is known."""

    type: str


Value = Member | Constant | Collection | Choice | Gathered | Computed | None

Conditions = Mapping[Path, frozenset[str]]
"""The strings, one of which the member at each path must be for a rule to apply."""

IMPOSSIBLE: Conditions = {KIND: frozenset()}
"""The conditions that no input meets."""

TRUE = frozenset({"true"})
"""The condition on a member of a tool's descriptor that a rule tests by itself."""

PREFIX = AnyKey("prefix")
"""The last step of a condition's path when the member need only start with one of the strings."""


def text_of(path: Path) -> str:
    """Returns a path as a rule would write it."""
    return "input" + "".join(map(_text_of_step, path))


def _text_of_step(step: str | AnyKey) -> str:
    if isinstance(step, AnyKey):
        return "[_]"
    return f".{step}" if step.isascii() and step.isidentifier() else f'["{step}"]'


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
            defaults = tuple(child_of(each, key) for each in parent.defaults)
            return replace(parent, path=(*parent.path, key), defaults=defaults)
        case Collection(keys, items) if isinstance(key, str):
            pairs = zip(map(strings_of, keys), items, strict=True)
            found = tuple(item for names, item in pairs if names is None or key in names)
            return found[0] if len(found) == 1 else Choice(found)
        case Collection(_, items):
            return Choice(items)
        case Choice(options):
            return Choice(tuple(child_of(each, key) for each in options))
        case Gathered(item) if isinstance(key, AnyKey):
            steps = (
                replace(each, identity=(each, key)) if isinstance(each, AnyKey) else each
                for each in item.path
            )
            return replace(item, path=tuple(steps))
    return None


def item_of(collection: Value) -> Value:
    """Returns what is known of any one item of a collection."""
    return child_of(collection, AnyKey("item"))


def named_by(parent: Value, name: Constant) -> Value:
    """Returns what is known of `parent[name]`, with the place where the name is written."""
    child = child_of(parent, str(name.value))
    return (
        replace(child, origin=name.place)
        if isinstance(parent, Member) and isinstance(child, Member)
        else child
    )


def chosen_by(member: Member, conditions: Conditions) -> Member:
    """Returns the member with the conditions on each element in its path, for use outside their body."""
    steps = list(member.path)
    for end, step in enumerate(member.path, 1):
        if isinstance(step, AnyKey):
            own = {(path[end:], each) for path, each in conditions.items() if path[:end] == member.path[:end]}
            steps[end - 1] = replace(step, known=step.known | own)
    return replace(member, path=tuple(steps))


def conditions_in(path: Path) -> Conditions:
    """Returns the conditions by which the elements in a path were chosen."""
    found: Conditions = {}
    for end, step in enumerate(path, 1):
        for rest, strings in step.known if isinstance(step, AnyKey) else ():
            found = both(found, {(*path[:end], *rest): strings})
    return found


def both(first: Conditions, second: Conditions) -> Conditions:
    """Returns the conditions that hold when both of these do."""
    shared = {path: first[path] & second[path] for path in first.keys() & second if path[-1:] != (PREFIX,)}
    return {**first, **second, **shared}


def either(alternatives: list[Conditions]) -> Conditions:
    """Returns the conditions that hold whichever of these does."""
    alternatives = [each for each in alternatives if each.get(KIND, True)] or alternatives[:1]
    paths = set.intersection(*map(set, alternatives)) if alternatives else ()
    return {path: frozenset().union(*(each[path] for each in alternatives)) for path in paths}

"""Checks that each member that a rule reads can be in the input, and finds its schema."""

from typing import NamedTuple

from adapters.json_text import JsonObject
from adapters.schemas import shared_schemas
from proxy.policy.analysis.usage import Read
from proxy.policy.analysis.values import KIND, STAGE, AnyKey, Conditions, Path, both, conditions_in, text_of
from proxy.policy.lint.findings import Doubt, Findings
from proxy.policy.lint.shapes import Shape
from proxy.policy.lint.tools import Candidates, KnownTools
from proxy.policy.lint.typos import advice_for, resembled_by, typo_of

Steps = list[str | AnyKey]
_OFFER, _EXECUTE = frozenset({"offer"}), frozenset({"execute"})


class Lookup(NamedTuple):
    """The result of following a path: the shapes that its member may have, or why there is none."""

    shapes: list[Shape]
    fault: str | None = None
    tools: Candidates | None = None
    """The tools whose schemas the shapes come from."""


class _Missing(NamedTuple):
    """A name in a path that none of the shapes at that point lists."""

    name: str
    shapes: list[Shape]

    @property
    def known(self) -> set[str]:
        return {name for each in self.shapes for name in each.names()}

    @property
    def is_certain(self) -> bool:
        return not any(each.is_open() for each in self.shapes)

    def described(self, lack: str, plural: str) -> str:
        types = {kind for each in self.shapes for kind in each.types() or ["object"]}
        if "object" in types:
            return f"{lack}; {advice_for(self.name, self.known, plural)}"
        advice = "; write `[_]` for any of its items" * ("array" in types)
        return f"a value of the type {' or '.join(sorted(types))} has no member `{self.name}`{advice}"


class MemberChecks:
    """Follows paths through the input's schema, and on through the schemas of the tools."""

    def __init__(self, input_schema: JsonObject, tools: KnownTools | None) -> None:
        self._input, self.tools = Shape.of(input_schema), tools

    def check(self, read: Read, found: Findings) -> None:
        path = read.path
        if fault := self._absence(path, read.conditions):
            path = path[:2]
        elif fault := self.look_up(path, read.conditions).fault:
            while self.look_up(path[:-1], read.conditions).fault == fault:
                path = path[:-1]
        message = fault and type(fault)(f"{text_of(path)}: {fault}")
        found.add(read.place, message, text_of(read.path), read.origin)

    def _absence(self, path: Path, conditions: Conditions) -> str | None:
        """Returns why the input lacks this member for the actions that meet the conditions."""
        keeps_no_history = self.tools is not None and self.tools.config.policy.history is False
        match path:
            case ("action", "arguments", *_) | ("context", "totals", *_) if conditions.get(STAGE) == _OFFER:
                return f"a tool has no {path[1]} at the stage `offer`; use `propose` and `execute`"
            case ("action", "arguments" | "stage", *_) if "tool" not in conditions.get(KIND, {"tool"}):
                return f"only an action of the kind `tool` has `{path[1]}`"
            case ("context", "history", *_) if keeps_no_history:
                return "no history is kept; remove `policy.history: false`"
            case ("context", "tools_used" | "steps" | "failures", *_) if keeps_no_history:
                return self._at_an_endpoint(conditions)
        return None

    def _at_an_endpoint(self, conditions: Conditions) -> str | None:
        """Returns the fault of a rule that needs the conversation for a call that comes without one."""
        assert self.tools is not None
        tools, stages = self.tools.under(conditions), conditions.get(STAGE, {"execute"})
        is_served = tools.is_chosen and any(each.server for each in tools.declared)
        if "execute" in stages and (is_served or conditions.get(STAGE) == _EXECUTE):
            return "no earlier call is known at a tool's endpoints; remove `policy.history: false`"
        return None

    def look_up(self, path: Path, conditions: Conditions) -> Lookup:
        match path:
            case ("action", "arguments", *steps) if self.tools and steps:
                return _in_arguments(self.tools.under(conditions), steps)
            case ("context", "history", AnyKey(), "arguments" | "result" as part, *steps) if self.tools:
                tools = self.tools.under(both(conditions, conditions_in(path)), (*path[:3], "tool"))
                return _in_history(tools, str(part), steps)
        shapes, missing = _followed([self._input], list(path))
        if missing and missing.is_certain:
            return Lookup([], missing.described(f"unknown field `{missing.name}`", "fields here"))
        return Lookup(shapes)


def _in_arguments(tools: Candidates, steps: Steps) -> Lookup:
    own = [Shape.of(each.parameters) for each in tools.declared]
    shapes, missing = _followed(own, steps)
    if missing is None:
        typed = [each for each in shapes if each.types() is not None]
        if tools.is_named or len(typed) in (0, len(shapes)):
            return Lookup(shapes, tools=tools)
        return Lookup(
            typed, tools=tools._replace(has_undeclared=True)
        )  # An untyped tool is as good as unknown.
    fault = missing.described(tools.lack(f"the argument `{missing.name}`"), "arguments here")
    if missing.is_certain and not tools.has_undeclared:
        # A rule that names no tool may be meant for those that are added later.
        is_wrong = tools.is_named or resembled_by(missing.name, missing.known)
        return Lookup([], fault if is_wrong else Doubt(fault))
    # Some tool may take any name. Only where the rule is for declared tools too does a typo of theirs count.
    closed = {name for each in missing.shapes if not each.is_open() for name in each.names()}
    known = missing.known if tools.is_named and not tools.has_undeclared else closed
    return Lookup([], fault) if typo_of(missing.name, known) else Lookup(shapes, tools=tools)


def _in_history(tools: Candidates, part: str, steps: Steps) -> Lookup:
    kept = {tool: getattr(tool.settings.remember, part, ()) for tool in tools.declared}
    keepers = [
        tool for tool, paths in kept.items() if any(_overlaps(steps, each.split(".")) for each in paths)
    ]
    if not keepers:
        if tools.is_chosen and not tools.declared:
            return Lookup(
                [], "nothing is remembered of a tool that is not declared; declare it with `remember`"
            )
        written = ".".join(each for each in steps if isinstance(each, str))
        lack = tools.lack(f"{f'`{written}`' if written else 'a field'} in `remember.{part}`")
        known = {each for paths in kept.values() for each in paths}
        advice = advice_for(written, known, "remembered fields") if known else "add the field there"
        return Lookup([], f"{lack}; {advice}")
    tools = tools._replace(declared=keepers, has_undeclared=False)
    if part == "arguments":
        return _in_arguments(tools, steps)
    returned = [shared_schemas.self_contained(each.settings.returns, each.shared) for each in keepers]
    shapes, missing = _followed(list(map(Shape.of, returned)), steps)
    if missing and typo_of(missing.name, missing.known):  # A result may have more than its schema lists.
        return Lookup([], missing.described(tools.lack(f"`{missing.name}` in `returns`"), "fields here"))
    return Lookup(shapes, tools=tools)


def _overlaps(steps: Steps, kept: list[str]) -> bool:
    """Returns whether one path leads into the other. A remembered path goes through every item of a list."""
    if not steps or not kept:
        return True
    if isinstance(steps[0], AnyKey):
        return _overlaps(steps[1:], kept) or _overlaps(steps[1:], kept[1:])
    return steps[0] == kept[0] and _overlaps(steps[1:], kept[1:])


def _followed(shapes: list[Shape], steps: Steps) -> tuple[list[Shape], _Missing | None]:
    """Returns the shapes at the end of the steps, and the first name that no shape on the way lists."""
    missing = None
    for step in steps:
        if isinstance(step, AnyKey):
            shapes = [each.element() for each in shapes]
            continue
        if shapes and not any(step in each.names() for each in shapes):
            own = _Missing(step, shapes)
            missing = own if missing is None or (own.is_certain and not missing.is_certain) else missing
        shapes = [each.member(step) for each in shapes if step in each.names() or each.is_open()]
    return shapes, missing

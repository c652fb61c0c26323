"""Checks that the types of an operator's or a built-in's arguments let it work."""

import json

from proxy.policy.analysis.inference import EQUALITIES, MEMBERSHIP
from proxy.policy.analysis.usage import Call, Read
from proxy.policy.analysis.values import (
    AnyKey,
    Computed,
    Constant,
    Member,
    Value,
    item_of,
    options_of,
    text_of,
)
from proxy.policy.lint.findings import Doubt, Findings
from proxy.policy.lint.members import Lookup, MemberChecks

_ORDERINGS = ("gt", "gte", "lt", "lte")
_ARITHMETIC = ("plus", "minus", "mul", "div", "rem", "abs", "round", "ceil", "floor")
_OF_STRINGS = ("startswith", "endswith", "contains", "lower", "upper", "split", "regex.match")
_TAKES = dict.fromkeys(_ARITHMETIC, "number") | dict.fromkeys(_OF_STRINGS, "string")
_COLLECTIONS = frozenset({"array", "object"})
_CONVERSIONS = {
    ("string", "number"): "convert it with `to_number`, or correct its declared type",
    ("number", "string"): "compare it with a number, without quotes",
    ("boolean", "string"): "write `true` or `false` without quotes",
    ("array", "number"): "use `count`",
    ("array", "string"): "use `in`, or `some item in`",
}


class ComparisonChecks:
    """The checks of the types in one program."""

    def __init__(self, members: MemberChecks, calls: list[Call]) -> None:
        self._members = members
        self._tested: dict[str, dict[str, set[str]]] = {}
        """The types for which each file tests each member. One that handles several has a branch for each.

        That excuses nothing in another file, or a copied recipe would turn the check off for all the rules.
        """
        self._spellings: dict[tuple[str, str, str], set[str]] = {}
        """The types in which a file writes one value for a member, such as `true` and `"true"`."""
        for call in calls:
            match call.arguments:
                case (Member(path),) if call.name.startswith("is_"):
                    by_file = self._tested.setdefault(text_of(path), {})
                    by_file.setdefault(call.place.file, set()).add(call.name.removeprefix("is_"))
                case (Member(path), Constant() as value) | (Constant() as value, Member(path)):
                    key = call.place.file, text_of(path), _spelt(value)
                    self._spellings.setdefault(key, set()).add(value.type)

    def check(self, call: Call, found: Findings) -> None:
        match call.arguments:
            case left, right if call.name in _ORDERINGS:
                # It decides wrongly for every call that gets here, so no other use of a helper excuses it.
                if fault := self._misordered(left, right, call):
                    found.add(call.place, fault, fault)
            case left, right if call.name in (*EQUALITIES, "neq"):
                found.add(call.place, self._unequal(left, right, call), call.name)
            case left, right if call.name == MEMBERSHIP:
                fault = self._not_a_collection(right, call) or self._unequal(left, item_of(right), call)
                found.add(call.place, fault, call.name)
            case (items,) if call.name in ("sum", "product"):
                found.add(call.place, self._wrong_type(item_of(items), "number", call), call.name)
        if wanted := _TAKES.get(call.name):
            for number, each in enumerate(call.arguments[:2]):
                found.add(call.place, self._wrong_type(each, wanted, call), (call.name, number))

    def check_items(self, read: Read, found: Findings) -> None:
        """Checks that each member whose items a rule reads is a collection."""
        for end in (at for at, step in enumerate(read.path) if isinstance(step, AnyKey)):
            whole = Member(read.path[:end])
            call = Call("items", (whole,), read.conditions, read.place)
            types, fault = self._types_of(whole, call), None
            if types and _COLLECTIONS.isdisjoint(types | self._tested_beside(call, whole)):
                fault = f"{_described(whole, types)} has no items, so the rule finds nothing in it"
                if whole.path[:2] == ("context", "totals"):
                    fault += "; it is already the total of this call's own counter"
                fault = Doubt(fault) if self._may_be_for_other_tools(call) else fault
            found.add(read.place, fault, ("items", text_of(whole.path)), read.origin)

    def _tested_beside(self, call: Call, member: Member) -> set[str]:
        return self._tested.get(text_of(member.path), {}).get(call.place.file, set())

    def _misordered(self, left: Value, right: Value, call: Call) -> str | None:
        for own, other in ((left, right), (right, left)):
            others = self._types_of(other, call)
            for types in self._types_by_tool(own, call):
                if others and types and not types & others:
                    fault = f"{_described(own, types)} is compared with {_described(other, others)}"
                    fault += (
                        f", and Rego orders such values by their types alone{_advice(own, types, others)}"
                    )
                    return Doubt(fault) if self._may_be_for_other_tools(call, is_ordering=True) else fault
        return None

    def _unequal(self, left: Value, right: Value, call: Call) -> str | None:
        member, value = (left, right) if isinstance(left, Member) else (right, left)
        one, other = self._types_of(member, call), self._types_of(value, call)
        if not isinstance(member, Member) or not one or not other or one & other:
            return None
        if value in member.defaults:
            return None
        if isinstance(value, Constant):
            # A general test for an empty value lists that of each type.
            is_empty = not value.value and call.is_in_a_function
            spellings = self._spellings.get((call.place.file, text_of(member.path), _spelt(value)), set())
            if is_empty or one & spellings:
                return None
        fault = f"{_described(member, one)} is compared with {_described(value, other)}"
        fault += f", and the two can never be equal{_advice(member, one, other)}"
        return Doubt(fault) if self._may_be_for_other_tools(call) else fault

    def _not_a_collection(self, value: Value, call: Call) -> str | None:
        if isinstance(value, Member) and self._types_of(value, call) == {"string"}:
            fault = f"`in` finds nothing in {_described(value, {'string'})}; use `contains` or `==`"
            return Doubt(fault) if self._may_be_for_other_tools(call) else fault
        return None

    def _wrong_type(self, value: Value, wanted: str, call: Call) -> str | None:
        types = self._types_of(value, call) if isinstance(value, Member) else None
        if not types or wanted in types:
            return None
        fault = f"{_described(value, types)} is used as a {wanted}, so the expression has no value"
        is_number = types == {"number"}
        fault += '; convert it with `sprintf("%v", ...)`' if is_number else _advice(value, types, {wanted})
        is_guarded = isinstance(value, Member) and any(
            wanted in each for each in self._tested.get(text_of(value.path), {}).values()
        )
        return Doubt(fault) if is_guarded or self._may_be_for_other_tools(call) else fault

    def _look_up(self, member: Member, call: Call) -> Lookup:
        return self._members.look_up(member.path, call.conditions)

    def _may_be_for_other_tools(self, call: Call, *, is_ordering: bool = False) -> bool:
        """Returns whether the rule may be meant only for tools whose types are not known.

        An ordering that is meant for those still decides wrongly for the declared tools that reach it.
        """
        members = [each for each in call.arguments if isinstance(each, Member)]
        if not any(own.has_undeclared for each in members if (own := self._look_up(each, call).tools)):
            return False
        return not is_ordering or bool(self._members.tools and self._members.tools.are_chosen_unseen)

    def _types_by_tool(self, value: Value, call: Call) -> list[set[str] | None]:
        """Returns the types of a value, apart for each tool that has it, unless a rule tells types apart."""
        if not isinstance(value, Member) or text_of(value.path) in self._tested:
            return [self._types_of(value, call)]
        return [each.types() for each in self._look_up(value, call).shapes]

    def _types_of(self, value: Value, call: Call) -> set[str] | None:
        """Returns the types besides null that a value may have, or None if they are not known."""
        found: set[str] = set()
        for each in options_of(value):
            if isinstance(each, Constant | Computed):
                found.add(each.type)
                continue
            if not isinstance(each, Member):
                return None
            types = [shape.types() for shape in self._look_up(each, call).shapes]
            own = {kind for kinds in types for kind in kinds or ()}
            tested = self._tested_beside(call, each)
            if not types or None in types or (tested & own and tested - own):
                return None
            found |= own
        return found - {"null"}


def _spelt(constant: Constant) -> str:
    return constant.value if isinstance(constant.value, str) else json.dumps(constant.value)


def _described(value: Value, types: set[str]) -> str:
    kinds = " or ".join(sorted(types))
    if isinstance(value, Constant):
        return f"the {kinds} {json.dumps(value.value, ensure_ascii=False)}"
    if isinstance(value, Member):
        return f"the {kinds} {text_of(value.path)}"
    return f"{'an' if kinds[0] in 'ao' else 'a'} {kinds}"


def _advice(value: Value, types: set[str], wanted: set[str]) -> str:
    """Returns the end of a message about a value that does not have the type of the other side."""
    match value:
        case Member(("context", "time") | ("context", "history", _, "time")):
            return "; convert it with `time.parse_rfc3339_ns`"
        case Member(("context", "history", _)):
            return "; use a member of the call, such as `tool`"
        case Constant(str()) if wanted == {"number"}:
            return "; write the number without quotes"
    return f"; {_CONVERSIONS.get((min(types), min(wanted)), 'give both sides one type')}"

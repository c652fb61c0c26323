"""Checks that a member of the input can be each string that a rule compares it with."""

from collections.abc import Container

from proxy.policy.analysis.inference import EQUALITIES, MEMBERSHIP, PREFIX_TESTS
from proxy.policy.analysis.usage import Call
from proxy.policy.analysis.values import (
    Collection,
    Constant,
    Member,
    Place,
    Value,
    item_of,
    options_of,
    text_of,
)
from proxy.policy.lint.findings import Doubt, Findings
from proxy.policy.lint.members import MemberChecks
from proxy.policy.lint.names import NameChecks
from proxy.policy.lint.typos import advice_for, resembled_by, typo_of


class ValueChecks:
    """The checks of the strings that rules write, each at the place where it is written."""

    def __init__(self, members: MemberChecks, names: NameChecks | None, delegators: Container[str]) -> None:
        self._members, self._names, self._delegators = members, names, delegators

    def check(self, call: Call, found: Findings) -> None:
        match call.arguments:
            case left, right if call.name in (*EQUALITIES, "neq"):
                self._equality(left, right, call, found)
            case left, right if call.name == MEMBERSHIP:
                self._equality(left, item_of(right), call, found)
            case left, right if call.name in ("and", "minus"):
                self._equality(item_of(left), item_of(right), call, found)
            case Member(path), right if call.name in PREFIX_TESTS and self._names:
                written = _strings_in(item_of(right) if isinstance(right, Collection) else right)
                for text, place in written:
                    found.add(place, self._names.fault_in_prefix(path, text), ("value", text))

    def _equality(self, left: Value, right: Value, call: Call, found: Findings) -> None:
        for member, other in ((left, right), (right, left)):
            if isinstance(member, Member):
                written = _strings_in(other)
                beside = {text for text, _ in written}
                defaults = {text for each in member.defaults for text, _ in _strings_in(each)}
                for text, place in written:
                    fault = None if text in defaults else self._impossible(member, text, beside, call)
                    found.add(place, fault or self._evadable(member, text, call), ("value", text))

    def _evadable(self, member: Member, text: str, call: Call) -> Doubt | None:
        """Returns a warning for a rule about one agent that the agent would escape by delegating."""
        if member.path != ("agent", "id") or text not in self._delegators or call.name == "neq":
            return None
        advice = f'to cover them too, write `"{text}" in input.agent.chain`'
        return Doubt(f"input.agent.id is not `{text}` in the calls that this agent delegates; {advice}")

    def _impossible(self, member: Member, text: str, beside: set[str], call: Call) -> str | None:
        """Returns why the member is never this string. The rule also accepts the strings `beside`."""
        if self._names and (fault := self._names.fault_in(member.path, text, beside, call.conditions)):
            return fault
        lookup = self._members.look_up(member.path, call.conditions)
        listed = [each.strings() for each in lookup.shapes]
        known = {value for each in listed for value in each or ()}
        if None in listed or not known or text in known:
            return None
        fault = f"{text_of(member.path)} is never `{text}`; {advice_for(text, known, 'values')}"
        if lookup.tools:  # A rule may guard against a value that a tool will take one day.
            return fault if typo_of(text, known - beside) else None
        # A list or a table may have a spare entry beside the real ones.
        return fault if known.isdisjoint(beside) or resembled_by(text, known - beside) else Doubt(fault)


def _strings_in(value: Value) -> list[tuple[str, Place]]:
    constants = (each for each in options_of(value) if isinstance(each, Constant))
    return [(each.value, each.place) for each in constants if isinstance(each.value, str)]

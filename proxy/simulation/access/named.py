"""Finds the tools, models, users, tenants and roles that an operator's rules single out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from proxy.config.sections.policy import Policy
from proxy.policy import compiler
from proxy.policy.analysis import documents
from proxy.policy.analysis.inference import EQUALITIES, MEMBERSHIP, PREFIX_TESTS
from proxy.policy.analysis.syntax import Program
from proxy.policy.analysis.usage import Call, Usage
from proxy.policy.analysis.values import NAME, Collection, Constant, Member, Value, item_of, options_of
from proxy.simulation.simulator import Simulator


class Named(NamedTuple):
    """The strings, in the rules or in their data files, that the rules compare with the input."""

    actions: set[str]
    users: set[str]
    tenants: set[str]
    roles: set[str]


def named_by(sides: Sequence[Simulator]) -> Named:
    """Returns what the rules of any side single out. Nothing is known of a bundle's or a server's rules."""
    found = Named(set(), set(), set(), set())
    for side in sides:
        found.actions.update(side.reach.texts)
        found.roles.update(side.reach.roles)
        for call in _calls_in(side.config.policy):
            for member, text in _compared_in(call):
                match member.path:
                    case path if path == NAME:
                        found.actions.add(text)
                    case ("user", "id"):
                        found.users.add(text)
                    case ("user", "tenant"):
                        found.tenants.add(text)
                    case ("user", "roles", _):
                        found.roles.add(text)
    return found


def _calls_in(settings: Policy) -> list[Call]:
    if not settings.dir:
        return []
    files = compiler.user_files(settings)
    usage = Usage(Program(compiler.with_the_stock(files)), documents.data_in(files))
    return [each for each in usage.calls if each.place.file in files]


def _compared_in(call: Call) -> Iterator[tuple[Member, str]]:
    sides: tuple[Value, Value]
    match call.arguments:
        case left, right if call.name == MEMBERSHIP or (
            call.name in PREFIX_TESTS and isinstance(right, Collection)
        ):
            sides = left, item_of(right)
        case left, right if call.name in (*EQUALITIES, "neq", *PREFIX_TESTS):
            sides = left, right
        case _:
            return
    for member, other in (sides, sides[::-1]):
        for each in options_of(other):
            match member, each:
                case Member() as compared, Constant(str(text)) if text:
                    yield compared, text

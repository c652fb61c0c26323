"""Works out which running totals a call counts toward, and by how much. It keeps no state.

An amount is a whole number of 10^-18, as money is, so that no sum is rounded.
"""

import decimal
import hashlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.schemas import json_schema
from proxy import money
from proxy.config import selectors
from proxy.config.sections.calls import Calls
from proxy.config.sections.totals import Total
from proxy.config.selectors import What, Who
from proxy.identity.caller import User
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.tools.catalog import Catalog, Tool, spelling_for_models

SLOTS = 1440
"""The number of slots in a window. The amounts of one slot expire together, which bounds a counter's size."""
MAX_AMOUNT = 10**30
PROPOSAL_KEPT_FOR = 600.0
"""The seconds for which a proposal keeps room for an execution that Sidegate would see, and count anyway."""
_CACHED = 4096
_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,40}(?:\.[0-9]{1,40})?")
_ROUNDING_UP = decimal.Context(prec=60, rounding=decimal.ROUND_CEILING)
_MISSING = object()


class Charge(NamedTuple):
    """The amount that one call adds to one counter of a total."""

    name: str
    """The name of the total."""
    counter: str
    """The key of the counter, which is the same for all calls that `per` counts together."""
    amount: int
    """It is zero for a call that is only shown the total."""
    window: float
    proposal: str = ""
    """The key that a proposal and its execution share. It is empty if Sidegate does not run the tool."""
    awaits_execution: bool = False
    """Whether this is the proposal of such a tool."""

    @property
    def lifetime(self) -> float:
        """The seconds for which the amount counts. A proposal that nobody executes must not use up a day."""
        return min(self.window, PROPOSAL_KEPT_FOR) if self.awaits_execution else self.window

    @property
    def slot_length(self) -> int:
        """The milliseconds in each slot of the window."""
        return max(int(self.window * 1000) // SLOTS, 1)

    def expiry_at(self, now: float) -> int:
        """Returns the millisecond at which an amount that is added now expires, at the end of a slot."""
        return math.ceil((now + self.lifetime) * 1000 / self.slot_length) * self.slot_length


class InvalidAmount(Exception):
    """A call has no amount that can be counted. Sending it uncounted would get around the total."""

    def denial(self) -> Decision:
        return Decision(False, [{"part": "action", "code": "INVALID_AMOUNT", "message": str(self)}])


class _Match(NamedTuple):
    name: str
    total: Total
    counter: str
    is_counted: bool


class Totals:
    """The totals of one configuration."""

    def __init__(self, totals: Mapping[str, Total], catalog: Catalog) -> None:
        self._totals, self._catalog = totals, catalog
        self._tells_sessions_apart = any(
            "session" in each.per
            or any(named and named.session for named in (each.only, each.unless, each.shown_to))
            for each in totals.values()
        )
        self.may_concern_models = any(
            (each.shown_to and _may_select_models(each.shown_to))
            or (not each.sum and _may_select_models(each.only))
            for each in totals.values()
        )
        self._matches = lru_cache(_CACHED)(self._find_matches)

    def charges(
        self, agent: str, user: User, session: str | None, action: Action, delegators: Sequence[str] = ()
    ) -> list[Charge]:
        """Returns a charge for each counter that policy sees with this action. Raises InvalidAmount.

        A delegated call also counts as a call of each delegator, and once in a counter that they share.
        """
        details, tool = action.details or {}, action.tool
        if action.stage == "offer":
            return []
        if tool and not (tool.is_declared or tool.server):
            tool = next(iter(self._catalog.behind_a_prefix(tool)), tool)
        who = (agent, user.tenant, user.trusted_tenant, user.id)
        charges = []
        what = self._what(action, tool, session if self._tells_sessions_apart else None)
        matches = self._matches(who, what)
        if delegators:
            of_chain = [*matches, *(x for each in delegators for x in self._matches((each, *who[1:]), what))]
            matches = list({x.counter: x for x in sorted(of_chain, key=lambda x: x.is_counted)}.values())
        for name, total, counter, is_counted in matches:
            if not is_counted or details.get("descriptor", {}).get("discovery"):
                amount = 0
            elif tool and total.sum:
                amount = _amount(total, tool, details.get("arguments") or {})
            else:
                amount = money.ONE
            proposal = _digest(agent, tool.name, str(amount)) if tool and tool.server and amount else ""
            awaits_execution = bool(proposal) and action.stage == "propose"
            charges.append(Charge(name, counter, amount, total.window, proposal, awaits_execution))
        return charges

    def _what(self, action: Action, tool: Tool | None, session: str | None) -> What:
        if tool:
            names = tool.name, spelling_for_models(tool.name), *tool.settings.aliases
            if action.name != tool.name:  # The client has added a prefix.
                names += (action.name,)
            return None, names, tool.settings.upstream, "write" if tool.is_write else "read", session
        if action.kind == "model":
            return action.name, None, action.upstream, None, session
        permission = (action.details or {}).get("descriptor", {}).get("permission")
        return None, None, action.upstream, "read" if permission == "read_only" else "write", session

    def _find_matches(self, who: Who, what: What) -> Sequence[_Match]:
        names = selectors.names_in(who, what)
        keys, found = selectors.keys_in(who, names), []
        for name, total in self._totals.items():
            per = sorted(set(total.per))
            has_amount = not total.sum or "tool" in names
            is_counted = has_amount and selectors.selects(total.only, total.unless, names)
            is_shown = is_counted or (total.shown_to and selectors.selects(total.shown_to, None, names))
            if is_shown and keys.keys() >= set(per):
                counter = _digest(name, total.sum, per, [keys[each] for each in per])
                found.append(_Match(name, total, counter, is_counted))
        return found


def _may_select_models(named: Calls | None) -> bool:
    return not (named and (named.tool or named.access))


def as_input(charges: Sequence[Charge], sums: Sequence[int]) -> JsonObject:
    """Returns `input.context.totals`, given each counter's value. A total shows its highest counter."""
    highest: dict[str, int] = {}
    for charge, total in zip(charges, sums, strict=True):
        highest[charge.name] = max(total, highest.get(charge.name, total))
    return {name: _as_number(total) for name, total in highest.items()}


def _as_number(amount: int) -> int | float:
    """Returns an amount for JSON. One with more digits than a float has is rounded up, never down."""
    whole, fraction = divmod(amount, money.ONE)
    if not fraction:
        return whole
    nearest = amount / money.ONE
    is_below = decimal.Decimal(repr(nearest)) < decimal.Decimal(money.text(amount))
    return math.nextafter(nearest, math.inf) if is_below else nearest


def _amount(total: Total, tool: Tool, arguments: JsonObject) -> int:
    assert total.sum is not None
    path = total.sum.split(".")
    values = list(_values_at(arguments, path))
    if _MISSING in values:  # The tool will use its default.
        values = list(
            _values_at(json_schema.with_defaults(arguments, tool.parameters, tool.parameters), path)
        )
    if values == [_MISSING] and not _takes_the_amount(total, tool, path[0]):
        return 0
    try:
        return sum(map(_units, values))
    except (ValueError, ArithmeticError):
        raise InvalidAmount(
            f"The argument '{total.sum}' of '{tool.name}' counts toward a running total, so it must be "
            "given under that name, as a number that is not negative."
        ) from None


def _takes_the_amount(total: Total, tool: Tool, argument: str) -> bool:
    """Returns whether the tool has this argument, so that leaving it out may mean "all" to the tool."""
    if tool.settings.parameters.get("properties"):
        return argument in tool.properties
    return bool(total.only and total.only.tool and not any("*" in each for each in total.only.tool)) or (
        argument in tool.properties
    )


def _values_at(value: Any, path: list[str]) -> Iterator[Any]:
    """Yields each value at the path, going through every item of a list."""
    # An empty list is no amount. A form leaves it out, and the tool may then take "all".
    if isinstance(value, list) and (value or path):
        for item in value:
            yield from _values_at(item, path)
    elif not path:
        yield value
    elif not isinstance(value, dict):
        yield None
    else:
        name = path[0]
        # Many services read `Amount` as `amount`.
        if any(each != name and each.casefold() == name.casefold() for each in value):
            yield None
        yield from _values_at(value[name], path[1:]) if name in value else (_MISSING,)


def _units(value: Any) -> int:
    """Returns a number, or a decimal in a string, as an amount. It raises for anything else."""
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value * money.ONE
    if isinstance(value, float):
        number = decimal.Decimal(value.literal if isinstance(value, json_text.Number) else repr(value))
    elif isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value):
        number = decimal.Decimal(value)
    else:
        raise ValueError
    if not 0 <= number <= MAX_AMOUNT:
        raise ValueError
    return int(_ROUNDING_UP.to_integral_value(_ROUNDING_UP.multiply(number, money.ONE)))


def _digest(*parts: object) -> str:
    """Returns a short key. It also hides a user's id, which may be a phone number."""
    return hashlib.blake2b(json_text.dump_plain(parts), digest_size=12).hexdigest()

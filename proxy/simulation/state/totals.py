"""The running totals of one configuration, as a sidecar's store would hold them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy import money
from proxy.config.schema import Config
from proxy.config.sections.calls import Calls
from proxy.identity.caller import User
from proxy.policy import totals
from proxy.policy.inputs import Action
from proxy.policy.totals import Charge, Totals
from proxy.simulation.recorded_decisions import ARGUMENTS, InputPath, hides_any
from proxy.simulation.state.calls import FORGOTTEN, UNJUDGED, Caller
from proxy.simulation.state.facts import Range
from proxy.simulation.state.table import ExpiringTable
from proxy.tools.catalog import Catalog

_SELECTORS = ("only", "unless", "shown_to")
_MASKABLE = re.compile(r"[0-9@]")
_ANY_AMOUNT = 10**15 * money.ONE


class Claim(NamedTuple):
    """A charge, with what its record leaves open about it."""

    charge: Charge
    unknown_amount: str = ""
    """Why the amount is not known, if it is not."""
    shared_counter: str = ""
    """Why the counter may stand for several real ones, if it may."""


class _Share(NamedTuple):
    """What one call adds to a counter, at least and at most."""

    slot: int
    least: int
    most: int
    doubt: str


@dataclass(slots=True)
class _Counter:
    incomplete_until: float
    least: int = 0
    most: int = 0
    slots: dict[int, list[int]] = field(default_factory=dict)
    """The least and the most that expire at each millisecond."""
    due: float = math.inf
    """The millisecond at which the first slot expires."""
    last: int = 0
    proposals: dict[str, list[_Share]] = field(default_factory=dict)
    doubts: dict[str, int] = field(default_factory=dict)
    """Each reason why `least` and `most` differ, with the last slot to which it applies."""

    def change(self, share: _Share, sign: int) -> None:
        if sign > 0 or share.slot in self.slots:
            slot = self.slots.setdefault(share.slot, [0, 0])
            slot[:] = slot[0] + sign * share.least, slot[1] + sign * share.most
            self.due, self.last = min(self.due, share.slot), max(self.last, share.slot)
            self.least, self.most = self.least + sign * share.least, self.most + sign * share.most
        if sign > 0 and share.doubt:
            self.doubts[share.doubt] = max(self.doubts.get(share.doubt, 0), share.slot)

    def expire(self, now: float) -> None:
        if self.due > now * 1000:
            return
        for expiry in [each for each in self.slots if each <= now * 1000]:
            least, most = self.slots.pop(expiry)
            self.least, self.most = self.least - least, self.most - most
        self.due = min(self.slots, default=math.inf)
        live = {key: [x for x in shares if x.slot in self.slots] for key, shares in self.proposals.items()}
        self.proposals = {key: shares for key, shares in live.items() if shares}
        self.doubts = {why: slot for why, slot in self.doubts.items() if slot in self.slots}


Added = list[tuple[_Counter, _Share]]
"""What a call has added, so that it can be given back."""


class SimulatedTotals:
    """Counts calls by the rules of `proxy.policy.totals`, on the records' own clock."""

    def __init__(self, config: Config, catalog: Catalog, capacity: int, complete_since: float) -> None:
        self._settings, self._catalog = config.totals, catalog
        self._by_masks: dict[frozenset[str], tuple[Totals, dict[str, str]]] = {}
        self._counters, self._complete_since = ExpiringTable[_Counter](capacity), complete_since

    def _totals_for(self, masked: frozenset[str]) -> tuple[Totals, dict[str, str]]:
        """Returns the totals that may count a caller with these masked fields, and why each may not.

        Whether a pattern names a masked caller cannot be told, so it is taken to select every such caller.
        """
        if masked not in self._by_masks:
            settings, doubts = dict(self._settings), {}
            for (name, total), each in product(self._settings.items(), sorted(masked)):
                if keys := [key for key in _SELECTORS if _may_name_a_masked_value(getattr(total, key), each)]:
                    widened = {key: _without(getattr(settings[name], key), each) for key in keys}
                    settings[name] = settings[name].model_copy(
                        update=widened | ({"unless": None} if "unless" in keys else {})
                    )
                    doubts[name] = f"the total '{name}' selects by a {each} that is masked"
            self._by_masks[masked] = Totals(settings, self._catalog), doubts
        return self._by_masks[masked]

    def claims(
        self, caller: Caller, chain: Sequence[str], user: User, action: Action, lost: list[InputPath]
    ) -> list[Claim]:
        """Returns a claim on each total that policy sees with this action. Raises InvalidAmount."""
        paths = {name: each.sum.split(".") for name, each in self._settings.items() if each.sum}
        arguments = (action.details or {}).get("arguments")
        unknown = {path[0] for path in paths.values() if _is_lost(arguments, path, lost)}
        if unknown and action.details:
            # A stand-in amount shows which totals count the call.
            given = {k: v for k, v in (action.details.get("arguments") or {}).items() if k not in unknown}
            for path in (each for each in paths.values() if each[0] in unknown):
                _set_to_one(given, path)
            action = replace(action, details=action.details | {"arguments": given})
        (rules, unsure), claims = self._totals_for(caller.masked), []
        for charge in rules.charges(chain[-1], user, caller.session, action, chain[:-1]):
            name, per = charge.name, self._settings[charge.name].per
            why = unsure.get(name, "")
            if charge.amount and name in paths and paths[name][0] in unknown:
                why = f"an amount of the total '{name}' was masked or not recorded"
            # A user is counted within their tenant.
            masked = caller.masked.intersection([*per, "tenant"] if "user" in per else per)
            claims.append(
                Claim(charge, why, f"the {min(masked)} of the total '{name}' is masked" if masked else "")
            )
        return claims

    def read(self, claims: list[Claim], stage: str, now: float) -> tuple[JsonObject, dict[str, Range]]:
        """Returns the least that `input.context.totals` can be, and a range for each that may be more."""
        least: JsonObject = {}
        ranges = {}
        for claim in claims:
            charge, counter = claim.charge, self._counter(claim.charge, now)
            low, high = (0, _ANY_AMOUNT) if claim.unknown_amount else (charge.amount, charge.amount)
            if stage == "execute" and (proposed := counter.proposals.get(charge.proposal)):
                low, high = low - proposed[-1].least, high - proposed[-1].most
            low, high, why = low + counter.least, high + counter.most, {claim.unknown_amount, *counter.doubts}
            if counter.incomplete_until > now:
                high, why = high + _ANY_AMOUNT, {FORGOTTEN, *why} - {UNJUDGED}
            least |= totals.as_input([charge], [low])
            if low != high:
                most = {"totals": totals.as_input([charge], [high])}
                ranges[charge.name] = Range(most, frozenset(filter(None, why)))
        return least, ranges

    def add(self, claims: list[Claim], stage: str, now: float, doubt: str) -> Added:
        """Counts a call. With a `doubt`, it counts only toward the most that each total can be."""
        added: Added = []
        for claim in (each for each in claims if each.charge.amount):
            charge, counter = claim.charge, self._counter(claim.charge, now)
            why = claim.unknown_amount or claim.shared_counter or doubt
            most = _ANY_AMOUNT if claim.unknown_amount else charge.amount
            share = _Share(charge.expiry_at(now), 0 if why else most, most, why)
            counter.change(share, +1)
            if stage == "propose" and charge.proposal:
                counter.proposals.setdefault(charge.proposal, []).append(share)
            weight = 2 + len(counter.slots) + len(counter.proposals)
            self._counters.put(charge.counter, counter, counter.last / 1000, weight)
            added.append((counter, share))
        return added

    def withdraw_proposal(self, claims: list[Claim], now: float) -> None:
        """Takes out the proposal of a call that has reached its endpoint, whether or not it goes on."""
        for charge, *_ in claims:
            counter = self._counter(charge, now)
            if proposed := counter.proposals.get(charge.proposal):
                counter.change(proposed.pop(), -1)
                if not proposed:
                    del counter.proposals[charge.proposal]

    def _counter(self, charge: Charge, now: float) -> _Counter:
        missing_until = max(self._counters.incomplete_until, self._complete_since + charge.window)
        counter = self._counters.get(charge.counter, now) or _Counter(missing_until)
        counter.expire(now)
        return counter


def give_back(added: Added, doubt: str = "") -> None:
    """Takes a call out of its totals. With a `doubt`, it stays in the most that each can be."""
    for counter, share in added:
        counter.change(share, -1)
        if doubt and share.slot in counter.slots:
            counter.change(share._replace(least=0, doubt=doubt), +1)


def _may_name_a_masked_value(calls: Calls | None, field_name: str) -> bool:
    """Returns whether a pattern has a digit or an `@`. Only numbers and email addresses are masked."""
    return any(_MASKABLE.search(each) for each in getattr(calls, field_name, ()))


def _without(calls: Calls | None, field_name: str) -> Calls | None:
    return calls and calls.model_copy(update={field_name: []})


def _is_lost(arguments: JsonObject | None, path: list[str], lost: list[InputPath]) -> bool:
    """Returns whether the record lacks the amount at this path of the arguments."""
    whole = (*ARGUMENTS, *path)
    for each in (x for x in lost if all(one == other for one, other in zip(whole, x, strict=False))):
        # A list is lost as a whole if any member of any item is masked, which need not be the amount.
        if not isinstance(_at(arguments, each[len(ARGUMENTS) :]), list) or hides_any(
            arguments, [".".join(path)]
        ):
            return True
    return False


def _at(value: object, path: InputPath) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _set_to_one(arguments: JsonObject, path: list[str]) -> None:
    for name in path[:-1]:
        if not isinstance(arguments.get(name), dict):
            arguments[name] = {}
        arguments = arguments[name]
    arguments.setdefault(path[-1], 1)

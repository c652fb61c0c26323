"""The data labels of one configuration's sessions and callers, as a sidecar's store would hold them."""

from collections.abc import Hashable
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.config import data_labels
from proxy.config.schema import Config
from proxy.policy.history import CALLER_KEPT_FOR, SESSION_KEPT_FOR
from proxy.simulation.recorded_decisions import is_masked
from proxy.simulation.state.calls import FORGOTTEN, Caller
from proxy.simulation.state.table import ExpiringTable

Labels = dict[str, str]
"""The names of labels, each with the reason why it may not apply, or else with an empty string."""


class _Read(NamedTuple):
    """The times until which a label surely applies, and may apply."""

    surely_until: float = 0.0
    maybe_until: float = 0.0
    doubt: str = ""


def joined(*several: Labels) -> Labels:
    """Returns the union, in which a label is sure if it is sure anywhere."""
    return dict(sorted((item for each in several for item in each.items()), key=lambda item: not item[1]))


def doubted(labels: Labels, doubt: str) -> Labels:
    """Returns the labels, of which none is sure if there is a `doubt`."""
    return {name: why or doubt for name, why in labels.items()}


def searched_labels(config: Config, agent: str, arguments: JsonObject) -> frozenset[str]:
    """Returns the labels of the collections that a call of `memory.search` looks in."""
    granted, named = config.agents[agent].knowledge.collections, arguments.get("collection")
    searched = (each for each in granted if each == named or not named or is_masked(named))
    collections = config.knowledge.collections
    return frozenset(x for name in searched if name in collections for x in collections[name].data_labels)


class SimulatedLabels:
    """A session has its own labels and its caller's sessionless ones. A sessionless call has all of them."""

    def __init__(self, config: Config, capacity: int, complete_since: float) -> None:
        self._config, self._complete_since = config, complete_since
        self.given = data_labels.given_in(config)
        self.link_lifetime = config.approvals.expires + 3600
        """The seconds for which a proposal can be linked to its call."""
        self._table = ExpiringTable[dict[str, _Read]](capacity)

    def of_built_in(self, tool: str, agent: str, arguments: JsonObject) -> frozenset[str]:
        """Returns the labels that the result of a built-in tool may have."""
        if tool == "memory.search":
            return searched_labels(self._config, agent, arguments)
        return self.given if tool == "memory.get" else frozenset()

    def read(self, caller: Caller, proposed_by: str | None, now: float, *, is_own: bool = True) -> Labels:
        """Returns a call's labels. `is_own` is false for another caller, whose session the call may share."""
        keys: list[Hashable] = [proposed_by, caller]
        if caller.user:
            keys.append(caller.without_session() if caller.session else _everywhere(caller))
        if caller.session and is_own:
            keys.append(_in_session(caller, is_named=not caller.user))
        found = [
            {name: "" if each.surely_until > now else each.doubt}
            for key in keys
            for name, each in (self._table.get(key, now) or {}).items()
            if each.maybe_until > now
        ]
        lifetime = SESSION_KEPT_FOR if caller.session else CALLER_KEPT_FOR
        missing_until = max(self._table.incomplete_until, self._complete_since + lifetime)
        may_lack = missing_until > now and (caller.user or caller.session or proposed_by)
        return joined(*found, dict.fromkeys(self.given if may_lack else (), FORGOTTEN))

    def add_to_session(self, caller: Caller, labels: Labels, now: float) -> None:
        if caller.session:
            self._add(caller, labels, now, SESSION_KEPT_FOR, caller.doubt)

    def add_to_caller(self, caller: Caller, labels: Labels, now: float) -> None:
        if caller.session:
            key = _in_session(caller, is_named=bool(caller.user))
            self._add(key, labels, now, SESSION_KEPT_FOR, caller.doubt)
        if caller.user:
            sessionless = caller.without_session()
            for key in [_everywhere(caller)] + ([] if caller.session else [sessionless]):
                self._add(key, labels, now, CALLER_KEPT_FOR, sessionless.doubt)

    def add_to_proposals(self, request_id: str, labels: Labels, now: float) -> None:
        self._add(request_id, labels, now, self.link_lifetime, "")

    def _add(self, key: Hashable, labels: Labels, now: float, lifetime: float, doubt: str) -> None:
        if not labels:
            return
        known, until = dict(self._table.get(key, now) or {}), now + lifetime
        if isinstance(key, Caller) and key.session:  # A session's labels expire together.
            if all(name in known and (why or not known[name].doubt) for name, why in labels.items()):
                return
            labels = joined(labels, {name: each.doubt for name, each in known.items()})
        for name, own in labels.items():
            why = own or doubt
            known[name] = _Read(known.get(name, _Read()).surely_until if why else until, until, why)
        self._table.put(key, known, until)


def _in_session(caller: Caller, *, is_named: bool) -> Hashable:
    """Returns the key of what named users, or else anonymous ones, read in a session."""
    return caller.agent, caller.tenant, caller.session, is_named


def _everywhere(caller: Caller) -> Hashable:
    return caller.agent, caller.tenant, caller.user

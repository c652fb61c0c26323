"""Compares what each agent may do for each user under two configurations."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.policy.inputs import Action
from proxy.simulation.access import callers
from proxy.simulation.access.callers import Who
from proxy.simulation.access.named import named_by
from proxy.simulation.access.probe import NOT_FOUND, PAST_A_RULE, Access, Prober
from proxy.simulation.access.targets import Target, targets_of
from proxy.simulation.simulator import Simulator

Direction = Literal["gain", "loss"]
Shift = tuple[Direction, str]
"""The direction of a change, and what changed in words."""
Subjects = list[JsonObject | None]

EVERYONE = "everyone"
_NEW = f"was {NOT_FOUND}"
_LISTED_GRANTS = (
    ("direct_access", "direct_access", ""),
    ("delegates_to", "delegates_to", "delegation to "),
    ("reads_memory_of", "memory.shared", "the memory of "),
    ("collections", "knowledge.collections", "the collection "),
)
"""The lists in `input.agent` that no plain call tries, each with its key and the start of its title."""


class AccessChange(NamedTuple):
    """One thing that an agent gains or loses, for some or all of its users."""

    change: Direction
    agent: str
    kind: str
    """`model`, `tool`, `passthrough`, or `agent` for a setting that affects all of its calls."""
    name: str
    who: list[str]
    why: str


class AccessDiff:
    """The differences in access between an old and a new configuration, each with its own policy."""

    def __init__(self, old: Simulator, new: Simulator) -> None:
        self._sides = old, new
        self._configs = old.config, new.config
        self._probers = Prober(old), Prober(new)
        self._has_same_rules = old.identity == new.identity
        self._in_rules = named_by(self._sides)
        self._everyone = callers.everyone_in(self._configs, self._in_rules)

    async def changes(self) -> list[AccessChange]:
        """Returns the gains, and then the losses. Raises ProxyError if an engine gives no decision."""
        found: list[AccessChange] = []
        for agent in sorted({name for each in self._configs for name in each.agents}):
            found += self._of_settings(agent)
            changes = await self._of_targets(agent)
            if [each.only_observes(agent) for each in self._sides] == [True, False]:
                # The agent could already use whatever there was.
                changes = [each for each in changes if each.change == "loss" or each.why.startswith(_NEW)]
            found += changes
        return sorted(found, key=lambda each: each.change)

    def notes(self) -> Iterator[str]:
        """Yields what else differs, or may differ, that the changes do not show."""
        (old, new), rules = self._sides, [each.policy for each in self._configs]
        if any(each.opa for each in rules):
            yield "An OPA server was asked with the rules that it has now, so a change to them is not seen."
        elif not self._has_same_rules and any(each.judges_each_call for each in self._probers):
            yield (
                "The rules differ, and may read arguments, totals, history or other facts of a single call. "
                "A change that depends on those is not seen here; `sidegate policy replay` shows it."
            )
        elif not self._has_same_rules:
            yield (
                "The rules differ. A change to a name that they compute, or test with a pattern, "
                "may not be seen here; `sidegate policy replay` shows it."
            )
        elif rules[0].dir and rules[1].dir and rules[0].dir.resolve() == rules[1].dir.resolve():
            yield "Both files name the same folder of rules, so a change to the rules is not seen."
        before = {each.key: each.digest for each in old.catalog.declared if each.server}
        if moved := [
            each.key for each in new.catalog.declared if before.get(each.key, each.digest) != each.digest
        ]:
            yield f"These tools keep their names, but send something else or elsewhere: {', '.join(moved)}."

    def _of_settings(self, agent: str) -> Iterator[AccessChange]:
        was, now = (each.only_observes(agent) for each in self._sides)
        if was != now:
            why = "observe mode refuses next to nothing" if now else "observe mode has ended"
            yield AccessChange("gain" if now else "loss", agent, "agent", "every call", [EVERYONE], why)
        was, now = (each.default_agent == agent for each in self._configs)
        if was != now:
            why = "it is now the default agent" if now else "it is no longer the default agent"
            yield AccessChange(
                "gain" if now else "loss", agent, "agent", "calls without a key", [EVERYONE], why
            )
        for member, key, title in _LISTED_GRANTS:
            old, new = (set(x.inputs.agents.configured.get(agent, {}).get(member, ())) for x in self._sides)
            for each in sorted(old ^ new):
                why = f"it is {'now' if each in new else 'no longer'} in {key}"
                yield AccessChange(
                    "gain" if each in new else "loss", agent, "agent", title + each, [EVERYONE], why
                )

    async def _of_targets(self, agent: str) -> list[AccessChange]:
        groups = self._alike(agent)
        found = {each: await self._shifts(agent, each, groups) for each in targets_of(agent, self._sides)}
        patterns = [each for each in found if "*" in each.name]
        # A rule may single out a name that only a wildcard grants.
        for name in sorted(self._in_rules.actions):
            for target in (Target("model", name), Target("tool", name)):
                wider = [found[each] for each in patterns if each.covers(target)]
                if wider and target not in found and not self._is_a_declared_tool(name):
                    shifts = await self._shifts(agent, target, groups)
                    found[target] = {} if shifts in wider else shifts
        return [
            AccessChange(change, agent, target.kind, target.title, self._titles(who), why)
            for target, shifts in found.items()
            for (change, why), who in shifts.items()
        ]

    def _is_a_declared_tool(self, name: str) -> bool:
        return any(each.catalog.named(name).is_declared for each in self._sides)

    def _subjects(self, agent: str, who: Who) -> Subjects:
        pairs = zip(self._probers, self._configs, strict=True)
        return [prober.subject(agent, who.identified(config, agent)) for prober, config in pairs]

    def _alike(self, agent: str) -> list[tuple[Subjects, list[Who]]]:
        """Groups the users whom neither policy can tell apart, so that thousands cost as little as one."""
        groups: dict[bytes, tuple[Subjects, list[Who]]] = {}
        for who in self._everyone:
            subjects = self._subjects(agent, who)
            key = json_text.dump_plain([each and each["user"] for each in subjects])
            groups.setdefault(key, (subjects, []))[1].append(who)
        return list(groups.values())

    async def _shifts(
        self, agent: str, target: Target, groups: list[tuple[Subjects, list[Who]]]
    ) -> dict[Shift, set[Who]]:
        """Returns each change to the use of one target, with the users to whom it applies."""
        tools = [each.catalog.named(target.name) for each in self._sides if target.kind == "tool"]
        is_served = any(each.server for each in tools)
        actions = [each.actions(agent, target, must_be_served=is_served) for each in self._probers]
        found: dict[Shift, set[Who]] = {}
        for subjects, members in groups:
            for shift in await self._compare(target, subjects, actions):
                found.setdefault(shift, set()).update(members)
        tool_roles = {role for each in tools for role in each.settings.roles}
        for who in sorted(
            callers.with_several_roles(self._configs, agent, tool_roles), key=lambda it: len(it.names)
        ):
            for shift in await self._compare(target, self._subjects(agent, who), actions):
                same_way = (
                    each for (change, _), known in found.items() if change == shift[0] for each in known
                )
                if not any(each.kind == "role" and set(each.names) < set(who.names) for each in same_way):
                    found.setdefault(shift, set()).add(who)
        return found

    async def _compare(self, target: Target, subjects: Subjects, actions: list[list[Action]]) -> list[Shift]:
        if self._has_same_rules and subjects[0] == subjects[1]:
            old, new = ([each.as_input() for each in side] for side in actions)
            if old == new:
                return []
        before, after = [await self._probers[side].access(subjects[side], actions[side]) for side in (0, 1)]
        was_listed, is_listed = (target.name in each.models for each in self._configs)
        if (
            is_listed and not was_listed
        ):  # It is now served by one upstream at every mount, which loses nothing.
            before = before._replace(upstreams=before.upstreams & after.upstreams)
        return list(_between(before, after))

    def _titles(self, who: set[Who]) -> list[str]:
        if who.issuperset(self._everyone):
            return [EVERYONE]
        shown = (each for each in who if not (each.has_token and each._replace(has_token=False) in who))
        order = ["anonymous", "unlisted", "role", "tenant", "user"]
        return [each.title for each in sorted(shown, key=lambda each: (order.index(each.kind), each))]


def _between(before: Access, after: Access) -> Iterator[Shift]:
    if before.refusals or after.refusals:
        if not after.refusals:
            needs = f"; needs {_listed(after.conditions)}" if after.conditions else ""
            yield "gain", f"was {', '.join(before.refusals)}{needs}"
        elif not before.refusals:
            yield "loss", f"now {', '.join(after.refusals)}"
        return
    if dropped := before.conditions - after.conditions:
        yield "gain", f"no longer needs {_listed(dropped)}"
    if added := after.conditions - before.conditions:
        yield "loss", f"now needs {_listed(added)}"
    # Where a rule refuses the plain call on one side only, that already says what has changed.
    if (reopened := before.closed_stages - after.closed_stages) and PAST_A_RULE not in dropped:
        yield "gain", f"no longer refused at {_listed(reopened)}"
    if (shut := after.closed_stages - before.closed_stages) and PAST_A_RULE not in added:
        yield "loss", f"now refused at {_listed(shut)}"
    if opened := after.upstreams - before.upstreams:
        yield "gain", f"now at {_listed(opened)}"
    if closed := before.upstreams - after.upstreams:
        yield "loss", f"no longer at {_listed(closed)}"


def _listed(words: frozenset[str]) -> str:
    return " and ".join(sorted(words))

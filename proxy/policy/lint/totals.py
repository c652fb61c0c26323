"""Checks that each total that a rule reads exists, and is there for the calls that the rule is about."""

from proxy.config import spelling
from proxy.config.sections.calls import Callers, Calls
from proxy.config.sections.totals import Total
from proxy.identity.caller import User
from proxy.policy.analysis.usage import Read
from proxy.policy.analysis.values import KIND, NAME, PREFIX, Conditions, text_of
from proxy.policy.inputs import Action
from proxy.policy.lint.findings import Findings
from proxy.policy.lint.tools import KnownTools
from proxy.policy.lint.typos import advice_for
from proxy.policy.totals import InvalidAmount, Totals

_OF_THE_CALLER = (*Callers.model_fields, "session")


class TotalChecks:
    """The checks of one configuration's totals."""

    def __init__(self, tools: KnownTools, reads: list[Read]) -> None:
        self._tools, self._reads = tools, [each for each in reads if _total_in(each) in tools.config.totals]
        self._totals = {name: _for_any_caller(each) for name, each in tools.config.totals.items()}
        self._matchers = {name: Totals({name: each}, tools.catalog) for name, each in self._totals.items()}

    def check(self, read: Read, found: Findings) -> None:
        if (name := _total_in(read)) is None:
            return
        written = text_of(read.path[:3])
        if name not in self._totals:
            fault = f"{written}: unknown total `{name}`; {advice_for(name, self._totals, 'totals')}"
            found.add(read.place, fault, name, read.origin)
        elif blind := self._blind_to(name, read):
            fault = (
                f"{written}: this total neither counts {blind} nor is shown to it, so the rule never sees it "
                f"there; select such calls in `totals.{name}.shown_to`"
            )
            found.add(read.place, fault, (name, blind), read.origin)

    def _blind_to(self, total: str, read: Read) -> str | None:
        """Returns the words for a call that the rule is about, and whose input never has the total."""
        conditions = read.conditions
        tools = self._tools.under(conditions)
        if conditions.get(KIND) == frozenset({"model"}) and NAME not in conditions:
            return None if _may_reach_a_model(self._totals[total]) else "a model's call"
        if not tools.is_chosen:
            return None
        if tools.has_undeclared and not tools.is_named:
            prefixes = sorted(conditions.get((*NAME, PREFIX), ()))
            if (
                not prefixes
                or not tools.declared
                or any(_may_reach_a_name(self._totals[total], each) for each in prefixes)
            ):
                return None
        names = sorted(conditions.get(NAME) or {each.name for each in tools.declared})
        blind = [each for each in names if not self._sees(each, total, conditions)]
        if len(blind) < len(names) and not tools.is_named:
            return None
        # A rule about several tools, or a helper that rules share, may read another total for each tool.
        if len(blind) < len(names) or self._is_seen_elsewhere(read):
            others = {
                _total_in(each) for each in self._reads if each.conditions.get(NAME) == conditions.get(NAME)
            }
            blind = [
                name for name in blind if not any(self._sees(name, str(each), conditions) for each in others)
            ]
        return f"`{blind[0]}`" if blind else None

    def _is_seen_elsewhere(self, read: Read) -> bool:
        """Returns whether the same term also reads its total for a tool that has it."""
        return any(
            self._sees(name, str(_total_in(read)), each.conditions)
            for each in self._reads
            if each.place == read.place and each.path == read.path
            for name in each.conditions.get(NAME, ())
        )

    def _sees(self, name: str, total: str, conditions: Conditions) -> bool:
        tool = self._tools.catalog.named(name)
        actions = [Action.of_tool(tool, "execute", {})]
        if not tool.is_declared:  # It may be the name of a model or of a request.
            upstreams = self._tools.config.upstreams
            actions += [Action("model", name, each) for each in upstreams]
            for permission in ("read_only", "execution"):
                details = {"descriptor": {"permission": permission}}
                actions.append(Action("request", name, name.partition(".")[0], details))
        possible = [each for each in actions if each.kind in conditions.get(KIND, (each.kind,))]
        try:
            return any(self._matchers[total].charges("", User(), None, each) for each in possible)
        except InvalidAmount:
            return True


def _total_in(read: Read) -> str | None:
    match read.path:
        case ("context", "totals", str(name), *_):
            return name
    return None


def _for_any_caller(total: Total) -> Total:
    """Returns the total as it applies to the caller to whom it applies most."""

    def widened(calls: Calls | None) -> Calls | None:
        return calls and calls.model_copy(update={each: [] for each in _OF_THE_CALLER})

    unless = total.unless if total.unless == widened(total.unless) else None
    return total.model_copy(
        update={"only": widened(total.only), "unless": unless, "shown_to": widened(total.shown_to)}
    )


def _may_reach_a_model(total: Total) -> bool:
    selectors = [total.shown_to, None if total.sum else total.only or Calls()]
    return "tool" not in total.per and any(each and not each.tool and not each.access for each in selectors)


def _may_reach_a_name(total: Total, prefix: str) -> bool:
    """Returns whether the total may be there for some tool whose name has this start."""
    selectors = [total.only or Calls(), *filter(None, [total.shown_to])]
    starts = [spelling.folded(name.partition("*")[0]) for each in selectors for name in each.tool or ["*"]]
    own = spelling.folded(prefix)
    return any(each.startswith(own) or own.startswith(each) for each in starts)

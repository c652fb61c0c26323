"""Says for which actions a rule may read a member of `input.context`. When it is unsure, a rule may."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from proxy.policy.unread import NOT_READ_BY_THE_STOCK, unread_by

if TYPE_CHECKING:
    from proxy.policy.inputs import Action

Selector = Mapping[str, list[str]]
"""The values that an action's `kind`, `name` and `stage` must have. One that is left out may have any."""
Reach = Mapping[str, list[Selector]]
"""The actions for which each member may be read. A member that is left out may be read for any."""

_MEMBERS = tuple(inner for outer, inner in NOT_READ_BY_THE_STOCK if outer == "context")
_SELECTED_BY = ("kind", "name", "stage")


def selects(selectors: list[Selector], action: "Action") -> bool:
    """Returns whether one of the selectors matches the action."""
    own = {"kind": action.kind, "name": action.name, "stage": (action.details or {}).get("stage")}
    return any(all(own[key] in values for key, values in each.items()) for each in selectors)


def of_text(sources: Iterable[bytes]) -> Reach:
    """Returns the reach as far as the text of the rules shows it, which needs no `opa`."""
    unread = unread_by(sources)
    return {member: [] for member in _MEMBERS if ("context", member) in unread}


def of_rules(files: Mapping[str, bytes]) -> Reach:
    """Returns the reach of rules that compile, the stock ones among them, from their syntax trees."""
    from proxy.policy.analysis.syntax import Program
    from proxy.policy.analysis.usage import Usage

    usage = Usage(Program(files))
    if usage.replaces_values:
        return of_text(files.values())
    reach: dict[str, list[Selector]] = {member: [] for member in _MEMBERS}
    for read in usage.reads:
        conditions = read.conditions
        selector = {
            key: sorted(conditions["action", key]) for key in _SELECTED_BY if ("action", key) in conditions
        }
        for member, selectors in reach.items():
            steps = zip(read.path, ("context", member), strict=False)
            if (
                all(step == name or not isinstance(step, str) for step, name in steps)
                and selector not in selectors
            ):
                selectors.append(selector)
    return {member: selectors for member, selectors in reach.items() if {} not in selectors}

"""Checks that no data label is mistyped, and that somebody can approve the writes that follow taint."""

import re
from collections.abc import Iterator

from proxy.config import approvers, data_labels, spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool
from proxy.policy import own_rules

_ALIKE = 0.75
"""The likeness from which a label without effect is taken for a misspelling of one that is refused."""


def errors(config: Config) -> Iterator[Problem]:
    for name, upstream in config.upstreams.items():
        yield from _unknown_labels(config, upstream.refuse_labels, ("upstreams", name))
    for name, collection in config.knowledge.collections.items():
        yield from _misspelt_labels(config, collection.data_labels, ("knowledge", "collections", name))


def tool_errors(config: Config, tool: Tool, at: Location) -> Iterator[Problem]:
    yield from _unknown_labels(config, tool.refuse_labels, at)
    yield from _misspelt_labels(config, tool.data_labels, at)


def _misspelt_labels(config: Config, given: list[str], at: Location) -> Iterator[Problem]:
    """Yields an error for each unused label that is nearly a refused one, since its data would pass."""
    for position, label in enumerate(given):
        if (meant := _refused_like(config, label)) and _is_read_by_a_rule(config, label) is False:
            why = f"nothing refuses or reads the label {label!r}; did you mean `{meant}`?"
            yield Problem((*at, "data_labels", position), f"{why} If not, refuse it or name it in a rule")


def _refused_like(config: Config, label: str) -> str | None:
    """Returns the refused label that this one nearly is, unless it is refused itself."""
    refused = data_labels.refused_in(config)
    return None if label in refused else spelling.nearest(label, sorted(refused), cutoff=_ALIKE)


def _is_read_by_a_rule(config: Config, label: str) -> bool | None:
    """Returns whether the operator's rules or their data name the label, or None if they cannot be read."""
    rules = own_rules.text_of(config.policy)
    return None if rules is None else bool(re.search(rf"(?<![\w-]){re.escape(label)}(?![\w-])", rules))


def _unknown_labels(config: Config, refused: list[str], at: Location) -> Iterator[Problem]:
    """Yields an error for each refused label that nothing gives, since its refusal would protect nothing."""
    given = sorted(data_labels.given_in(config)) if refused else []
    for position, label in enumerate(refused):
        if label not in given:
            meant = spelling.nearest(label, given)
            advice = f"did you mean `{meant}`?" if meant else "add it to those that return such data"
            why = f"no tool or knowledge collection has {label!r} in its `data_labels`; {advice}"
            yield Problem((*at, "refuse_labels", position), why)


def warnings(config: Config) -> Iterator[Problem]:
    untrusted = next((name for name, tool in config.tools.items() if tool.untrusted), None)
    if untrusted and not approvers.may_have_admin(config):
        why = "a write after its result is refused, since nobody can approve until `admin.token` is set"
        yield Problem(("tools", untrusted, "untrusted"), why)
    refused = data_labels.refused_in(config)
    givers: dict[Location, list[str]] = {("tools", name): x.data_labels for name, x in config.tools.items()}
    for name, collection in config.knowledge.collections.items():
        givers["knowledge", "collections", name] = collection.data_labels
    for at, label in [(at, each) for at, given in givers.items() for each in given if each not in refused]:
        is_read, meant = _is_read_by_a_rule(config, label), _refused_like(config, label)
        if is_read is None and meant:
            yield Problem((*at, "data_labels"), f"no `refuse_labels` has {label!r}; did you mean `{meant}`?")
        elif is_read is False and not meant:
            why = f"no `refuse_labels` or rule names the label {label!r}, so it is only recorded"
            yield Problem((*at, "data_labels"), why)

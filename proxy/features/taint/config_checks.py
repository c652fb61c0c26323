"""Checks that each refused data label exists, and that somebody can approve the writes that follow taint."""

from collections.abc import Iterator

from proxy.config import approvers, data_labels, spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool


def errors(config: Config) -> Iterator[Problem]:
    for name, upstream in config.upstreams.items():
        yield from _unknown_labels(config, upstream.refuse_labels, ("upstreams", name))


def tool_errors(config: Config, tool: Tool, at: Location) -> Iterator[Problem]:
    return _unknown_labels(config, tool.refuse_labels, at)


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

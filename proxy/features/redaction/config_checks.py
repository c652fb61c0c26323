"""What must hold of the kinds that a configuration names, and of what it does with them."""

from collections.abc import Iterable, Iterator

from proxy.config import approvers
from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.detection.kinds import REVERSIBLE
from proxy.features.redaction.config import Redaction

_SHORTEST_KEY = 32


def errors(config: Config) -> Iterator[Problem]:
    sections = _redactions(config)
    for at, redaction in sections.items():
        yield from _errors_in(redaction, at)
    yield from _unknown(("screening", "sensitive"), config.screening.sensitive, config.redaction.known_kinds)
    in_any = list(dict.fromkeys(kind for each in sections.values() for kind in each.known_kinds))
    for name, role in config.roles.items():
        yield from _unknown(("roles", name, "reveal"), role.reveal, in_any)
    for at, kinds in _for_every_agent(config):
        yield from _unknown(at, kinds, config.redaction.known_kinds)
    for name in config.agents:
        yield from _errors_of_agent(config, name)


def _redactions(config: Config) -> dict[Location, Redaction]:
    own = {name: each.redaction for name, each in config.agents.items() if each.redaction is not None}
    return {("redaction",): config.redaction} | {("agents", name, "redaction"): own[name] for name in own}


def _errors_in(redaction: Redaction, at: Location) -> Iterator[Problem]:
    for direction, treatments in redaction.treatments.items():
        yield from _unknown((*at, direction), treatments, redaction.known_kinds)
        if direction not in REVERSIBLE and "replace" in treatments.values():
            yield Problem((*at, direction), "nothing comes back in which to restore it; use mask")
    for name, own in redaction.kinds.items():
        if not own.patterns and not own.words:
            yield Problem((*at, "kinds", name), "give it `patterns` or `words`")
    if redaction.key and len(redaction.key) < _SHORTEST_KEY:
        yield Problem((*at, "key"), f"use at least {_SHORTEST_KEY} random characters")


def _errors_of_agent(config: Config, name: str) -> Iterator[Problem]:
    """An agent's own section must find each kind that a shared rule names, or the rule would not hold."""
    known, screening = config.redaction_of(name).known_kinds, config.agents[name].screening
    shared = list(_for_every_agent(config))
    if screening is None:
        shared.append((("screening", "sensitive"), config.screening.sensitive or []))
    else:
        yield from _unknown(("agents", name, "screening", "sensitive"), screening.sensitive, known)
    for at, kinds in shared:
        for kind in [kind for kind in kinds if kind in config.redaction.known_kinds and kind not in known]:
            why = f"`{'.'.join(map(str, at))}` names the kind {kind!r}, so this section must define it too"
            yield Problem(("agents", name, "redaction"), why)


def _for_every_agent(config: Config) -> Iterator[tuple[Location, list[str]]]:
    yield from ((("upstreams", name, "barred"), each.barred) for name, each in config.upstreams.items())
    yield from (
        (("routes", i, "when", "findings"), rule.when.findings) for i, rule in enumerate(config.routes)
    )


def _unknown(at: Location, kinds: Iterable[str] | None, known: list[str]) -> Iterator[Problem]:
    for kind in [kind for kind in kinds or () if kind not in known]:
        advice = "; it needs `redaction.analyzer`" if kind in ("name", "address") else ""
        yield Problem(at, f"there is no kind {kind!r}{advice}; the kinds are: {', '.join(known)}")


def warnings(config: Config) -> Iterator[Problem]:
    sections = _redactions(config).values()
    for at, own in _redactions(config).items():
        for direction, treatments in config.redaction.treatments.items():
            if treatments and direction in config.redaction.model_fields_set - own.model_fields_set:
                why = f"it replaces the top-level section, so that one's `{direction}` does not hold"
                yield Problem(at, f"{why} for this agent; repeat it here, or write `{direction}: []`")
    for name, upstream in config.upstreams.items():
        treated = [each.to_upstream if upstream.is_provider else each.tool_arguments for each in sections]
        if upstream.passthrough and (upstream.barred or any(set(t.values()) - {"record"} for t in treated)):
            yield Problem(("upstreams", name, "passthrough"), "what is sent on these paths keeps its values")
    for name, tool in config.tools.items():
        for path, field in tool.result_fields.items():
            for role in [role for role in field.reveal_to if config.roles and role not in config.roles]:
                yield Problem(("tools", name, "result_fields", path), f"{role!r} is not in `roles`")
    untrusted = next((name for name, tool in config.tools.items() if tool.untrusted), None)
    if untrusted and not approvers.may_have_admin(config):
        why = "a write after its result is refused, since nobody can approve until `admin.token` is set"
        yield Problem(("tools", untrusted, "untrusted"), why)

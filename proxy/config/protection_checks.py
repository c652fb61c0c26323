"""What must hold of the kinds that a configuration names, and of what it does with them."""

from collections.abc import Iterable, Iterator

from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.redaction.kinds import REVERSIBLE

_SHORTEST_KEY = 32


def errors(config: Config) -> Iterator[Problem]:
    redaction, known = config.redaction, config.redaction.known_kinds
    for at, kinds in _mentions(config):
        for kind in [kind for kind in kinds if kind not in known]:
            advice = "; it needs `redaction.analyzer`" if kind in ("name", "address") else ""
            yield Problem(at, f"there is no kind {kind!r}{advice}; the kinds are: {', '.join(known)}")
    for direction, treatments in redaction.treatments.items():
        if direction not in REVERSIBLE and "replace" in treatments.values():
            yield Problem(("redaction", direction), "nothing comes back in which to restore it; use mask")
    for name, own in redaction.kinds.items():
        if not own.patterns and not own.words:
            yield Problem(("redaction", "kinds", name), "give it `patterns` or `words`")
    if redaction.key and len(redaction.key) < _SHORTEST_KEY:
        yield Problem(("redaction", "key"), f"use at least {_SHORTEST_KEY} random characters")


def _mentions(config: Config) -> Iterator[tuple[Location, Iterable[str]]]:
    yield from ((("redaction", direction), kinds) for direction, kinds in config.redaction.treatments.items())
    yield from ((("roles", name, "reveal"), role.reveal) for name, role in config.roles.items())
    yield from ((("upstreams", name, "barred"), each.barred) for name, each in config.upstreams.items())
    yield from (
        (("routes", i, "when", "findings"), rule.when.findings) for i, rule in enumerate(config.routes)
    )
    yield ("screening", "sensitive"), config.screening.sensitive or ()


def warnings(config: Config) -> Iterator[Problem]:
    redaction = config.redaction
    for name, upstream in config.upstreams.items():
        treatments = redaction.to_upstream if upstream.is_provider else redaction.tool_arguments
        if upstream.passthrough and (upstream.barred or set(treatments.values()) - {"record"}):
            yield Problem(("upstreams", name, "passthrough"), "what is sent on these paths keeps its values")
    for name, tool in config.tools.items():
        for path, field in tool.result_fields.items():
            for role in [role for role in field.reveal_to if config.roles and role not in config.roles]:
                yield Problem(("tools", name, "result_fields", path), f"{role!r} is not in `roles`")
    untrusted = next((name for name, tool in config.tools.items() if tool.untrusted), None)
    if untrusted and not config.has_approvers:
        why = "a write after its result needs approval, and nobody can approve until `admin.token` is set"
        yield Problem(("tools", untrusted, "untrusted"), why)

"""Checks the names in a new suspension, since a mistyped one would stop nothing and look like a success."""

from collections.abc import Collection

from adapters import json_text
from adapters.errors import Malformed
from proxy.admin_support.api import GenerationView
from proxy.config import spelling
from proxy.config.validation import denials
from proxy.features.suspensions.suspension import Target

_LOOKS_MISTYPED = 0.85
"""How like a known tool's name an unknown one must be, to be taken for a typo although it is granted."""


class NameCheck:
    """The check of one target against the configuration in force."""

    def __init__(self, generation: GenerationView, *, is_forced: bool) -> None:
        self._generation, self._config, self._is_forced = generation, generation.config, is_forced
        self.warnings: list[str] = []
        self.doubts: list[str] = []
        """The warnings about names that cannot be checked. A call in flight that matches settles them."""

    def checked(self, target: Target) -> Target:
        """Returns the target with its tool's own name. Raises Malformed for a name that matches nothing."""
        for kind, name in target.given.items():
            is_listable = kind in ("agent", "tool", "model")
            if advice := spelling.typo_in(name, spelling.NAME if is_listable else spelling.IDENTITY):
                self._reject(f"`{kind}` looks mistyped: {advice}")
            elif "*" in name and kind not in ("tool", "model"):
                self._reject(f"* is not special in `{kind}`, and the audit log shows some names masked")
        if target.agent is not None and target.agent not in self._config.agents:
            self._reject_unknown("agent", target.agent, self._config.agents)
        if target.model is not None:
            self._check_model(target.model)
        self._note_unlisted(target)
        return target if target.tool is None else target._replace(tool=self._checked_tool(target.tool))

    def _check_model(self, name: str) -> None:
        models, agents = self._config.models, self._config.agents.values()
        granted = [each for agent in agents for each in agent.models]
        known = [*self._generation.plan.models.names, *(each for each in granted if "*" not in each)]
        known += [model.id_at(each, key) for key, model in models.items() for each in model.served_at]
        if any(spelling.matches_in_any_case([name], each) for each in known):
            return
        if not _may_be_granted(name, granted):
            self._reject_unknown("model", name, known)
        else:
            self._doubt_unlisted("model", name, known)

    def _checked_tool(self, name: str) -> str:
        catalog, listings = self._generation.catalog, self._generation.plan.listings.by_server
        tool = catalog.named(name)
        if "*" not in name and (tool.is_declared or catalog.is_listed(tool)):
            return f"{tool.name}@{tool.version}" if "@" in name and tool.version else tool.name
        known = denials.known_tools(self._config)
        known += [f"{server}.{each}" for server, listed in listings.items() for each in listed]
        if any(denials.denies([name], each) for each in known):
            return name
        if name in self._config.upstreams:
            self._reject(f"{json_text.quote(name)} is an upstream, whose tools may be named {name}.*")
            return name
        granted = [each for agent in self._config.agents.values() for each in agent.tools]
        if not _may_be_granted(name, granted) or spelling.nearest(name, known, _LOOKS_MISTYPED):
            self._reject_unknown("tool", name, known)
        else:
            self._doubt_unlisted("tool", name, known)
        return name

    def _note_unlisted(self, target: Target) -> None:
        users = self._config.users
        if target.user is not None and target.user not in users:
            self._doubt_unlisted("user", target.user, ())
        elif (
            target.user is not None and target.tenant not in (None, own := users[target.user].tenant) and own
        ):
            self.warnings.append("`users` lists this user under another tenant.")
        if target.session is not None:
            self._doubt_unlisted("session", target.session, ())
        if target.kind == "tenant" and all(each.tenant != target.tenant for each in users.values()):
            self._doubt_unlisted("tenant", target.tenant or "", ())

    def _doubt_unlisted(self, kind: str, name: str, known: Collection[str]) -> None:
        self.doubts.append(
            f"Neither the configuration nor a call in flight here has the {kind} {json_text.quote(name)}, "
            f"so check its spelling{_suggestion(name, known)}."
        )

    def _reject_unknown(self, kind: str, name: str, known: Collection[str]) -> None:
        self._reject(f"this sidecar knows no {kind} {json_text.quote(name)}{_suggestion(name, known)}")

    def _reject(self, why: str) -> None:
        if not self._is_forced:
            raise Malformed(f"{why}. Nothing is suspended; add `force` if the name is right")
        self.warnings.append(f"It was forced, although {why}.")


def _may_be_granted(name: str, granted: list[str]) -> bool:
    """Returns whether a wildcard grant lets an agent use something of this name, or of this pattern."""
    return denials.denies(granted, name) or any(denials.denies([name], each) for each in granted)


def _suggestion(name: str, known: Collection[str]) -> str:
    meant = spelling.nearest(name, known, cutoff=0.6)
    return f" (the nearest is {json_text.quote(meant)})" if meant else ""

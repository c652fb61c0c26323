"""One revision of configuration and policy, ready to serve. A call keeps the one it began with."""

import asyncio
import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from adapters.dialect import Dialect, ToolEnvelope
from adapters.formats import FORMATS
from adapters.formats.contract import Site
from proxy.audit.log import AuditLog
from proxy.config import schema
from proxy.identity.agents import Agents
from proxy.limits.breaker import Breaker
from proxy.limits.buckets import RateLimits
from proxy.limits.cooldowns import Cooldowns
from proxy.metrics import Metrics
from proxy.policy import engines
from proxy.policy.compiler import Files
from proxy.policy.decision import Engine
from proxy.policy.inputs import InputBuilder
from proxy.redaction.scrubber import Scrubber
from proxy.routing import sites
from proxy.routing.reasoning import ReasoningMemory
from proxy.state.owners import Owners
from proxy.tools.catalog import Catalog
from proxy.tools.routes import Routes
from proxy.transport.upstream_side import Client, Destination

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

TOOL_DIALECT = ToolEnvelope()


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    settings: schema.Upstream
    destination: Destination
    breaker: Breaker
    routes: Routes
    dialect: Dialect
    site: Site
    """How to address it for a call that was made to another upstream."""
    chat_cap_key: str
    chat_only: set[str] = field(default_factory=set)
    """Models for which it turned out to lack the Responses API."""


@dataclass(frozen=True)
class Services:
    """What lasts as long as the process."""

    client: Client
    metrics: Metrics
    cooldowns: Cooldowns = field(default_factory=Cooldowns)
    reasoning: ReasoningMemory = field(default_factory=ReasoningMemory)


class Runtime:
    def __init__(
        self,
        config: schema.Config,
        policy_files: Files,
        engine: Engine,
        audit: AuditLog,
        services: Services,
        previous: "Runtime | None",
    ) -> None:
        self.config = config
        self.policy_files = policy_files
        self.engine = engine
        self.audit = audit
        self.client = services.client
        self.metrics = services.metrics
        self.cooldowns = services.cooldowns
        self.reasoning = services.reasoning
        self.owners = Owners(config.state.dir)
        self.routes_calls = bool(
            config.routes or config.models or any(a.max_tokens for a in config.agents.values())
        )
        self.revision = hashlib.sha256(repr(config).encode()).hexdigest()[:12]
        """Of the configuration. Secrets print as asterisks, so they are no part of it."""
        self.agents = Agents(config)
        self.catalog = Catalog(config.tools)
        self.inputs = InputBuilder(config, self.catalog)
        self.scrubber = Scrubber(config.secrets())
        self.limits: RateLimits = RateLimits(config.limits, previous.limits if previous else None)
        self.verifier: TokenVerifier | None = self._verifier(previous)
        self.upstreams: dict[str, Upstream] = {
            name: self._upstream(name, previous) for name in config.upstreams
        }
        self.reported_hidden: set[tuple[str, str]] = set()
        self.calls_in_flight = 0

    @classmethod
    async def build(
        cls, config: schema.Config, policy_files: Files, services: Services, previous: "Runtime | None"
    ) -> "Runtime":
        """Takes over what has not changed. Nothing of `previous` is altered until `activate`."""
        if previous and (previous.config.policy, previous.policy_files) == (config.policy, policy_files):
            engine = previous.engine
        else:
            engine = await asyncio.to_thread(engines.create, config.policy, policy_files)
        try:
            is_same_log = previous and previous.audit.folder == config.audit_dir
            audit = previous.audit if previous and is_same_log else AuditLog(config.audit_dir, config.audit)
        except OSError:
            if not previous or engine is not previous.engine:
                await engine.close()
            raise
        return cls(config, policy_files, engine, audit, services, previous)

    def activate(self) -> None:
        self.audit.settings = self.config.audit
        for upstream in self.upstreams.values():
            upstream.breaker.configure(upstream.settings.breaker)

    async def close(self, still_used: "list[Runtime]") -> None:
        self.owners.close()
        if all(self.audit is not other.audit for other in still_used):
            self.audit.close()
        if all(self.engine is not other.engine for other in still_used):
            await self.engine.close()

    def _verifier(self, previous: "Runtime | None") -> "TokenVerifier | None":
        if self.config.jwt is None:
            return None
        if previous and previous.config.jwt == self.config.jwt:
            return previous.verifier
        from proxy.identity.tokens import TokenVerifier  # Its cryptography weighs several megabytes.

        return TokenVerifier(self.config.jwt, self.client.fetch)

    def _upstream(self, name: str, previous: "Runtime | None") -> Upstream:
        settings = self.config.upstreams[name]
        before = previous.upstreams.get(name) if previous else None
        is_same_server = before is not None and before.settings.url == settings.url
        formats = FORMATS.get(settings.kind, ())
        return Upstream(
            name,
            settings,
            Destination(settings.url),
            before.breaker if before and is_same_server else Breaker(name, settings.breaker),
            Routes(tool for tool in self.catalog.declared if tool.settings.upstream == name),
            formats[0] if formats else TOOL_DIALECT,
            sites.site_of(settings),
            sites.chat_cap_key_of(settings),
        )

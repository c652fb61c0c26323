"""One revision of configuration and policy, ready to serve. A call keeps the one it began with."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from aiohttp import web

from adapters import json_text
from adapters.error_formats import ErrorFormat, ToolEnvelope
from adapters.formats import FORMATS
from adapters.formats.contract import UrlLayout
from adapters.json_text import JsonObject
from proxy import footprint
from proxy.apps.memory.config import NOT_SHARED
from proxy.audit.log import AuditLog
from proxy.config import schema
from proxy.config.overlay import Change
from proxy.config.values import matches_any
from proxy.detection.values import Keep
from proxy.features.breakers.group import BreakerGroup
from proxy.features.bulkheads.lanes import Bulkheads
from proxy.features.quotas.pricing.catalog import PriceCatalog, SharedList
from proxy.features.quotas.rules import Quotas
from proxy.features.redaction.detectors import Detectors, detectors_of, scrubber_of
from proxy.features.tracing.tracer import Tracer
from proxy.features.transcripts.pending_tool_calls import PendingToolCalls
from proxy.identity import users
from proxy.identity.agents import Agents
from proxy.labels import Labels
from proxy.metrics import Metrics
from proxy.policy import engines
from proxy.policy.compiler import Files
from proxy.policy.decision import Decision, Engine
from proxy.policy.inputs import InputBuilder
from proxy.routing import sites
from proxy.routing.cooldowns import Cooldowns
from proxy.routing.reasoning import ReasoningMemory
from proxy.storage.sqlite.meter import LocalCounters
from proxy.storage.stores import Stores
from proxy.tools.catalog import Catalog
from proxy.tools.routes import Routes
from proxy.upstream.client import Client, Destination
from proxy.upstream.handle import UpstreamHandle

if TYPE_CHECKING:
    from proxy.apps.knowledge.document_store import DocumentStore
    from proxy.features.recording.cassette import Cassette
    from proxy.identity.tokens import TokenVerifier

TOOL_DIALECT = ToolEnvelope()
_SHADOW_BACKLOG = 256
_RECENT_USERS = 2048
_SETTLED_AFTER = 1.0


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    settings: schema.Upstream
    link: UpstreamHandle
    breakers: BreakerGroup
    routes: Routes
    dialect: ErrorFormat
    site: UrlLayout
    """How to address it for a call that was made to another upstream."""
    chat_cap_key: str
    is_shared: bool
    """Several agents are granted its tools, so they divide its connections or processes."""
    chat_only: set[str] = field(default_factory=set)
    """Models for which it turned out to lack the Responses API."""
    without_usage_option: set[str] = field(default_factory=set)
    """Models for which it turned out to reject `stream_options`."""

    @property
    def destination(self) -> Destination:
        return self.link.destination

    def sharer(self, agent: str) -> str:
        """Returns the name under which the agent holds places in a pool. It is empty for the only user."""
        return agent if self.is_shared else ""


@dataclass(frozen=True)
class Services:
    """What lasts as long as the process."""

    client: Client
    metrics: Metrics
    govern: Callable[[Any], Coroutine[Any, Any, web.StreamResponse]]
    """Takes an inner `Call` through the pipeline, which is a layer above."""
    tracer: Tracer | None = None
    tape: "Cassette | None" = None
    memory: LocalCounters = field(default_factory=LocalCounters)
    bulkheads: Bulkheads = field(default_factory=Bulkheads)
    late_reads: Counter[str] = field(default_factory=Counter)
    """By agent, the calls whose caller has left and whose usage is still awaited."""
    price_list: SharedList = field(default_factory=SharedList)
    cooldowns: Cooldowns = field(default_factory=Cooldowns)
    reasoning: ReasoningMemory = field(default_factory=ReasoningMemory)
    turns: PendingToolCalls = field(default_factory=PendingToolCalls)
    for_shadow: asyncio.Queue[JsonObject] = field(default_factory=lambda: asyncio.Queue(_SHADOW_BACKLOG))
    draining: asyncio.Event = field(default_factory=asyncio.Event)
    """Once it is set, nothing goes on waiting for a person or for a notification."""


class Runtime:
    registered: list[Change] | None = None
    """None until the fleet's store has been read once. A tool may have been retired there."""

    def __init__(
        self,
        config: schema.Config,
        policy_files: Files,
        engine: Engine,
        audit: AuditLog,
        stores: Stores,
        services: Services,
        previous: "Runtime | None",
    ) -> None:
        self.config = config
        self.policy_files = policy_files
        self.engine = engine
        self.audit = audit
        self.client = services.client
        self.metrics = services.metrics
        self.govern = services.govern
        self.labels = Labels(config, policy_files)
        self.tracer = services.tracer
        self.tape = services.tape
        self.cooldowns = services.cooldowns
        self.reasoning = services.reasoning
        self.draining = services.draining
        self.turns = services.turns
        self.for_shadow = services.for_shadow
        self.bulkheads = services.bulkheads
        self.late_reads = services.late_reads
        self.stores = stores
        self.meter, self.owners, self.ledger, self.shelf = (
            stores.meter,
            stores.owners,
            stores.ledger,
            stores.shelf,
        )
        self.routes_calls = bool(
            config.routes or config.models or any(a.max_tokens for a in config.agents.values())
        )
        self.trails = stores.trails
        self._protections: dict[str, Detectors] = detectors_of(
            config, self.client, self.trails, previous._protections.values() if previous else ()
        )
        self.scrubber = scrubber_of(config, self._protections)
        self.recorded_name = lru_cache(_RECENT_USERS)(lambda name: name and Keep(self.scrubber.name(name)))
        """Of a user, a tenant or an approver."""
        self.revision = hashlib.sha256(self.scrubber.without_secrets(repr(config).encode())).hexdigest()[:12]
        """Of the configuration. Secrets are no part of it."""
        self.agents = Agents(config)
        self.observed_agents = {name for name in config.agents if config.mode_of(name) == "observe"}
        self.stated_user = lru_cache(_RECENT_USERS)(
            lambda agent, user, tenant: users.stated_user(config, config.agents[agent], user, tenant)
        )
        self.catalog = Catalog(config, self.stores.listings)
        self.inputs = InputBuilder(config, self.catalog)
        self.quotas = Quotas(config, self.scrubber.name)
        self.prices = PriceCatalog(config, services.price_list)
        self.runaway = {name: config.runaway_of(each) for name, each in config.agents.items()}
        self.verifier: TokenVerifier | None = self._verifier(
            config.jwt, previous.verifier if previous else None
        )
        audience = config.admin.audience
        for_admin = config.jwt.model_copy(update={"audience": audience}) if config.jwt and audience else None
        self.admin_verifier: TokenVerifier | None = self._verifier(
            for_admin, previous.admin_verifier if previous else None
        )
        self.upstreams: dict[str, Upstream] = {
            name: self._upstream(name, previous) for name in config.upstreams
        }
        self.library: DocumentStore | None = self._library(previous) if config.knowledge.enabled else None
        self.reported_hidden: set[tuple[str, str]] = set()
        self.scrubbed: dict[Hashable, tuple[Decision, bytes]] = {}
        """Parts of recent audit records."""
        self.calls_in_flight = 0
        self._in_force: list[Runtime] = previous._in_force if previous else [self]
        """One place, shared by all. A link from each to the next would keep every one alive."""

    @property
    def latest(self) -> "Runtime":
        return self._in_force[0]

    def protection_of(self, agent: str) -> Detectors:
        """Returns the agent's own protection, or else that of the top-level sections."""
        return self._protections.get(agent) or self._protections[""]

    @classmethod
    async def build(
        cls,
        config: schema.Config,
        policy_files: Files,
        stores: Stores,
        services: Services,
        previous: "Runtime | None",
    ) -> "Runtime":
        """Takes over what has not changed. Nothing of `previous` is altered until `activate`."""
        if previous and (previous.config.policy, previous.policy_files) == (config.policy, policy_files):
            engine = previous.engine
        else:
            engine = await asyncio.to_thread(engines.create, config.policy, policy_files)
        try:
            loses_key = previous and previous.config.audit.key and not config.audit.key
            is_same_log = previous and previous.audit.folder == config.audit_dir and not loses_key
            audit = previous.audit if previous and is_same_log else AuditLog(config.audit_dir, config.audit)
        except OSError:
            if not previous or engine is not previous.engine:
                await engine.close()
            raise
        for name in [name for name, each in config.upstreams.items() if each.kind == "mcp"]:
            await stores.recall_listing(name)
        return cls(config, policy_files, engine, audit, stores, services, previous)

    def note_approval(self, approval_id: str, step: str, **told: object) -> None:
        self.metrics.approvals[(step,)] += 1
        self.note({"event": "approval", "approval_id": approval_id, "step": step}, told)

    def note(self, facts: JsonObject, told: JsonObject) -> None:
        """Audits something other than a call. `told` may hold what came from outside."""
        told = told | {"by": self.recorded_name(told["by"])} if "by" in told else told
        members = [json_text.dump_plain(facts)[1:-1], self.scrubber.json(told)[1:-1]]
        self.audit.append(b",".join(filter(None, members)))

    def activate(self) -> None:
        self._in_force[0] = self
        config = self.stores.config = self.config
        self.audit.configure(config.audit)
        self.bulkheads.configure(config)
        self.prices.prepare()
        asyncio.get_running_loop().call_later(_SETTLED_AFTER, footprint.give_back_memory)
        self.metrics.expect(config.agents, config.upstreams)
        for agent in (
            config.agents if config.memory.enabled or self.library else ()
        ):  # An alert must see the first.
            self.metrics.reasons[agent, NOT_SHARED] += 0
        for name, upstream in self.upstreams.items():
            members = {key: each.breaker for key, each in config.models.items() if each.upstream == name}
            members |= {key: each.breaker for key, each in config.tools.items() if each.upstream == name}
            upstream.breakers.configure(upstream.settings.breaker, members, self.scrubber.text)

    async def close(self, still_used: "list[Runtime]") -> None:
        links = [each.link for other in still_used for each in other.upstreams.values()]
        await asyncio.gather(
            *(each.link.close() for each in self.upstreams.values() if each.link not in links)
        )
        if all(self.stores is not other.stores for other in still_used):
            await self.stores.close()
        if self.library and all(self.library is not other.library for other in still_used):
            await self.library.close()
        if all(self.audit is not other.audit for other in still_used):
            self.audit.close()
        if all(self.engine is not other.engine for other in still_used):
            await self.engine.close()

    def _library(self, previous: "Runtime | None") -> "DocumentStore":
        from proxy.apps.knowledge.opening import open_document_store

        return open_document_store(self.config, previous.library if previous else None)

    def _verifier(
        self, settings: schema.Jwt | None, before: "TokenVerifier | None"
    ) -> "TokenVerifier | None":
        if settings is None:
            return None
        if before and before.settings == settings:
            return before
        from proxy.identity.tokens import TokenVerifier  # Its cryptography weighs several megabytes.

        return TokenVerifier(settings, self.client.fetch)

    def _upstream(self, name: str, previous: "Runtime | None") -> Upstream:
        settings = self.config.upstreams[name]
        before = previous.upstreams.get(name) if previous else None
        is_same_server = before is not None and before.settings.url == settings.url
        formats = FORMATS.get(settings.kind, ())
        return Upstream(
            name,
            settings,
            before.link
            if before and before.link.serves(settings)
            else UpstreamHandle(name, settings, self.client, self.config.bounds.body),
            before.breakers if before and is_same_server else BreakerGroup(name, settings),
            Routes(tool for tool in self.catalog.declared if tool.settings.upstream == name),
            formats[0] if formats else TOOL_DIALECT,
            sites.site_of(settings),
            sites.chat_cap_key_of(settings),
            sum(_is_granted(self.config, agent, name) for agent in self.config.agents.values()) > 1,
        )


def _is_granted(config: schema.Config, agent: schema.Agent, upstream: str) -> bool:
    """Whether the agent's grants reach a tool of the upstream, declared or listed by an MCP server."""
    declared = [name for name, tool in config.tools.items() if tool.upstream == upstream]
    stems = [pattern.partition("*")[0] for pattern in agent.tools]
    return any(matches_any(agent.tools, name) for name in declared) or any(
        stem.startswith(f"{upstream}.") or upstream.startswith(stem) for stem in stems
    )

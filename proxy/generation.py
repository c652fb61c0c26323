"""Compiles one revision of the configuration and the policy into its features and its plan."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar, cast

from proxy import discovery, footprint
from proxy.audit.log.appender import AuditLog
from proxy.audit.writer import AuditWriter
from proxy.config import built_ins, schema
from proxy.config.overlay import Change
from proxy.config.schema import Config
from proxy.config.sections.identity import Jwt
from proxy.config.validation import denials
from proxy.config.values import matches_any
from proxy.core.answer_checks import Guardrails
from proxy.core.context import BuildContext
from proxy.core.definitions import ToolDefinitions
from proxy.core.feature import Feature
from proxy.core.hooks import Hooks
from proxy.core.host import Host
from proxy.core.ingress import TOOL_ERRORS
from proxy.core.issued_keys import IssuedKeys
from proxy.core.plan import Plan
from proxy.core.ports import Accounts, ApprovalService, EmergencyStop, Interceptor, Redactor
from proxy.core.seals import Seals
from proxy.core.upstream import Upstream
from proxy.features import ORDER
from proxy.features.redaction.detectors import scrubber_of
from proxy.identity.identities import Identities
from proxy.ingress.routes import ENDPOINTS
from proxy.labels import Labels
from proxy.policy import engines
from proxy.policy.compiler import Files
from proxy.policy.inputs import InputBuilder
from proxy.registry.listings import McpListings
from proxy.routing.servers import server_of
from proxy.routing.table import RoutingTable
from proxy.storage.base import Storage
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import OwnershipStore
from proxy.storage.resource_store import ResourceStore
from proxy.storage.ttl_store import TtlStore
from proxy.tools.catalog import Catalog
from proxy.tools.routes import Routes
from proxy.upstream.auth.credentials import Credentials, agent_keys_of
from proxy.upstream.auth.source import Services
from proxy.upstream.handle import UpstreamHandle

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

F = TypeVar("F")

_SETTLED_AFTER = 1.0


@cache
def feature_classes() -> tuple[type[Feature], ...]:
    """Returns the class of every feature and app, in the order in which their hooks are called."""

    def place(module: ModuleType) -> int:
        _, group, name, _ = module.__name__.split(".")
        return ORDER.index(name) if name in ORDER else len(ORDER) + (group == "apps")

    return tuple(module.FEATURE for module in sorted(discovery.modules("feature"), key=place))


class Generation:
    """One revision, ready to serve. The server, the admin API and commands use it. Requests get its plan.

    It takes over from the previous one whatever has not changed, and alters nothing until `activate`.
    """

    def __init__(
        self, context: BuildContext, registered: list[Change] | None, previous: Generation | None
    ) -> None:
        self.context = context
        self.config, self.policy_files, self.engine, self.catalog, self.storage, self.audit, self.host = (
            context
        )
        self.registered = registered
        """The changes made through the admin API, or None until the fleet's store has been read once."""
        config, built = self.config, previous.features if previous else {}
        self.features: dict[type[Feature], Feature] = {
            kind: feature for kind in feature_classes() if (feature := kind.build(context, built.get(kind)))
        }
        self.verifier: TokenVerifier | None = self._verifier(
            config.jwt, previous.verifier if previous else None
        )
        audience = config.admin.audience
        for_admin = config.jwt.model_copy(update={"audience": audience}) if config.jwt and audience else None
        self.admin_verifier: TokenVerifier | None = self._verifier(
            for_admin, previous.admin_verifier if previous else None
        )
        self.plan: Plan = self._compile(previous)

    @classmethod
    async def build(
        cls,
        config: Config,
        policy_files: Files,
        storage: Storage,
        host: Host,
        registered: list[Change] | None,
        previous: Generation | None,
    ) -> Generation:
        if previous and (previous.config.policy, previous.policy_files) == (config.policy, policy_files):
            engine = previous.engine
        else:
            engine = await asyncio.to_thread(engines.create, config.policy, policy_files)
        try:
            audit = AuditWriter(_audit_log(config, previous), scrubber_of(config), config)
        except OSError:
            if not previous or engine is not previous.engine:
                await engine.close()
            raise
        listings = storage.get(McpListings)
        for name in [name for name, each in config.upstreams.items() if each.kind == "mcp"]:
            await listings.load(name)
        context = BuildContext(
            config, policy_files, engine, Catalog(config, listings.by_server), storage, audit, host
        )
        generation = cls(context, registered, previous)
        for feature in generation.features.values():
            await feature.prepare()
        return generation

    def feature(self, kind: Callable[..., F]) -> F:
        """Returns the feature of this class or with this interface, which must be one that is always on."""
        found = self.optional_feature(kind)
        assert found is not None, kind
        return found

    def optional_feature(self, kind: Callable[..., F]) -> F | None:
        return cast(
            F | None,
            next((each for each in self.features.values() if isinstance(each, cast(type, kind))), None),
        )

    def _compile(self, previous: Generation | None) -> Plan:
        config, storage, features = self.config, self.storage, list(self.features.values())
        listings, before = storage.get(McpListings), previous.plan.upstreams if previous else {}
        keys = {name: config.redaction_of(name).key or config.redaction.key for name in config.agents}
        return Plan(
            host=self.host,
            bounds=config.bounds,
            public_url=config.public_url,
            identities=Identities(config, self.verifier),
            keys=self.feature(IssuedKeys),
            upstreams={name: self._upstream(name, before.get(name)) for name in config.upstreams},
            endpoints={
                **ENDPOINTS,
                **{name: each for feature in features for name, each in feature.endpoints().items()},
            },
            public_pages={
                path: each for feature in features for path, each in feature.public_pages().items()
            },
            models=RoutingTable(config),
            catalog=self.catalog,
            built_in_tools={name: each for feature in features for name, each in feature.tools().items()},
            inputs=InputBuilder(config, self.catalog),
            engine=self.engine,
            labels=Labels(config, self.policy_files),
            audit=self.audit,
            hooks=Hooks(features),
            observing_hooks=Hooks(features, is_observing=True),
            redactor=self.feature(Redactor),
            approvals=self.feature(ApprovalService),
            accounts=self.feature(Accounts),
            emergency_stop=self.feature(EmergencyStop),
            interceptor=self.optional_feature(Interceptor),
            guardrails=self.optional_feature(Guardrails),
            definitions=self.optional_feature(ToolDefinitions),
            seals=Seals(self.host.reasoning, storage.get(HashStore), storage.background, keys),
            pages=storage.get(TtlStore),
            owners=storage.get(OwnershipStore),
            resources=storage.get(ResourceStore),
            listings=listings,
            unserved_tools=built_ins.tools_of(config),
            listing_warnings=lambda server: denials.unlisted(config, server, listings.by_server[server]),
            is_registry_known=self.registered is not None,
        )

    def _upstream(self, name: str, before: Upstream | None) -> Upstream:
        config, settings = self.config, self.config.upstreams[name]
        server = server_of(settings)
        services = Services(name, settings, config, self.host.client, self.storage)
        is_same = before is not None and before.handle.serves(settings)
        return Upstream(
            name,
            settings,
            before.handle
            if before and is_same
            else UpstreamHandle(name, settings, self.host.client, config.bounds.body),
            Credentials(settings, agent_keys_of(config), services),
            Routes(tool for tool in self.catalog.declared if tool.settings.upstream == name),
            server.provider.error_format if server else TOOL_ERRORS,
            server,
            sum(_is_granted(config, agent, name) for agent in config.agents.values()) > 1,
        )

    def _verifier(self, settings: Jwt | None, before: TokenVerifier | None) -> TokenVerifier | None:
        if settings is None:
            return None
        if before and before.settings == settings:
            return before
        from proxy.identity.tokens import TokenVerifier  # Its cryptography weighs several megabytes.

        return TokenVerifier(settings, self.host.client.fetch)

    def activate(self) -> None:
        """Makes this the revision that new requests get."""
        self.host.plan, self.storage.config = self.plan, self.config
        self.audit.log.configure(self.config.audit)
        self.host.metrics.expect(self.config.agents, self.config.upstreams)
        for feature in self.features.values():
            feature.activate()
        asyncio.get_running_loop().call_later(_SETTLED_AFTER, footprint.give_back_memory)

    async def close(self, still_used: list[Generation]) -> None:
        """Closes the resources that none of the other generations shares."""
        handles = [each.handle for other in still_used for each in other.plan.upstreams.values()]
        await asyncio.gather(
            *(each.handle.close() for each in self.plan.upstreams.values() if each.handle not in handles)
        )
        if all(self.storage is not other.storage for other in still_used):
            await self.storage.close()
        for kind, feature in self.features.items():
            await feature.close([other.features[kind] for other in still_used if kind in other.features])
        if all(self.audit.log is not other.audit.log for other in still_used):
            self.audit.log.close()
        if all(self.engine is not other.engine for other in still_used):
            await self.engine.close()


def _audit_log(config: Config, previous: Generation | None) -> AuditLog:
    """Returns the open log, or a new one if the folder has changed or the log has lost its key."""
    if (
        previous
        and previous.audit.log.folder == config.audit_dir
        and (config.audit.key or not previous.config.audit.key)
    ):
        return previous.audit.log
    return AuditLog(config.audit_dir, config.audit)


def _is_granted(config: Config, agent: schema.Agent, upstream: str) -> bool:
    """Returns whether the agent is granted a tool of the upstream, declared or listed over MCP."""
    declared = [name for name, tool in config.tools.items() if tool.upstream == upstream]
    stems = [pattern.partition("*")[0] for pattern in agent.tools]
    return any(matches_any(agent.tools, name) for name in declared) or any(
        stem.startswith(f"{upstream}.") or upstream.startswith(stem) for stem in stems
    )

"""The plan: everything that requests need from one revision of the configuration, compiled at load."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from proxy.audit.writer import AuditWriter
from proxy.config.sections.server import Bounds
from proxy.core.answer_checks import Guardrails
from proxy.core.definitions import ToolDefinitions
from proxy.core.hooks import Hooks
from proxy.core.host import Host
from proxy.core.ingress import Ingress
from proxy.core.issued_keys import IssuedKeys
from proxy.core.ports import Accounts, ApprovalService, BuiltInTool, EmergencyStop, Interceptor, Redactor
from proxy.core.public_pages import PublicPage
from proxy.core.seals import Seals
from proxy.core.state import State
from proxy.core.upstream import Upstream
from proxy.identity.identities import Identities
from proxy.labels import Labels
from proxy.policy.decision import Engine
from proxy.policy.inputs import InputBuilder
from proxy.registry.listings import McpListings
from proxy.routing.table import RoutingTable
from proxy.storage.ownership_store import OwnershipStore
from proxy.storage.resource_store import ResourceStore
from proxy.storage.ttl_store import TtlStore
from proxy.tools.catalog import Catalog

MAX_MEMOS = 4096


@dataclass(eq=False, repr=False)
class Plan:
    """The compiled configuration. A request keeps the plan that it began with.

    It holds neither the configuration itself nor the features' stores. Each feature has its own.
    """

    host: Host
    bounds: Bounds
    public_url: str | None
    """The configured URL of the data port from outside. `own_url` gives the one that a caller used."""
    identities: Identities
    keys: IssuedKeys
    upstreams: Mapping[str, Upstream]
    endpoints: Mapping[str, Ingress]
    """The built-in endpoints, by the first segment of their paths."""
    public_pages: Mapping[str, PublicPage]
    """The pages that need no agent, by the start of their paths."""
    models: RoutingTable
    catalog: Catalog
    built_in_tools: Mapping[str, BuiltInTool]
    inputs: InputBuilder
    engine: Engine
    labels: Labels
    audit: AuditWriter
    hooks: Hooks
    observing_hooks: Hooks
    """The hooks for agents in observe mode."""
    redactor: Redactor
    approvals: ApprovalService
    accounts: Accounts
    emergency_stop: EmergencyStop
    interceptor: Interceptor | None
    guardrails: Guardrails | None
    seals: Seals
    pages: TtlStore
    """The store for the later pages of long results."""
    owners: OwnershipStore
    """The store that records the owner of each MCP session and task."""
    resources: ResourceStore
    """The store that records the owner of each file, store and batch that a provider keeps."""
    listings: McpListings
    unserved_tools: Collection[str]
    """The tools that only a client of the pipeline offers to models, and that no list may show."""
    listing_warnings: Callable[[str], Iterable[str]]
    """A function that returns the configuration's warnings, given the tools that this MCP server lists."""
    is_registry_known: bool
    """Whether the store has said which tools were changed or retired. Until it has, no tool is authorized."""
    definitions: ToolDefinitions | None = None
    """The service that watches the tools of MCP servers, if there is such a server."""
    flows: int = 0
    """The number of requests in flight under this plan."""
    reported_hidden: set[tuple[str, str]] = field(default_factory=set)
    """The pairs of agent and tool whose hiding has been logged."""
    memo_of: Callable[[Hashable], State] = field(default_factory=lambda: lru_cache(MAX_MEMOS)(_new_memo))
    """A function that returns the cache entry of a caller and a model.

    The entry holds their routing, their policy decision and the scrubbed bytes of their audit record.
    """

    @property
    def latest(self) -> "Plan":
        return self.host.plan


def _new_memo(key: Hashable) -> State:
    return State()

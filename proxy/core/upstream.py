"""A configured upstream, and a model on one that may serve a request."""

from dataclasses import dataclass, field
from typing import NamedTuple

from adapters.error_formats import ErrorFormat
from adapters.formats.base import WireFormat
from adapters.formats.contract import UrlLayout
from proxy.config import schema
from proxy.routing.rules import ModelRoute
from proxy.tools.routes import Routes
from proxy.upstream.auth.credentials import Credentials
from proxy.upstream.handle import UpstreamHandle


@dataclass(frozen=True, slots=True, eq=False)
class Upstream:
    """A provider or a tool server, with all that was worked out from its settings at load."""

    name: str
    settings: schema.Upstream
    handle: UpstreamHandle
    credentials: Credentials
    routes: Routes
    """The request lines of its tools."""
    error_format: ErrorFormat
    layout: UrlLayout
    """How to address it for a request that was made to another upstream."""
    chat_cap_key: str
    is_shared: bool
    """Whether several agents are granted its tools, and so divide its connections or processes."""
    chat_only: set[str] = field(default_factory=set)
    """The models for which it turned out to lack the Responses API."""
    without_usage_option: set[str] = field(default_factory=set)
    """The models for which it turned out to reject `stream_options`."""

    def share_name(self, agent: str) -> str:
        """Returns the name under which the agent holds places in a pool. It is empty for the only agent."""
        return agent if self.is_shared else ""


class Candidate(NamedTuple):
    """A model that may serve a request."""

    name: str
    id: str
    """The name that its upstream knows it by."""
    upstream: Upstream
    format: WireFormat
    """The format in which it is asked. The request is translated if that is not its own."""
    cap: int | None = None
    """The most output tokens that the configuration allows."""
    settings: schema.Model | None = None
    is_format_guessed: bool = False
    """Whether it is asked in Chat Completions because it seemed to lack Responses."""
    omits_usage_option: bool = False
    """Whether it is asked again without the `stream_options` that it rejected."""

    @property
    def key(self) -> tuple[str, str]:
        return self.upstream.name, self.id

    @property
    def takes_usage_option(self) -> bool:
        is_rejected = self.omits_usage_option or self.id in self.upstream.without_usage_option
        return self.upstream.settings.stream_usage and not is_rejected


class Routing(NamedTuple):
    """The models that may serve a request, best first."""

    candidates: tuple[Candidate, ...] = ()
    route: ModelRoute | None = None
    """What the routing rules chose, or None if nothing is configured that could change the model."""

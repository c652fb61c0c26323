"""The services that last as long as the process, whichever revision of the configuration is in force."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from aiohttp import web

from proxy.config import loader
from proxy.core.downstream import Downstream
from proxy.core.flow import Flow
from proxy.core.inbound import Inbound
from proxy.errors import ProxyError
from proxy.metrics import Metrics
from proxy.routing.cooldowns import Cooldowns
from proxy.routing.reasoning import ReasoningMemory
from proxy.upstream.client import Client

if TYPE_CHECKING:
    from proxy.core.plan import Plan


class Host:
    """The services of one sidecar, and the requests that it has in flight."""

    plan: Plan
    """The plan in force."""
    handle: Callable[[Flow], Awaitable[web.StreamResponse]]
    """The pipeline, for an ingress that takes the parts of its request through it."""
    local_url: str | None = None
    """The URL of the data port on this host, once it is open. The system may have chosen the port."""
    on_flow_end: Callable[[Flow], None] | None = None
    """A function that sees each request after it has ended."""
    is_worker = False
    """Whether the process is one of several that `--workers` has started."""

    def __init__(self, source: loader.Source, *, is_serving: bool, options: Mapping[str, Any]) -> None:
        self.source = source
        """The source from which the configuration is loaded."""
        self.is_serving = is_serving
        """Whether the sidecar takes requests from products. One that a command starts for itself does not."""
        self.options = options
        """The objects that the command line gives to features, by name."""
        self.client = Client()
        self.metrics = Metrics()
        self.cooldowns = Cooldowns()
        self.callers_cooldowns = Cooldowns()
        """The cooldowns of callers' own keys and accounts, which must not crowd out the shared ones."""
        self.reasoning = ReasoningMemory()
        self.draining = asyncio.Event()
        """The event that is set at shutdown. After it, nothing waits for an approval or a notification."""
        self.tasks: dict[asyncio.Task[Any], Flow] = {}
        """Each request in flight, by its task, oldest first."""
        self._loop = asyncio.get_running_loop()

    def begin(self, inbound: Inbound, downstream: Downstream) -> Flow:
        """Returns a flow under the plan in force. It counts as in flight, in this task, until `end`."""
        flow = Flow(self.plan, inbound, downstream)
        flow.task = task = asyncio.current_task(self._loop)
        assert task is not None
        self.tasks[task] = flow
        self.plan.flows += 1
        return flow

    def end(self, flow: Flow) -> None:
        assert flow.task is not None
        flow.plan.flows -= 1
        self.tasks.pop(flow.task, None)
        if self.on_flow_end:
            self.on_flow_end(flow)

    def refresh_hooks(self) -> None:
        """Gathers the hooks of every plan in use again, after a feature has woken or become dormant."""
        for plan in {self.plan, *(flow.plan for flow in self.tasks.values())}:
            plan.hooks.refresh()
            plan.observing_hooks.refresh()

    def stop_flows(self, error_for: Callable[[Flow], ProxyError | None]) -> int:
        """Stops each request in flight for which `error_for` returns an error, and returns their number.

        The children and subrequests of such a request stop with it. `error_for` must make a new error each
        time, since an ingress edits it, and must expect a flow in any phase, even one without a caller.
        """
        roots: dict[str | None, Flow] = {}
        for flow in list(self.tasks.values()):
            root = roots.get(flow.inbound.parent_id, flow)
            if flow.response is None and not flow.stopped_by and (error := error_for(root)):
                roots[flow.id] = root
                flow.stop(error)
        return len(roots)

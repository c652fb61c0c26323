"""The keys for an agent's `bulkhead` and `priority`."""

from typing import Literal

from pydantic import Field

from proxy.config.section import Count, Section
from proxy.config.values import Duration

Priority = Literal["low", "normal", "high"]


class Bulkhead(Section):
    """The bound on one agent's calls in flight, and the queue in front of it."""

    concurrent: Count | None = None
    queue: int = Field(default=0, ge=0)
    wait: Duration = 5.0

"""The keys under `breaker`, which an upstream, a model, a tool or a classifier may have."""

from pydantic import Field

from proxy.config.section import Section
from proxy.config.values import Duration, Share


class Breaker(Section):
    """The settings of one circuit breaker."""

    failures: int = Field(default=5, gt=0)
    error_rate: Share = 0.5
    window: Duration = 60.0
    min_calls: int | None = Field(default=None, gt=0)
    cooldown: Duration = 30.0
    probes: int = Field(default=1, gt=0)

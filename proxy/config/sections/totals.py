"""The keys under `totals`."""

from proxy.config.section import Section
from proxy.config.sections.calls import Calls, Dimensions
from proxy.config.values import Duration


class Total(Section):
    """One entry of `totals`."""

    only: Calls | None = None
    unless: Calls | None = None
    sum: str | None = None
    per: Dimensions = []
    window: Duration = 86400.0
    shown_to: Calls | None = None

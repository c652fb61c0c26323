"""What features have found out about a request. Policy sees most of it, and other features may read it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from adapters.json_text import JsonObject
from proxy.core.taint import Taint
from proxy.storage.ownership_store import Ownership

_NO_VALUES: Mapping[str, str] = MappingProxyType({})


class Facts:
    """The facts about one request.

    Features never call each other, so this is how they share what they find.
    """

    findings: Sequence[str] = ()
    """The kinds of sensitive value that the request would send."""
    values: Mapping[str, str] = _NO_VALUES
    """The sensitive values in a prompt, each with its kind."""
    names: Mapping[str, str] = _NO_VALUES
    """The values that no pattern would find here, because the analyzer or an earlier turn found them."""
    taint: Taint = Taint()
    """What the conversation has held so far."""
    result_taint: Taint = Taint()
    """What the tool's result adds to the conversation."""
    alerts: Sequence[str] = ()
    """The flags about this request alone, such as `duplicate`."""
    origin: Ownership | None = None
    """The record of where the stored ids in the request were made. The request must go there too."""
    pending_items: Sequence[JsonObject] = ()
    """The items that the provider's stored conversation lacks, which this request must add."""
    proposed_by: str = ""
    """The id of the request in whose response a model proposed this tool call."""
    is_result_kept: bool = False
    """Whether the tool's result is stored, so that a repeat of the call gets it and runs nothing."""
    traceparent: str = ""
    job_id: str | None = None
    """The id of the longer piece of work that the request is part of. Records show it as `turn_id`."""

    @property
    def flags(self) -> list[str]:
        """The flags that policy sees as `input.context.flags`."""
        return [*self.alerts, *sorted(self.taint.flags)]

    @property
    def known_values(self) -> Mapping[str, str]:
        """Every value found so far. One that its context gave away may come back without that context."""
        return {**self.values, **self.names} if self.values else self.names

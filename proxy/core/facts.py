"""The facts that features have found out about a request. Policy sees most, and any feature may read them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from adapters.json_text import JsonObject
from proxy.core.taint import Taint
from proxy.core.upstream import Candidate
from proxy.storage.ownership_store import Ownership
from proxy.storage.resource_store import Resource
from proxy.tools.catalog import Tool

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
    """The flags, the data labels and the kinds of sensitive value that the conversation has had so far."""
    result_taint: Taint = Taint()
    """The taint that the tool's result adds to the conversation."""
    possible_labels: frozenset[str] = frozenset()
    """The data labels that the conversation may have too, because the store could not be read."""
    asking_session: str | None = None
    """The session that fetches the result of another session's call, and so gets its data labels."""
    alerts: Sequence[str] = ()
    """The flags about this request alone, such as `duplicate`."""
    origin: Ownership | None = None
    """The ownership record of the stored ids in the request, which pins the request to their upstream."""
    makers: Mapping[str, Ownership] | None = None
    """The ownership record of each of those ids, since a history may hold several upstreams' items."""
    resources: Mapping[str, Resource] = MappingProxyType({})
    """The caller's files and stores that the request names, which keep it at their upstream."""
    pending_items: Sequence[JsonObject] = ()
    """The items that the provider's stored conversation lacks, which this request must add."""
    proposed_by: str = ""
    """The id of the request in whose response a model proposed this tool call."""
    is_result_kept: bool = False
    """Whether the tool's result is stored, so that a repeat of the call gets it and runs nothing."""
    history: Sequence[JsonObject] = ()
    """The calls in `input.context.history`, whose remembered values a rule's message may quote."""
    masked_history: Sequence[JsonObject] = ()
    """The same calls, without the secrets that were known when each was made."""
    is_stateful: bool = False
    """Whether policy is given stored facts about a model request, so that its decision cannot be reused."""
    batch: JsonObject | None = None
    """The audit record's `batch`, for a request or a line that concerns one."""
    held_tool: Tool | None = None
    """The tool whose call, in a model's response, waits for a person now."""
    socket_model: Candidate | None = None
    """The model of a WebSocket's latest turn, since its handshake may not have named one."""
    run_names: Sequence[str] = ()
    """The id and the session of the run that the request drives, which it need not have stated."""
    traceparent: str = ""
    job_id: str | None = None
    """The id of the longer piece of work that the request is part of. Records show it as `turn_id`."""

    @property
    def flags(self) -> list[str]:
        """The flags that policy sees as `input.context.flags`."""
        return [*self.alerts, *sorted(self.taint.flags)]

    @property
    def has_labels(self) -> bool:
        """Whether the conversation has a data label, or may have one."""
        return bool(self.taint.labels or self.possible_labels)

    @property
    def known_values(self) -> Mapping[str, str]:
        """Every sensitive value found so far, with its kind.

        A value that was recognized by the words around it may come back without them, so it is searched for
        literally.
        """
        return {**self.values, **self.names} if self.values else self.names

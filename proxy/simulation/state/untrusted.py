"""Follows the results of `untrusted` tools from one recorded call to the next."""

from cachetools import FIFOCache

from adapters.json_text import JsonObject
from proxy.simulation.recorded_decisions import chain_of
from proxy.simulation.state import calls
from proxy.tools.catalog import Catalog

_MAX_KEPT = 100_000


class UntrustedContent:
    """The recent sessions, and the recent model calls with a proposal, that hold untrusted content."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tainted = FIFOCache[object, bool](_MAX_KEPT)

    def is_in(self, record: JsonObject) -> bool:
        """Returns whether the call has some, from its conversation, its proposal or its session."""
        inherited = (record.get("proposed_by"), _session_of(record))
        used = calls.conversation_in(record)["tools_used"]
        return any(each in self._tainted for each in inherited) or any(map(self._is_untrusted, used))

    def note(self, record: JsonObject) -> None:
        """Passes what a call has, or reads, on to its proposals and its session."""
        is_tainted = self.is_in(record)
        if is_tainted and record.get("proposals"):
            self._tainted[record["request_id"]] = True
        has_run = record.get("kind") == "tool" and record.get("outcome") != "refused"
        if (key := _session_of(record)) and (is_tainted or (has_run and self._is_untrusted(record["name"]))):
            self._tainted[key] = True

    def _is_untrusted(self, tool: str) -> bool:
        return self._catalog.is_untrusted(self._catalog.named(tool))


def _session_of(record: JsonObject) -> object:
    session = record.get("session")
    return session and (chain_of(record)[0], record.get("tenant"), record["user"], session)

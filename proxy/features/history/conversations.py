"""Turns what a model request shows of earlier turns into entries, so that they outlive a compaction.

These are the product's claims. They reach `tools_used`, `steps` and `failures`, and never `history`.
"""

from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.core.keys import short_digest
from proxy.core.request import ModelRequest
from proxy.policy import history
from proxy.policy.history import Entries, Entry
from proxy.tools.catalog import Catalog

_RENEWED_AFTER = 3600.0
"""The age at which a tool that a conversation still shows is written again, so that it does not expire."""


def entries_shown_by(
    request: ModelRequest, catalog: Catalog, stored: Entries, now: float
) -> dict[str, Entry]:
    """Returns the entries that the request shows and the history lacks."""
    shown = request.summary.history
    tools = {name: catalog.named(name[:MAX_NAME_LENGTH]) for name in set(shown.tools_used)}
    used = {name for tool in tools.values() for name in history.names_of(tool, catalog)}
    if request.summary.stored:  # The provider holds the calls, and the request has only their results.
        used |= history.tools_in(stored, "proposed")
    found = {
        f"used:{name}": Entry("used", now, name)
        for name in used
        if (known := stored.get(f"used:{name}")) is None or known.time < now - _RENEWED_AFTER
    }
    # Sidegate counts the failures of its own calls. Those of the product's are new only in the last step.
    last = shown.step_results[-1] if shown.step_results else None
    if last and last.failures:
        names = {call_id: name for name, (call_id, _) in zip(shown.tools_used, shown.calls, strict=True)}
        for call_id, _ in shown.failed[-last.failures :]:
            name = names.get(call_id)
            key = f"failure:{short_digest(call_id, shown.steps if call_id == name else 0)}"
            if name and key not in stored and history.is_run_by_the_product(tools[name], catalog):
                found[key] = Entry("failure", now)
    counts: dict[history.Kind, int] = {"step": shown.steps, "failure": shown.failures}
    for kind, at_least in counts.items():
        if (lacking := at_least - history.count({**stored, **found}, kind)) > 0:
            # The key is the same for requests that find the same gap, so it is filled once.
            key = f"{kind}:to:{at_least}"
            weight = lacking + (stored[key].weight if key in stored else 0)
            found[key] = Entry(kind, now, weight=weight)
    return found

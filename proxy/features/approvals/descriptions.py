"""Describes an approval to the people who decide it: in the admin API, and through the webhook."""

from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.detection import sensitive
from proxy.features.approvals.store.base import Entry
from proxy.tools.catalog import Catalog
from proxy.tools.secret_members import Marks
from proxy.tools.snapshot import Snapshot


def describe(catalog: Catalog, entry: Entry) -> JsonObject:
    shown: JsonObject = {
        "id": entry.id,
        "kind": entry.kind,
        "state": entry.shown_state,
        "created_at": timestamp(entry.created_at),
        "expires_at": timestamp(entry.expires_at),
        "decided_by": entry.decided_by,
        "reason": entry.reason,
        "outcome": entry.outcome,
    }
    if not entry.snapshot:
        return shown
    held = Snapshot.unpack(entry.snapshot)
    if held.progress:
        shown["progress"] = held.progress
    if held.flag_sources:
        shown["flag_sources"] = held.flag_sources
    return shown | {
        "tool": held.tool or None,
        "arguments": None
        if held.is_cut
        else sensitive.hide(held.arguments, *secret_marks(catalog, entry, held)),
        "flags": list(dict.fromkeys(held.flags + ["duplicate"] * held.was_sent_before)),
        "agent": held.agent or None,
        "user": held.user,
        "tenant": held.tenant,
        "verified": held.claims is not None,
        "session": held.stated.get("session"),
        "door": held.door,
        "request_id": held.request_id or None,
    }


def secret_marks(catalog: Catalog, entry: Entry, held: Snapshot) -> Marks:
    """Returns the names of the arguments that an approver is not shown."""
    if entry.kind == "change":  # A descriptor names secrets, and holds none.
        return Marks(harmless=frozenset([sensitive.EVERY_NAME]))
    return catalog.marks_of(catalog.named(held.tool)).with_secret(held.sensitive)

"""Describes an approval to the people who decide it: in the admin API, and through the webhook."""

from collections.abc import Sequence

from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.config.sections.tools import Approvers
from proxy.core.key_masking import without_keys
from proxy.detection import sensitive
from proxy.features.approvals.signatures import Signature
from proxy.features.approvals.store.base import Entry
from proxy.policy.confirmations import ADMINS, ApproverGroup, approvers_needed
from proxy.tools.catalog import Catalog
from proxy.tools.secret_members import Marks
from proxy.tools.snapshot import Snapshot


def describe(catalog: Catalog, entry: Entry, signatures: Sequence[Signature] = ()) -> JsonObject:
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
        return shown | ({"unreadable": True} if entry.is_unreadable else {})
    snapshot = Snapshot.unpack(entry.snapshot)
    if snapshot.progress:
        shown["progress"] = snapshot.progress
    if snapshot.key_id:
        shown["key_id"] = snapshot.key_id
    if snapshot.delegators:
        shown["agent_chain"] = [*snapshot.delegators, snapshot.agent]
    if snapshot.flag_sources:
        shown["flag_sources"] = snapshot.flag_sources
    if snapshot.data_labels:
        shown["data_labels"] = [each["name"] for each in snapshot.data_labels]
    if snapshot.confirm_reasons:
        shown["confirm_reasons"] = snapshot.confirm_reasons
    if (needed := approvers_of(catalog, entry, snapshot)) != [ADMINS]:
        shown["approvers"] = [
            group.as_json() | {"approved_by": _signer(group, signatures)} for group in needed
        ]
    shown |= {
        "tool": snapshot.tool or None,
        "arguments": None
        if snapshot.is_cut
        else sensitive.hide(snapshot.arguments, *secret_marks(catalog, entry, snapshot)),
        "flags": list(dict.fromkeys(snapshot.flags + ["duplicate"] * snapshot.was_sent_before)),
        "agent": snapshot.agent or None,
        "user": snapshot.user,
        "tenant": snapshot.tenant,
        "verified": snapshot.claims is not None,
        "session": snapshot.stated.get("session"),
        "door": snapshot.door,
        "request_id": snapshot.request_id or None,
    }
    return without_keys(shown)


def approvers_of(catalog: Catalog, entry: Entry, snapshot: Snapshot) -> list[ApproverGroup]:
    """Returns the groups that must each approve. A tool that is no longer declared has its stored ones."""
    if entry.kind in ("change", "session"):
        return [ADMINS]
    tool = catalog.named(snapshot.tool)
    is_current = tool.is_declared or snapshot.approvers is None
    of_tool = tool.settings.approvers if is_current else Approvers(**snapshot.approvers or {})
    return approvers_needed(snapshot.confirm_reasons, of_tool)


def _signer(group: ApproverGroup, signatures: Sequence[Signature]) -> str | None:
    return next((each.by for each in signatures if each.group.is_within(group)), None)


def secret_marks(catalog: Catalog, entry: Entry, snapshot: Snapshot) -> Marks:
    """Returns the names of the arguments that an approver is not shown."""
    if entry.kind == "change":  # A descriptor names secrets, and holds none.
        return Marks(harmless=frozenset([sensitive.EVERY_NAME]))
    return catalog.marks_of(catalog.named(snapshot.tool)).with_secret(snapshot.sensitive)

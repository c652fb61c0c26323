"""Lists, shows and decides approvals, and says who may see and who may decide each."""

from collections import Counter
from typing import NamedTuple, get_args

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.config import overlay
from proxy.config.sections.tools import Approvers
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.features.approvals.admin import tool_changes
from proxy.features.approvals.descriptions import describe, secret_marks
from proxy.features.approvals.feature import ApprovalFeature
from proxy.features.approvals.store.base import Entry, Ledger, State
from proxy.tools.snapshot import Snapshot

MAX_REASON_LENGTH = 500
MAX_IN_INBOX = 100
_STATES: dict[str, State | None] = {state: state for state in get_args(State) if state != "ready"}
_STATES |= {"approved": "ready", "all": None}


def _for_inbox(generation: GenerationView, access: Access, entry: Entry) -> JsonObject:
    """Returns an approval for the console, with whether this operator may approve it and what is hidden."""
    fields = describe(generation.catalog, entry) | {
        "may_approve": _rights(generation, access, entry).may_approve
    }
    if not entry.snapshot:
        return fields
    snapshot = Snapshot.unpack(entry.snapshot)
    marks = secret_marks(generation.catalog, entry, snapshot)
    fields["sensitive"] = sorted(marks.secret.union(dict(sensitive.members_in(snapshot.arguments, *marks))))
    if entry.kind == "change" and entry.state == "pending" and access.operator.is_admin:
        current = generation.config.tools.get(snapshot.tool)
        fields["current"] = current and overlay.as_written(current)
    return fields


class _Rights(NamedTuple):
    may_approve: bool
    may_see: bool
    """Whether the operator may see the approval, and so reject it."""


def _rights(generation: GenerationView, access: Access, entry: Entry) -> _Rights:
    snapshot, user = Snapshot.unpack(entry.snapshot) if entry.snapshot else None, access.operator.user
    if not access.covers(snapshot.tenant if snapshot else entry.tenant):
        return _Rights(may_approve=False, may_see=False)
    if snapshot is None:
        return _Rights(may_approve=False, may_see=access.operator.is_admin)
    approvers = None if entry.kind in ("change", "session") else _approvers_of(generation, snapshot)
    if user is None:
        return _Rights(may_approve=approvers is None, may_see=True)
    if entry.kind == "change" and access.tenant:  # Every tenant uses the tool.
        return _Rights(may_approve=False, may_see=access.operator.is_admin)
    is_own = user.id == snapshot.user
    if is_own:
        # Unless something vouches for the name, an agent could choose who is asked.
        may_approve = bool(
            approvers and approvers.user and snapshot.is_trusted and user.tenant == snapshot.tenant
        )
    else:
        may_approve = (
            not set(approvers.roles).isdisjoint(user.roles) if approvers else access.operator.is_admin
        )
    # The same id in another tenant is another person.
    is_the_caller = is_own and user.tenant == snapshot.tenant
    return _Rights(may_approve, may_see=may_approve or is_the_caller or access.operator.is_admin)


def _approvers_of(generation: GenerationView, snapshot: Snapshot) -> Approvers | None:
    """Returns the tool's approvers, or those stored with the call if the tool is no longer declared."""
    tool = generation.catalog.named(snapshot.tool)
    if tool.is_declared or snapshot.approvers is None:
        return tool.settings.approvers
    return Approvers(**snapshot.approvers)


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    entries = await _listed(generation, access, request)
    return api.json_response({"approvals": [describe(generation.catalog, entry) for entry in entries]})


async def list_inbox(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    entries = await _listed(generation, access, request)
    # The oldest pending approvals expire first. Among the decided ones, the latest matter most.
    is_pending = request.query.get("state", "pending") == "pending"
    shown = oldest_of_each_agent(entries[::-1], MAX_IN_INBOX) if is_pending else entries[:MAX_IN_INBOX]
    described = [_for_inbox(generation, access, entry) for entry in shown]
    return api.json_response({"approvals": described, "total": len(entries)})


def oldest_of_each_agent(oldest_first: list[Entry], most: int) -> list[Entry]:
    """Returns at most `most` entries in their order, taken from the agents in turn so that none is hidden."""
    if len(oldest_first) <= most:
        return oldest_first
    counts, turns = Counter[str](), {}
    for entry in oldest_first:
        agent = Snapshot.unpack(entry.snapshot).agent if entry.snapshot else ""
        counts[agent] += 1
        turns[entry.id] = counts[agent]
    chosen = set(sorted(turns, key=turns.__getitem__)[:most])
    return [entry for entry in oldest_first if entry.id in chosen]


async def _listed(generation: GenerationView, access: Access, request: web.BaseRequest) -> list[Entry]:
    state = request.query.get("state", "pending")
    if state not in _STATES:
        raise Malformed(f"`state` must be one of {', '.join(_STATES)}")
    entries = await generation.storage.get(Ledger).approvals(_STATES[state], access.tenant)
    return [entry for entry in entries if _rights(generation, access, entry).may_see]


async def _visible(generation: GenerationView, access: Access, name: str) -> Entry:
    """Returns the approval with this id. Raises if there is none, or if the operator may not see it."""
    entry = await generation.storage.get(Ledger).get(name) if name.isascii() else None
    if entry is None or entry.kind == "keyed":
        raise ProxyError("NOT_FOUND", "There is no such approval. It may have expired.")
    access.require(Snapshot.unpack(entry.snapshot).tenant if entry.snapshot else entry.tenant)
    if not _rights(generation, access, entry).may_see:
        raise _not_an_approver()
    return entry


def _not_an_approver() -> ProxyError:
    message = "This is for others to approve: the tool's `approvers`, else an admin who did not ask for it."
    return ProxyError.denied("user", "NOT_AN_APPROVER", message)


async def show(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    return api.json_response(
        describe(process.generation.catalog, await _visible(process.generation, access, name))
    )


async def decide(
    process: Process, access: Access, request: web.BaseRequest, name: str, verb: str
) -> web.Response:
    body = await api.body_of(request)
    reason = json_text.text_at(body, "reason").encode(errors="replace").decode() or None
    if set(body) - {"reason"} or len(reason or "") > MAX_REASON_LENGTH:
        raise Malformed(
            f"send only a `reason`, of at most {MAX_REASON_LENGTH} characters; a call cannot be edited"
        )
    generation = process.generation
    entry = await _visible(generation, access, name)
    if verb == "approve" and entry.snapshot and not _rights(generation, access, entry).may_approve:
        if entry.kind == "change":  # A tool belongs to no one tenant.
            access.require(None)
        raise _not_an_approver()
    api.require_audit(generation)
    decided = await generation.storage.get(Ledger).decide(
        name, "ready" if verb == "approve" else "rejected", access.operator.name, reason
    )
    if decided is None:
        state = (await generation.storage.get(Ledger).get(name) or entry).shown_state
        raise ProxyError("ALREADY_DECIDED", f"This approval is no longer pending: it is {state}.")
    generation.feature(ApprovalFeature).approvals.record_step(
        name, decided.shown_state, by=access.operator.name, reason=reason
    )
    if decided.kind == "change" and verb == "approve":
        await tool_changes.apply_approved(process, decided)
        decided = await generation.storage.get(Ledger).get(name) or decided
    return api.json_response(describe(generation.catalog, decided))

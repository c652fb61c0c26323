"""Lists, shows and decides approvals, and says who may see and who may decide each."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.config import overlay
from proxy.core.caller import Caller
from proxy.core.ports import EmergencyStop
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.features.approvals.admin import tool_changes
from proxy.features.approvals.descriptions import approvers_of, describe, secret_marks
from proxy.features.approvals.feature import ApprovalFeature
from proxy.features.approvals.signatures import Signatures
from proxy.features.approvals.store.base import Entry, Ledger, State
from proxy.identity.caller import ClientContext, User
from proxy.policy.confirmations import ADMINS, ApproverGroup, unmet
from proxy.tools.snapshot import Snapshot

MAX_REASON_LENGTH = 500
MAX_IN_INBOX = 100
_STATES: dict[str, State | None] = {state: state for state in get_args(State) if state != "ready"}
_STATES |= {"approved": "ready", "all": None}


def _for_inbox(generation: GenerationView, access: Access, entry: Entry, described: JsonObject) -> JsonObject:
    """Returns an approval for the console, with whether this operator may approve it and what is hidden."""
    fields = described | {"may_approve": _rights(generation, access, entry).may_approve}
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
    groups: Sequence[ApproverGroup] = ()
    """The groups of approvers that the approval needs, and that the operator is in."""


def _rights(generation: GenerationView, access: Access, entry: Entry) -> _Rights:
    snapshot, user = Snapshot.unpack(entry.snapshot) if entry.snapshot else None, access.operator.user
    if not access.covers(snapshot.tenant if snapshot else entry.tenant):
        return _Rights(may_approve=False, may_see=False)
    if snapshot is None:
        return _Rights(may_approve=False, may_see=access.operator.is_admin)
    needed = approvers_of(generation.catalog, entry, snapshot)
    if user is None:
        return _Rights(may_approve=ADMINS in needed, may_see=True, groups=[ADMINS] * (ADMINS in needed))
    if entry.kind == "change" and access.tenant:  # Every tenant uses the tool.
        return _Rights(may_approve=False, may_see=access.operator.is_admin)
    is_own = user.id == snapshot.user
    # The same id in another tenant is another person.
    is_the_caller = is_own and user.tenant == snapshot.tenant
    if is_own:
        # Unless something vouches for the name, an agent could choose who is asked.
        groups = [each for each in needed if each.user and snapshot.is_trusted and is_the_caller]
    else:
        roles, is_admin = set(user.roles), access.operator.is_admin
        groups = [each for each in needed if roles.intersection(each.roles) or (each.admin and is_admin)]
    return _Rights(bool(groups), bool(groups) or is_the_caller or access.operator.is_admin, groups)


async def _described(generation: GenerationView, entries: list[Entry]) -> list[JsonObject]:
    """Returns the approvals as the API shows them, with who has approved for each group that they need."""
    described = [describe(generation.catalog, entry) for entry in entries]
    signed = [position for position, each in enumerate(described) if "approvers" in each]
    found = await _signatures(generation).of_each([entries[position] for position in signed])
    for position, signatures in zip(signed, found, strict=True):
        described[position] = describe(generation.catalog, entries[position], signatures)
    return described


def _signatures(generation: GenerationView) -> Signatures:
    return generation.feature(ApprovalFeature).approvals.signatures


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    entries = await _listed(generation, access, request)
    return api.json_response({"approvals": await _described(generation, entries)})


async def list_inbox(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    generation = process.generation
    entries = await _listed(generation, access, request)
    # The oldest pending approvals expire first. Among the decided ones, the latest matter most.
    is_pending = request.query.get("state", "pending") == "pending"
    shown = oldest_of_each_agent(entries[::-1], MAX_IN_INBOX) if is_pending else entries[:MAX_IN_INBOX]
    pairs = zip(shown, await _described(generation, shown), strict=True)
    described = [_for_inbox(generation, access, *pair) for pair in pairs]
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
    seen = [entry for entry in entries if _rights(generation, access, entry).may_see]
    if state != "pending":
        return seen
    approvals, keys = generation.feature(ApprovalFeature).approvals, generation.plan.keys
    return [entry for entry in seen if not await approvals.expire_with_its_key(keys, entry)]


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
    message = "This is for others to approve: its `approvers`, else an admin who did not ask for it."
    return ProxyError.denied("user", "NOT_AN_APPROVER", message)


async def show(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    return await _response(process.generation, await _visible(process.generation, access, name))


async def _response(generation: GenerationView, entry: Entry) -> web.Response:
    return api.json_response((await _described(generation, [entry]))[0])


async def _sign(generation: GenerationView, access: Access, entry: Entry) -> bool:
    """Stores the operator's approval for their groups, and returns whether every group has now approved."""
    if entry.state != "pending" or not (groups := _rights(generation, access, entry).groups):
        return True
    snapshot, signatures = Snapshot.unpack(entry.snapshot), _signatures(generation)
    if (needed := approvers_of(generation.catalog, entry, snapshot)) != [ADMINS]:
        await signatures.add(entry, groups, access.operator.name, snapshot.agent)
    others = unmet(needed, groups)
    return not others or not unmet(others, (each.group for each in await signatures.of(entry)))


async def _suspension_of(generation: GenerationView, entry: Entry) -> ProxyError | None:
    """Returns the error that a pending call would get now, if its caller or its tool is suspended."""
    if entry.state != "pending" or entry.kind == "change" or not entry.snapshot:
        return None
    snapshot = Snapshot.unpack(entry.snapshot)
    key = await generation.plan.keys.get(snapshot.key_id) if snapshot.key_id else None
    context = ClientContext(issued_key=key, **snapshot.stated)
    caller = Caller(snapshot.agent, User(snapshot.user, snapshot.tenant), context)
    tool = None if entry.kind == "session" else generation.catalog.named(snapshot.tool)
    return generation.feature(EmergencyStop).refusal_of(
        caller, tool, (snapshot.mcp_session, snapshot.turn_id)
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
    approvals, by = generation.feature(ApprovalFeature).approvals, access.operator.name
    if verb == "approve" and (refusal := await _suspension_of(generation, entry)):
        verb, reason = "reject", refusal.message  # If it waited, it would be sent once that is lifted.
    if verb == "approve" and not await _sign(generation, access, entry):
        approvals.record_step(name, "partly_approved", by=by, reason=reason)
        return await _response(generation, entry)
    if verb == "approve":  # The call may meanwhile have come to wait for others than were checked here.
        decided = await approvals.ledger.decide(name, "ready", by, reason, snapshot=entry.snapshot)
    else:
        decided = await approvals.ledger.decide(name, "rejected", by, reason)
    if decided is None:
        state = (await generation.storage.get(Ledger).get(name) or entry).shown_state
        if state == "pending":
            raise ProxyError("ALREADY_DECIDED", "This approval was given, and now waits for other approvers.")
        raise ProxyError("ALREADY_DECIDED", f"This approval is no longer pending: it is {state}.")
    approvals.record_step(name, decided.shown_state, by=by, reason=reason)
    if decided.kind == "change" and verb == "approve":
        await tool_changes.apply_approved(process, decided)
        decided = await generation.storage.get(Ledger).get(name) or decided
    return await _response(generation, decided)

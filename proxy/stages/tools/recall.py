"""Finds the stored call that a request names: for its next page, its approval or its resumption."""

import re

from adapters import json_text
from adapters.errors import Malformed
from proxy.call import Call, Resumed, StoredPage, Taint, ToolUse
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext
from proxy.stages import observing
from proxy.stages.caller import caller_digest
from proxy.stages.tools import built_in, doors, waiting
from proxy.tools import arguments
from proxy.tools.snapshot import Snapshot, unpack_result

_PAGE_TOKEN = re.compile(r"(pg_[a-z]+)\.([0-9]{1,9})")
_STORED_ID = re.compile(r"[a-z]+_[0-9a-z]+")


async def page(call: Call, use: ToolUse) -> None:
    token = _PAGE_TOKEN.fullmatch(str(use.page_token))
    thing = token and await call.runtime.shelf.get("page", token[1], caller_digest(call))
    packed, _, result = thing.value.partition(b"\n") if thing else (b"", b"", b"")
    if not token or not packed or (snapshot := Snapshot.unpack(packed)).tool != use.tool.key:
        advice = (
            "call again without it"
            if use.tool.is_idempotent or not use.tool.has_effects
            else "a call without it would run the tool again"
        )
        raise Malformed(f"this `_page` has expired, or is not this caller's; {advice}")
    spare = observing.sparing(call, "refuse")
    use.arguments = arguments.complete(
        use.tool, snapshot.arguments, call.user, with_defaults=False, spare=spare
    )
    use.page = StoredPage(token[1], int(token[2]), unpack_result(result))


def id_in_path(call: Call) -> str:
    given = call.target.path[1:]
    return given if _STORED_ID.fullmatch(given) else ""


async def approval(call: Call) -> None:
    entry = await call.runtime.ledger.get(id_in_path(call))
    if entry is None or entry.scope != caller_digest(call) or entry.kind == "keyed":
        raise ProxyError("NOT_FOUND", "This caller has no such approval. It may have expired.")
    if not entry.snapshot:
        raise waiting.expired()
    if entry.kind == "session":
        call.asked_about_session = entry
        return
    snapshot = Snapshot.unpack(entry.snapshot)
    session, call.stated = call.stated.session, ClientContext(user=call.stated.user, **snapshot.stated)
    call.use = use = ToolUse(call.runtime.catalog.named(snapshot.tool), snapshot.arguments)
    use.asked_about = entry
    call.taint, call.proposed_by = Taint.of(snapshot), snapshot.proposed_by
    doors.aim(call, use)
    if use.tool.is_built_in and entry.kind == "call":
        built_in.require_still_own(call, use, session)


async def failure_named(call: Call) -> Snapshot:
    if thing := await call.runtime.shelf.get("resume", id_in_path(call), caller_digest(call)):
        return Snapshot.unpack(thing.value)
    raise no_such_failure()


def no_such_failure() -> ProxyError:
    return ProxyError(
        "NOT_FOUND", "This caller has no such failed call. It may have expired, or been resumed."
    )


async def failure(call: Call) -> None:
    snapshot = await failure_named(call)
    tool = call.runtime.catalog.named(snapshot.tool)
    if not snapshot.resumes_left or not tool.settings.resumes:
        raise ProxyError.denied("action", "RESUMES_USED_UP", "This call cannot be resumed again.")
    edits = doors.given_in(call.body)
    if list(edits) == ["arguments"] and "arguments" not in tool.properties | snapshot.arguments:
        edits = json_text.object_at(edits, "arguments")
    merged = snapshot.arguments | edits
    use = ToolUse(tool, {name: each for name, each in merged.items() if edits.get(name, True) is not None})
    use.resumed = Resumed(id_in_path(call), snapshot, use.arguments != snapshot.arguments)
    use.flags = ["duplicate"] if snapshot.may_have_run else []
    call.taint, call.proposed_by = Taint.of(snapshot), snapshot.proposed_by
    doors.begin(call, use)
    if use.resumed.is_a_repeat:
        use.key = snapshot.key or use.key

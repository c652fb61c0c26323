"""Stops a session that has gone too far, until a person has looked at it."""

import hashlib
import time
from collections import Counter

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH, History
from adapters.json_text import JsonObject
from proxy.call import Call, ModelExchange, Spared, ToolUse
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, timestamp
from proxy.features.quotas.config import Runaway
from proxy.features.quotas.reservations import Proposal, SessionDelta, SessionKey, Step
from proxy.features.quotas.runaway import histories, sessions
from proxy.features.quotas.runaway.histories import Mark
from proxy.features.quotas.runaway.sessions import Progress
from proxy.routing import prompt
from proxy.stages import approvers, observing
from proxy.stages.caller import caller_digest
from proxy.stages.secret_arguments import marks_of
from proxy.stages.tools import waiting
from proxy.tools.snapshot import Snapshot, fingerprint

_SHOWN_OF_AN_ERROR = 200
_TOOLS_SHOWN = 16
_REFUSALS_THAT_COUNT = ("CIRCUIT_OPEN", "INVALID_ARGUMENTS", "DENIED", "NOT_FOUND")


def _guards(call: Call) -> Runaway:
    """Returns the agent's guards. The default one is off while nobody could let a session go on."""
    runtime = call.runtime
    guards = runtime.runaway[call.agent]
    if not guards.failures or approvers.has_admin(runtime):
        return guards
    sections = runtime.config.runaway, runtime.config.agents[call.agent].runaway
    is_asked_for = any(each and "failures" in each.model_fields_set for each in sections)
    return guards if is_asked_for else guards.model_copy(update={"failures": 0})


def _is_step(call: Call) -> bool:
    if call.model:
        return call.model.format.purpose == "generate"
    return call.use is not None and call.use.asked_about is None


def _session_of(call: Call) -> SessionKey | None:
    """Its key in the store, for a call that names a session and is watched."""
    if call.session is None and call.stated.session and _is_step(call) and call.agent in call.runtime.runaway:
        guards = _guards(call)
        if guards.steps or guards.tokens or guards.repeats or guards.failures:
            # A product may name its user in a model's request alone, and its tools' calls must count too.
            digest = fingerprint(caller_digest(call, as_stated=True), call.stated.session)
            call.session = SessionKey(call.agent, digest[:32])
    return call.session


def step_of(call: Call) -> Step | None:
    if (session := _session_of(call)) is None:
        return None
    guards, mark = _guards(call), ""
    if guards.repeats and call.model:
        mark = _shortened(hashlib.sha256(call.model.source).hexdigest())
    elif guards.repeats and call.use:
        mark = _fingerprint_of(call.use)
    return Step(session, guards, mark, _proposal_of(call))


def _proposal_of(call: Call) -> Proposal | None:
    return Proposal(call.proposed_by, _fingerprint_of(call.use)) if call.use and call.proposed_by else None


def _fingerprint_of(use: ToolUse) -> str:
    return _shortened(fingerprint(use.tool.key, use.arguments, use.page_token))


def _shortened(digest: str) -> str:
    return f"{digest[: sessions.FINGERPRINT_LENGTH - 1]},"


def news_of(call: Call, tokens: int) -> SessionDelta | None:
    if not call.is_parsed or (session := _session_of(call)) is None:
        return None
    if call.use is None:
        has_succeeded = call.model is not None and _has_own_success(call, call.model.request.history)
        return SessionDelta(session, tokens, has_succeeded=has_succeeded) if tokens or has_succeeded else None
    news = SessionDelta(session, proposal=_proposal_of(call), duration=time.monotonic() - call.started)
    if call.outcome == "ok":
        return news._replace(has_succeeded=True) if _guards(call).failures else None
    refusal = call.refusal
    is_held = call.runaway_approval is not None and not call.is_counted
    if call.outcome == "abandoned" or is_held:
        return None
    if call.outcome == "refused" and not (refusal and refusal.code in _REFUSALS_THAT_COUNT):
        return None
    error = refusal.code if refusal else f"answered {call.status}" if (call.status or 0) >= 400 else "failed"
    failure = {
        "tool": call.use.tool.key,
        "error": error,
        "request_id": call.id,
        "time": timestamp(time.time()),
    }
    return news._replace(failure=json_text.dump_plain(failure).decode())


def _has_own_success(call: Call, history: History) -> bool:
    """Whether the latest turn was an answer without calls, or a success of a tool that the product runs."""
    if not history.step_results:
        return False
    step, catalog = history.step_results[-1], call.runtime.catalog
    if step.is_answered:
        return True
    failed = {call_id for call_id, _ in history.failed[len(history.failed) - step.failures :]}
    first = len(history.calls) - step.calls
    for name, (call_id, _) in zip(history.tools_used[first:], history.calls[first:], strict=True):
        tool = catalog.named(name[:MAX_NAME_LENGTH])
        if call_id not in failed and not any(each.server for each in (tool, *catalog.behind_a_prefix(tool))):
            return True
    return False


async def check_session(call: Call) -> None:
    """Returns once the session may go on."""
    if call.is_counted or (session := _session_of(call)) is None:
        return
    progress = await call.runtime.meter.progress(session)
    if not progress.reached(_guards(call)):
        return
    if call.model:
        mark = _end_of_history(call.model)
    else:  # The failures that are approved now are about to show in the history too.
        mark = Mark.read(progress.mark)
        mark = mark._replace(failures=mark.failures + progress.failures)
    await _hold(
        call, session, progress, mark, [json_text.parse(each.encode()) for each in progress.last_failures]
    )


def may_have_run_away(call: Call, model: ModelExchange) -> bool:
    guards = _guards(call)
    has_failed_enough = 0 < guards.failures <= model.request.history.failures
    is_worth_a_look = guards.steps or guards.tokens or guards.repeats or has_failed_enough
    return bool(is_worth_a_look) and model.format.purpose == "generate"


async def check_history(call: Call, model: ModelExchange) -> None:
    """It alone shows the tools that the product runs itself. The store is asked only past a guard."""
    guards, history = _guards(call), model.request.history
    end, session = _end_of_history(model), _session_of(call)

    def since(start: Mark) -> Progress:
        progress = histories.progress_since(start, end, history, with_repeats=guards.repeats > 0)
        if session:  # Those are counted as they happen.
            progress.steps = progress.tokens = 0
        return progress

    if not since(Mark()).reached(guards):
        return
    key = session or SessionKey(
        call.agent, fingerprint(caller_digest(call), history.tools_used[:1], history.calls[:1])[:32]
    )
    stored = await call.runtime.meter.progress(key)
    progress = since(Mark.read(stored.mark))
    if progress.reached(guards):
        progress.round = stored.round
        if session:
            progress.steps, progress.tokens = stored.steps, stored.tokens
        await _hold(call, key, progress, end, _failures_in(call, history, progress.failures))


def _end_of_history(model: ModelExchange) -> Mark:
    return Mark.at_end_of(
        model.request.history, prompt.tokens_in(len(model.source) - sum(prompt.files_in(model.body)))
    )


def _failures_in(call: Call, history: History, turns: int) -> list[JsonObject]:
    """Returns the last failures of the latest `turns`, for the approver."""
    latest = sum(step.failures for step in history.step_results[history.steps - turns :])
    names = {call_id: name for name, (call_id, _) in zip(history.tools_used, history.calls, strict=True)}
    given = dict(history.calls)
    failures = []
    for call_id, result in history.failed[len(history.failed) - min(latest, sessions.FAILURES_SHOWN) :]:
        tool = call.runtime.catalog.named(names.get(call_id, call_id)[:MAX_NAME_LENGTH])
        text = result if isinstance(result, str) else json_text.dump_plain(result).decode()
        # An error may quote any argument. It is masked before it is cut, or half a value would show.
        marks = marks_of(call, tool)
        has_secrets = marks.secret or any(sensitive.members_in(given.get(call_id), *marks))
        start = "failed" if has_secrets else sensitive.for_record(text[: 4 * _SHOWN_OF_AN_ERROR], *marks)
        error = call.runtime.scrubber.text(start)
        failures.append({"tool": tool.key, "error": error[:_SHOWN_OF_AN_ERROR]})
    return failures


async def _hold(
    call: Call, session: SessionKey, progress: Progress, mark: Mark, failures: list[JsonObject]
) -> None:
    runtime = call.runtime
    reached = progress.reached(_guards(call))
    if call.is_observed:  # It goes on as if a person had let it.
        message = f"This session has reached its limit of {' and '.join(reached)}."
        reasons = [{"part": "limit", "code": "RUNAWAY", "message": message}]
        if await approvers.can_approve(call):
            observing.note(call, Spared("hold", reasons))
        else:
            nobody = approvers.no_approver("It needs a person's approval to go on.")
            observing.note(call, Spared("refuse", [*reasons, *nobody.reasons]))
        await runtime.meter.forgive(session, progress.round, str(mark))
        return
    if not await approvers.can_approve(call):
        raise approvers.no_approver(
            f"This session has reached its `runaway` limit of {' and '.join(reached)}, "
            "and needs a person's approval to go on."
        )
    entry = await _approval(call, session, progress, reached, failures)
    call.runaway_approval, deadline = entry.id, time.monotonic() + call.patience
    report(await waiting.for_decision(call, entry, deadline))
    await runtime.meter.forgive(session, progress.round, str(mark))
    await runtime.ledger.use_up(entry.id, b"")


async def _approval(
    call: Call, session: SessionKey, progress: Progress, reached: list[str], failures: list[JsonObject]
) -> Entry:
    """One for all the calls of a session, until it has been given."""
    runtime, user = call.runtime, call.user
    shown: JsonObject = {name: getattr(progress, name) for name in ("steps", "tokens", "repeats", "failures")}
    shown |= {"reached": reached, "last_failures": failures, "next_call": call.action.name}
    if call.model:
        used = Counter(name[:MAX_NAME_LENGTH] for name in call.model.request.history.tools_used)
        shown["tools_used"] = dict(used.most_common(_TOOLS_SHOWN))
    held = Snapshot(
        "",
        {},
        call.id,
        agent=call.agent,
        user=user.id,
        tenant=user.tenant,
        claims={} if user.verified else None,
        stated={"session": call.stated.session},
        flags=["runaway"],
        door=call.door_name,
        progress=shown,
    )
    scope, expires = caller_digest(call, as_stated=True), runtime.config.approvals.expires
    draft = Entry(
        "session",
        scope,
        None,
        fingerprint(session.id, progress.round),
        held.packed(),
        summary=held.summary(),
        tenant=user.tenant or "",
        agent=call.agent,
    )
    entry, is_new = await runtime.ledger.open(draft, expires=expires, keep_for=expires, rejoin=expires)
    if is_new:
        runtime.metrics.runaways[call.agent, reached[0]] += 1
        who = {"agent": call.agent, "tenant": runtime.recorded_name(user.tenant)}
        runtime.note_approval(entry.id, "requested", call=call.id, **who, runaway=reached)
    return entry


def report(entry: Entry) -> JsonObject:
    """Raises unless the session may go on."""
    if entry.state == "pending":
        reached = (Snapshot.unpack(entry.snapshot).progress or {})["reached"]
        message = (
            f"This session has reached its limit of {' and '.join(reached)}, "
            f"so a person must let it go on (approval {entry.id})."
        )
        raise waiting.with_details(ProxyError("APPROVAL_PENDING", message), entry)
    if entry.state in ("rejected", "expired"):
        raise waiting.refusal_of(entry)
    return {"approval_id": entry.id, "state": "approved"}

"""Counts a session's steps, tokens, repeats and failures, and asks a person when one reaches its limit."""

from collections import Counter
from functools import reduce

from adapters import json_text
from adapters.formats import prompt_parts
from adapters.formats.contract import MAX_NAME_LENGTH, History
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.core import observe
from proxy.core.decisions import DryRunViolation
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.detection import sensitive
from proxy.features.quotas.config import Runaway
from proxy.features.quotas.reservations import SessionDelta, SessionKey, Step
from proxy.features.quotas.runaway import histories, steps
from proxy.features.quotas.runaway.histories import Mark
from proxy.features.quotas.runaway.sessions import FAILURES_SHOWN
from proxy.features.quotas.runaway.sessions import Progress as SessionProgress
from proxy.features.quotas.state import QuotaState, is_counted
from proxy.features.quotas.store.base import QuotaStore
from proxy.metrics import Counts
from proxy.reporting.secret_arguments import marks_of
from proxy.routing import prompt
from proxy.tools.snapshot import fingerprint

_MAX_ERROR_LENGTH = 200
_TOOLS_SHOWN = 16


class RunawayGuard:
    """The runaway limits of every agent."""

    def __init__(self, config: Config, store: QuotaStore, stopped: Counts) -> None:
        self._store, self._stopped = store, stopped
        self._limits = {name: config.runaway_of(each) for name, each in config.agents.items()}
        self._without_approver = {}
        """The limits without the default one on failures, used when nobody could approve a session."""
        for name, limits in self._limits.items():
            sections = config.runaway, config.agents[name].runaway
            is_explicit = any(each and "failures" in each.model_fields_set for each in sections)
            self._without_approver[name] = (
                limits if is_explicit else limits.model_copy(update={"failures": 0})
            )

    def _limits_of(self, flow: Flow) -> Runaway:
        if (key := flow.caller.context.issued_key) and key.delegator:
            by_agent = self._limits if flow.plan.approvals.has_admin() else self._without_approver
            return reduce(Runaway.joined, [by_agent[each] for each in key.chain if each in by_agent])
        limits = self._limits[flow.caller.agent]
        return (
            self._without_approver[flow.caller.agent]
            if limits.failures and not flow.plan.approvals.has_admin()
            else limits
        )

    def _session_of(self, flow: Flow) -> SessionKey | None:
        """Returns the session's key in the store, if the request is a step of a session that is watched."""
        state, caller = flow.state[QuotaState], flow.caller
        if (
            state.session is None
            and caller.context.session
            and flow.line is None  # The lines of a batch do not follow from each other.
            and steps.is_step(flow.request)
            and caller.agent in self._limits
        ):
            limits = self._limits_of(flow)
            if limits.steps or limits.tokens or limits.repeats or limits.failures:
                # A product may name its user in a model request alone, and its tool calls must count too.
                root = key.chain[0] if (key := caller.context.issued_key) else caller.agent
                state.session = SessionKey(
                    root, fingerprint(caller.root_header_digest, caller.context.session)[:32]
                )
        return state.session

    def step_of(self, flow: Flow) -> Step | None:
        session = self._session_of(flow)
        return steps.step_of(flow, session, self._limits_of(flow)) if session else None

    def delta_of(self, flow: Flow) -> SessionDelta | None:
        """Returns what a request that has ended adds to its session."""
        session = self._session_of(flow)
        return (
            steps.delta_of(flow, session, counts_failures=bool(self._limits_of(flow).failures))
            if session
            else None
        )

    async def check_session(self, flow: Flow) -> None:
        """Returns once the session may go on."""
        if is_counted(flow) or (session := self._session_of(flow)) is None:
            return
        progress = await self._store.progress(session)
        if not progress.reached(self._limits_of(flow)):
            return
        if isinstance(flow.request, ModelRequest):
            mark = _end_of_history(flow.request)
        else:  # The failures that are approved now are about to show in the history too.
            mark = Mark.read(progress.mark)
            mark = mark._replace(failures=mark.failures + progress.failures)
        await self._hold(
            flow, session, progress, mark, [json_text.parse(each.encode()) for each in progress.last_failures]
        )

    def may_show_in_history(self, flow: Flow, request: ModelRequest) -> bool:
        """Returns whether `check_history` could find anything. It is cheap."""
        limits, failures = self._limits[flow.caller.agent], request.summary.history.failures
        if flow.caller.context.issued_key:
            limits = self._limits_of(flow)
        has_failed_enough = failures > 0 and 0 < self._limits_of(flow).failures <= failures
        may_be_reached = limits.steps or limits.tokens or limits.repeats or has_failed_enough
        return bool(may_be_reached) and request.format.purpose == "generate" and not is_counted(flow)

    async def check_history(self, flow: Flow, request: ModelRequest) -> None:
        """Checks the request's history, which alone shows the tools that the product runs itself.

        The store is asked only once a limit has been passed.
        """
        limits, history = self._limits_of(flow), request.summary.history
        end, session = _end_of_history(request), self._session_of(flow)

        def since(start: Mark) -> SessionProgress:
            progress = histories.progress_since(start, end, history, with_repeats=limits.repeats > 0)
            if session:  # Those are counted as they happen.
                progress.steps = progress.tokens = 0
            return progress

        if not since(Mark()).reached(limits):
            return
        first_call = fingerprint(flow.caller.digest, history.tools_used[:1], history.calls[:1])
        key = session or SessionKey(flow.caller.agent, first_call[:32])
        stored = await self._store.progress(key)
        progress = since(Mark.read(stored.mark))
        if progress.reached(limits):
            progress.round = stored.round
            if session:
                progress.steps, progress.tokens = stored.steps, stored.tokens
            await self._hold(flow, key, progress, end, _failures_in(flow, history, progress.failures))

    async def _hold(
        self,
        flow: Flow,
        session: SessionKey,
        progress: SessionProgress,
        mark: Mark,
        failures: list[JsonObject],
    ) -> None:
        """Waits for a person, and then starts the session's counts again from `mark`."""
        approvals, reached = flow.plan.approvals, progress.reached(self._limits_of(flow))
        can_approve = await approvals.can_approve(flow.caller)
        if flow.caller.is_observed:  # It goes on as if a person had let it.
            message = f"This session has reached its limit of {' and '.join(reached)}."
            reasons = [{"part": "limit", "code": "RUNAWAY", "message": message}]
            nobody = (
                [] if can_approve else approvals.no_approver("It needs a person's approval to go on.").reasons
            )
            observe.note(flow, DryRunViolation("hold" if can_approve else "refuse", reasons + nobody))
            await self._store.forgive(session, progress.round, str(mark))
            return
        if not can_approve:
            why = f"This session has reached its `runaway` limit of {' and '.join(reached)}"
            raise approvals.no_approver(f"{why}, and needs a person's approval to go on.")
        # All the requests of a session share one approval, until it has been given.
        name, shown = (
            fingerprint(session.id, progress.round),
            _for_the_approver(flow, progress, reached, failures),
        )
        approval = await approvals.request_for_session(flow, name, shown)
        if approval.is_new:
            self._stopped[flow.caller.agent, reached[0]] += 1
        flow.state[QuotaState].runaway_approval = approval.id
        await approval.wait()
        await self._store.forgive(session, progress.round, str(mark))
        await approval.use_up()


def _end_of_history(request: ModelRequest) -> Mark:
    size = len(request.source) - sum(prompt_parts.files_in(request.document))
    return Mark.at_end_of(request.summary.history, prompt.tokens_in(size))


def _for_the_approver(
    flow: Flow, progress: SessionProgress, reached: list[str], failures: list[JsonObject]
) -> JsonObject:
    shown: JsonObject = {name: getattr(progress, name) for name in ("steps", "tokens", "repeats", "failures")}
    shown |= {"reached": reached, "last_failures": failures, "next_call": flow.action and flow.action.name}
    if isinstance(flow.request, ModelRequest):
        used = Counter(name[:MAX_NAME_LENGTH] for name in flow.request.summary.history.tools_used)
        shown["tools_used"] = dict(used.most_common(_TOOLS_SHOWN))
    return shown


def _failures_in(flow: Flow, history: History, turns: int) -> list[JsonObject]:
    """Returns the last failures of the latest `turns`, for the approver."""
    latest = sum(step.failures for step in history.step_results[history.steps - turns :])
    names = {call_id: name for name, (call_id, _) in zip(history.tools_used, history.calls, strict=True)}
    given, failures = dict(history.calls), []
    for call_id, result in history.failed[len(history.failed) - min(latest, FAILURES_SHOWN) :]:
        tool = flow.plan.catalog.named(names.get(call_id, call_id)[:MAX_NAME_LENGTH])
        text = result if isinstance(result, str) else json_text.dump_plain(result).decode()
        # An error may quote any argument. It is masked before it is cut, or half a value would show.
        marks = marks_of(flow, tool)
        has_secrets = marks.secret or any(sensitive.members_in(given.get(call_id), *marks))
        start = "failed" if has_secrets else sensitive.for_record(text[: 4 * _MAX_ERROR_LENGTH], *marks)
        failures.append({"tool": tool.key, "error": flow.plan.audit.scrubber.text(start)[:_MAX_ERROR_LENGTH]})
    return failures

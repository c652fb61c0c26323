"""Tries the permitted models in turn: each once, and all within one deadline."""

import time
from collections.abc import Awaitable

from aiohttp import web

from adapters import json_text
from adapters.formats.token_counts import TokenCount
from adapters.profiles.profile import Overrides
from adapters.translation.neutral import Untranslatable
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.outcome import Progress
from proxy.core.permit import Grant, Permit
from proxy.core.request import ModelRequest
from proxy.core.upstream import Candidate
from proxy.errors import ProxyError
from proxy.forwarding.attempts import start_attempt
from proxy.forwarding.failures import ATTEMPT_ERRORS, classify_error, provider_failure
from proxy.forwarding.models import affinity, rests
from proxy.forwarding.models.attempt_log import is_own_fault, record_attempt
from proxy.forwarding.models.candidates import untranslatable
from proxy.forwarding.models.deadline import AttemptDeadline, is_ready
from proxy.forwarding.models.exchange import ask_model
from proxy.forwarding.models.fallback_rules import (
    Ending,
    Failure,
    another_may_serve,
    most_useful,
    why_too_small,
)
from proxy.forwarding.models.token_counts import count_tokens

_UNFIT_AS_A_FALLBACK = ("RATE_LIMITED", "BUDGET_EXHAUSTED", "DENIED")


def try_models(flow: Flow, permit: Permit[ModelRequest]) -> Awaitable[web.StreamResponse]:
    """Returns the response of the first model that serves the request, or else the most useful failure."""
    request, first = permit.request, permit.grants[0]
    has_choices = (
        len(permit.grants) > 1
        or flow.decisions.attempts
        or (request.routing.route and request.routing.route.rule)
    )
    may_be_retried = request.summary.stream or request.format.is_optional
    candidate = first.candidate
    if (
        has_choices
        or may_be_retried
        or request.format.purpose == "count"
        or candidate.is_pooled
        or candidate.format is not request.format
    ):
        return _Failover(flow, permit).run()
    return ask_model(flow, _new_attempt(flow, permit, first))  # By far the most common case.


def _new_attempt(flow: Flow, permit: Permit[ModelRequest], grant: Grant) -> ModelAttempt:
    request, offers = permit.request, flow.decisions.offers
    # The provider itself may call an MCP server, and that may be a write.
    runs_remote_tools = bool(offers) and any(
        name.startswith("mcp.") and each.decision.allow for name, each in offers.items()
    )
    is_used = flow.attempt is not None and request.format.has_body  # An earlier attempt has edited it.
    document = json_text.parse_object(request.source) if is_used else request.document
    start_attempt(flow, attempt := ModelAttempt(permit, grant, Progress(not runs_remote_tools), document))
    flow.decisions.evaluation = grant.evaluation
    return attempt


class _Failover:
    """The attempts of one request."""

    def __init__(self, flow: Flow, permit: Permit[ModelRequest]) -> None:
        chosen = permit.request.routing.route
        self._flow, self._permit = flow, permit
        self._untried = list(permit.grants)
        self._settings = chosen.failover if chosen else flow.plan.models.failover
        self._has_deadline = len(permit.grants) > 1 or bool(chosen and chosen.rule)
        self._asked: set[str] = set()
        """The models that have failed. All deployments of one model are one of `failover.attempts`."""
        self._failures: list[Failure] = []
        self._was_admitted = False
        """Whether an attempt has passed the caller's own limits."""

    async def run(self) -> web.StreamResponse:
        flow, settings = self._flow, self._settings
        deadline = flow.inbound.started + settings.deadline
        while self._untried and self._has_attempt_for(self._untried[0].candidate):
            began = time.monotonic()
            if self._failures and began >= deadline:
                break
            attempt = _new_attempt(flow, self._permit, self._untried.pop(0))
            attempt.has_fallback = any(
                self._has_attempt_for(attempt.candidate, each.candidate) and is_ready(flow, each.candidate)
                for each in self._untried
            )
            attempt.is_alone = False
            attempt.follows_failure = any(each.attempt.progress.was_attempted for each in self._failures)
            ending = await self._try(attempt)
            if attempt.reported and (self._has_deadline or attempt.candidate.is_pooled):
                rests.start_rest(flow, attempt)
            retry = _candidate_for_retry(flow, attempt, ending)
            if attempt.progress.is_committed or not (retry or self._another_may_serve(attempt, ending)):
                if flow.decisions.attempts or is_own_fault(attempt):
                    record_attempt(flow, attempt, ending, began)
                return _return_or_raise(flow, attempt, ending)
            attempt.log_entry = record_attempt(flow, attempt, ending, began, is_retried=bool(retry))
            if attempt.progress.was_attempted:
                flow.plan.host.metrics.failed_attempts[flow.caller.agent, attempt.upstream.name] += 1
            if retry:
                self._untried.insert(0, Grant(retry, attempt.evaluation))
                continue
            if attempt.progress.was_attempted:
                self._asked.add(attempt.candidate.name)
            self._failures.append(Failure(attempt, ending))
            if self._failures[-1].cause == "context_overflow":
                self._skip_smaller_windows(attempt)
        return self._give_up(*most_useful(self._failures))

    def _has_attempt_for(self, *candidates: Candidate) -> bool:
        return len(self._asked.union(each.name for each in candidates)) <= self._settings.attempts

    def _skip_smaller_windows(self, overflowed: ModelAttempt) -> None:
        for grant in list(self._untried):
            if why := why_too_small(overflowed, grant.candidate):
                self._untried.remove(grant)
                self._flow.decisions.note_skipped(grant.candidate, why)

    async def _try(self, attempt: ModelAttempt) -> Ending:
        flow, candidate = self._flow, attempt.candidate
        ask = count_tokens if isinstance(attempt.request.format, TokenCount) else ask_model
        try:
            if self._has_deadline or candidate.is_pooled:
                rests.require_no_rest(flow, candidate)
            if not self._has_deadline:
                return await ask(flow, attempt)
            return await AttemptDeadline(flow, attempt, self._settings, self._untried).wait_for(
                ask(flow, attempt)
            )
        except Untranslatable as error:
            attempt.error = classify_error(flow, untranslatable(attempt.request, candidate, error))
            return attempt.error
        except ATTEMPT_ERRORS as error:
            attempt.error = classify_error(flow, error)
            return attempt.error
        finally:  # Also after a hang-up, since SDKs leave at a stream's last event.
            self._was_admitted |= attempt.is_reserved
            # What a server lacks for one caller's key, it may have for another's.
            if (
                candidate.guesses
                and flow.outcome == "ok"
                and not candidate.upstream.settings.takes_callers_key
            ):
                candidate.server.learn(candidate.id, candidate.guesses)

    def _another_may_serve(self, attempt: ModelAttempt, ending: Ending) -> bool:
        if not (self._untried or self._flow.decisions.attempts or attempt.candidate.is_pooled):
            return False
        if isinstance(ending, ProxyError) and ending.code == "TOKEN_UNAVAILABLE":
            return not attempt.progress.is_sent
        if isinstance(ending, ProxyError) and not attempt.progress.was_attempted:
            # The caller's own limits hold whichever model serves.
            is_unfit = self._was_admitted and ending.code in _UNFIT_AS_A_FALLBACK
            return ending.is_about_the_target or ending.code == "BAD_REQUEST" or is_unfit
        return rests.is_fault_of_the_deployment(self._flow, attempt) or another_may_serve(
            attempt, ending, is_fallback=bool(self._failures)
        )

    def _give_up(self, failed: ModelAttempt, ending: Ending) -> web.StreamResponse:
        """Returns the failure. If several models may recover, SDKs' retries would multiply the attempts."""
        # Every attempt has been logged and billed. This one only says how the request ends.
        last = _new_attempt(self._flow, self._permit, Grant(failed.candidate, failed.evaluation))
        last.progress, last.error = failed.progress, failed.error
        last.reported, may_retry = failed.reported, sum(each.is_transient for each in self._failures) < 2
        candidates = (each.candidate for each in self._permit.grants)
        if resting := rests.shortest_wait(self._flow, failed.candidate, candidates):
            ending = last.error = resting  # A retry reaches no deployment before its rest is over.
        elif isinstance(ending, ProxyError):
            ending.retryable &= may_retry
        elif not may_retry:
            ending.headers["X-Should-Retry"] = "false"
            if (wire := last.request.format).has_own_errors:  # Its SDK may go by the status alone.
                final = ProxyError("UPSTREAM_FAILED", "", retryable=False, status=ending.status)
                ending.set_status(wire.error_head(final, self._flow.id)[0])
        return _return_or_raise(self._flow, last, ending)


def _candidate_for_retry(flow: Flow, attempt: ModelAttempt, ending: Ending) -> Candidate | None:
    """Returns the same model for another try, if its server rejected the form of the request."""
    candidate = attempt.candidate
    wire, guesses = candidate.format, candidate.guesses or Overrides()
    if affinity.disown_rejected(flow, attempt):
        return candidate
    if attempt.is_usage_option_rejected:
        return candidate._replace(guesses=guesses | {"takes_stream_usage": False})
    summary, reported = attempt.request.summary, attempt.reported
    if (
        (attempt.translator or attempt.api_headers is not None)
        and reported
        and (lacking := wire.overrides_if_rejected(reported, candidate.profile))
    ):
        return candidate._replace(guesses=guesses | lacking)
    # A server without the API cannot have made the reasoning, so translation may leave that behind.
    if not isinstance(ending, web.Response) or (summary.is_bound and not summary.bound_by_reasoning):
        return None
    status, error = ending.status, ending.body if isinstance(ending.body, bytes) else b""
    if attempt.translator and reported:  # The ending is in the caller's format by now.
        status, error = reported.status, f"{reported.code} {reported.message}".encode(errors="replace")
    missing = wire.overrides_if_missing(status, error)
    if missing and not wire.is_served(candidate.profile):
        return candidate._replace(format=candidate.server.provider.chat_format, guesses=guesses | missing)
    return None


def _return_or_raise(flow: Flow, attempt: ModelAttempt, ending: Ending) -> web.StreamResponse:
    """Returns the response, or raises. Once keep-alives have been sent, only events can follow."""
    if isinstance(ending, ProxyError):
        raise ending
    if flow.downstream.stream is not None and ending is not flow.downstream.stream:
        what = f"answered {ending.status}, and no stream"
        if attempt.reported:
            raise provider_failure(flow, attempt, attempt.reported, what)
        raise ProxyError("UPSTREAM_FAILED", f"The upstream '{attempt.upstream.name}' {what}.")
    return ending

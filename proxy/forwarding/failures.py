"""Turns any exception into the error that the caller gets, and decides whose fault it was."""

import logging
import traceback

from adapters.errors import TooLarge, Unreadable
from adapters.formats.provider_errors import ProviderError
from proxy.core.attempt import Attempt, ModelAttempt, ToolAttempt
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.upstream.call_result import CallResult
from proxy.upstream.client import UpstreamError

log = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 2000

ATTEMPT_ERRORS = (ProxyError, UpstreamError, Unreadable)
"""The exceptions after which another attempt may be worth making."""


class ProviderFailure(UpstreamError):
    """A provider's own error that came with the status 200, and cannot be passed on as it is."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(error.message)
        self.error = error


def classify_error(flow: Flow, raised: Exception) -> ProxyError:
    """Returns the error for an exception, and notes on the latest attempt what it says about the upstream."""
    if isinstance(raised, ProxyError) and raised.is_classified:
        return raised
    error = _classified(flow, flow.attempt, raised)
    error.is_classified = True
    return error


def stop_error(flow: Flow, *, may_have_run: bool = False) -> ProxyError:
    """Returns the error of a request that was stopped. That of a write which was sent is OUTCOME_UNKNOWN.

    `may_have_run` says that another request has sent the write for which this one waits.
    """
    error = flow.stopped_by
    assert error is not None
    if error.code != "OUTCOME_UNKNOWN" and (may_have_run or (flow.attempt and _is_at_risk(flow.attempt))):
        message = f"{error.message} The call had been sent, so the action may or may not have happened."
        unknown = ProxyError("OUTCOME_UNKNOWN", message, reasons=error.reasons)
        unknown.details = error.details
        flow.stopped_by = error = unknown
    error.is_classified = True
    return error


def _is_at_risk(attempt: Attempt) -> bool:
    progress = attempt.progress
    is_write = progress.has_effects if progress.is_tool else not progress.is_repeatable
    is_unanswered = progress.is_rpc or not progress.is_committed
    return progress.follows_unknown or (progress.is_sent and is_write and is_unanswered)


def as_caller_error(flow: Flow, error: ProviderError) -> ProxyError:
    """Returns a provider's error, without Sidegate's secrets, ready to be written in the caller's format."""
    message = flow.scrubber.without_secrets(error.message.encode(errors="replace")).decode()
    problem = ProxyError(
        "UPSTREAM_FAILED",
        message[:_MAX_ERROR_LENGTH] or "The provider gave no reason.",
        status=_status_of(error),
    )
    problem.code, problem.reported = error.code or problem.code, error
    return problem


def _classified(flow: Flow, attempt: Attempt | None, raised: Exception) -> ProxyError:
    if isinstance(raised, ProxyError):
        # Unless the result is kept, a repeat would not get it: the tool would run again.
        if raised.retryable and attempt and _may_have_written(attempt) and not flow.facts.is_result_kept:
            return ProxyError(
                raised.code, f"The tool ran, but its result is withheld. {raised.message}", retryable=False
            )
        return raised
    if isinstance(raised, Unreadable):
        return (
            _unreadable_response_error(attempt, raised)
            if attempt and _has_response(attempt)
            else ProxyError.of_request(raised)
        )
    if isinstance(attempt, ModelAttempt) and isinstance(raised, ProviderFailure):
        attempt.note_error(raised.error)
        return provider_failure(flow, attempt, raised.error, "reported an error")
    if attempt and isinstance(raised, UpstreamError):
        attempt.progress.health = CallResult.FAILURE
        return _no_response_error(attempt, raised)
    log_internal_error(flow, raised)
    return ProxyError("INTERNAL_ERROR", "Sidegate failed while handling this call.")


def log_internal_error(flow: Flow, raised: Exception) -> None:
    """Logs where an exception was raised, but not its text, which may quote the request."""
    frames = "".join(traceback.format_tb(raised.__traceback__))
    log.error("%s failed with an internal %s:\n%s", flow.id, type(raised).__name__, frames)


def _may_have_written(attempt: Attempt) -> bool:
    progress = attempt.progress
    return progress.is_tool and progress.is_sent and not progress.is_repeatable


def _has_response(attempt: Attempt) -> bool:
    """Returns whether unreadable bytes are the upstream's at this point, and not the caller's."""
    if isinstance(attempt, ToolAttempt) and (attempt.progress.was_attempted or attempt.served_from):
        return True
    return attempt.exchange is not None


def _unreadable_response_error(attempt: Attempt, raised: Unreadable) -> ProxyError:
    progress = attempt.progress
    # A complete result shows that the service is healthy, even if Sidegate's guards cannot read it.
    if not (isinstance(attempt, ToolAttempt) and attempt.result):
        # A bound is Sidegate's own, and says nothing about the upstream's health.
        progress.health = CallResult.NEUTRAL if isinstance(raised, TooLarge) else CallResult.FAILURE
        if _may_have_written(attempt) and (progress.is_rpc or not progress.is_committed):
            return _no_response_error(attempt, UpstreamError(f"gave an answer that cannot be read: {raised}"))
    message = f"The answer of the upstream '{attempt.server.name}' cannot be relayed: {raised}."
    return ProxyError("UPSTREAM_FAILED", message, retryable=False)


def provider_failure(flow: Flow, attempt: Attempt, reported: ProviderError, what: str) -> ProxyError:
    """Returns Sidegate's own error for a provider's, whose response cannot be passed on as it is."""
    status = _status_of(reported)
    is_the_callers = status < 500 and not reported.is_transient and reported.cause != "out_of_credit"
    error = ProxyError(
        "BAD_REQUEST" if is_the_callers else "UPSTREAM_FAILED",
        f"The upstream '{attempt.server.name}' {what}",
        status=status,
        retryable=reported.is_transient,
        retry_after=reported.retry_after,
    )
    error.reported = reported
    error.append_for_caller(f": {as_caller_error(flow, reported).message}")
    return error


def _status_of(reported: ProviderError) -> int:
    """Returns the provider's status, except that clients act on an overflow only under 400."""
    return 400 if reported.cause == "context_overflow" else reported.status


def _no_response_error(attempt: Attempt, raised: UpstreamError) -> ProxyError:
    progress, message = attempt.progress, f"The upstream '{attempt.server.name}' {raised}."
    if progress.is_sent and not progress.is_repeatable and (progress.is_rpc or not progress.is_committed):
        status = 504 if raised.timed_out else None
        return ProxyError(
            "OUTCOME_UNKNOWN", f"{message} The action may or may not have happened.", status=status
        )
    return ProxyError("UPSTREAM_TIMEOUT" if raised.timed_out else "UPSTREAM_FAILED", message)

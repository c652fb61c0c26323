"""Tries the chosen models in turn: each once, within one budget and one deadline."""

import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from adapters.errors import Unreadable
from adapters.formats import FORMATS
from adapters.translation.neutral import Untranslatable
from proxy import money
from proxy.call import Attempt, Call, Choice, ModelExchange, Outcome
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import CallResult
from proxy.features.transcripts.transcript import Transcript
from proxy.policy.inputs import Action
from proxy.routing import cooldowns
from proxy.stages import billing, refuse
from proxy.stages.audit import usage_record
from proxy.stages.patience import Patience, is_ready
from proxy.stages.settle import release
from proxy.upstream.client import UpstreamError

_NOTHING_RAN = (429, 503, 529)
_NO_SUCH_API = (404, 405, 501)
_UNFIT_AS_A_FALLBACK = ("RATE_LIMITED", "BUDGET_EXHAUSTED", "DENIED")
_MAX_REMEMBERED = 1024


class _Failure(NamedTuple):
    choice: Choice
    result: ProxyError | web.StreamResponse
    outcome: Outcome


def aim(call: Call, model: ModelExchange, choice: Choice) -> None:
    model.choice, call.upstream, call.upstream_name = choice, choice.upstream, choice.upstream.name
    if (model.request.models or model.origin) and model.format.purpose != "conversation":
        call.action = action_of(model, choice)
    call.judged = choice.judged


def action_of(model: ModelExchange, choice: Choice) -> Action:
    requested = model.request.models[0] if model.request.models else choice.name
    details, upstream = {"id": choice.id, "requested": requested}, choice.upstream
    return Action(
        "model", choice.name, upstream.name, details, None, model.findings, upstream.settings.barred
    )


def cannot_carry(model: ModelExchange, choice: Choice, what: object) -> ProxyError:
    message = (
        f"The model '{choice.name}' takes {choice.format.name}, "
        f"and translation from {model.format.name} cannot carry {what}."
    )
    return ProxyError.because("BAD_REQUEST", "action", "UNTRANSLATABLE", message)


def note_skipped(model: ModelExchange, choice: Choice, why: str) -> None:
    model.attempts.append(
        {"model": choice.name, "upstream": choice.upstream.name, "outcome": "skipped", "why": why}
    )


def each_in_turn(call: Call, attempt: Attempt) -> Awaitable[web.StreamResponse]:
    model = call.model
    if model is None or not (model.plan or model.request.stream or model.format.name == "openai.responses"):
        return attempt(call)  # There is one way to send it, which is by far the most common case.
    return _each_in_turn(call, model, attempt)


async def _each_in_turn(call: Call, model: ModelExchange, attempt: Attempt) -> web.StreamResponse:
    failover = model.plan.failover if model.plan else call.runtime.config.failover
    has_deadline = len(model.choices) > 1 or bool(model.plan and model.plan.rule)
    deadline, sent, failure = call.started + failover.deadline, 0, None
    while model.choices and sent < failover.attempts:
        choice, began = model.choices.pop(0), time.monotonic()
        if failure and began >= deadline:
            break
        if choice is not model.choice:
            aim(call, model, choice)
        model.has_fallback = sent + 1 < failover.attempts and any(
            is_ready(call, each, began) for each in model.choices
        )
        result = await _try(call, model, attempt, Patience(call, model, failover) if has_deadline else None)
        retry = _asked_another_way(model, result)
        if call.is_committed or not (retry or _another_may_serve(call, model, result)):
            return _ending(call, model, result, began)
        _note(call, model, result, began)
        if retry:
            model.choices.insert(0, retry)
        else:
            sent += call.was_attempted
            if call.was_attempted or failure is None or failure.outcome == "refused":
                failure = _Failure(choice, result, call.outcome)
        _leave(call, model, result)

    assert failure is not None
    return _give_up(call, model, failure, sent)


async def _try(
    call: Call, model: ModelExchange, attempt: Attempt, patience: Patience | None
) -> ProxyError | web.StreamResponse:
    choice = model.choice
    try:
        if patience is None:
            return await attempt(call)
        if wait := call.runtime.cooldowns.left(choice.key, time.monotonic()):
            pause = ProxyError(
                "RATE_LIMITED", f"The provider of '{choice.name}' asked for a pause.", retry_after=wait
            )
            pause.is_about_the_target = True
            raise pause
        return await patience.wait_for(attempt(call))
    except Untranslatable as error:
        return refuse.blame(call, cannot_carry(model, choice, error))
    except (ProxyError, UpstreamError, Unreadable) as error:
        return refuse.blame(call, error)
    finally:  # Also on a hang-up, since SDKs leave at a stream's last event.
        if call.outcome == "ok":
            _remember_what_worked(choice)


def _asked_another_way(model: ModelExchange, result: ProxyError | web.StreamResponse) -> Choice | None:
    """Returns the same model for another try, if its server rejected the form of the request."""
    if model.is_usage_option_rejected:
        return replace(model.choice, omits_usage_option=True)
    if _may_lack_responses(model, result):
        return replace(model.choice, format=FORMATS["openai"][0], is_guess=True)
    return None


def _may_lack_responses(model: ModelExchange, result: ProxyError | web.StreamResponse) -> bool:
    """A server without the API knows neither the path nor, at that point, the model."""
    return (
        result.status in _NO_SUCH_API
        and isinstance(result, web.Response)
        and model.choice.format.name == "openai.responses"
        and model.choice.upstream.settings.responses is None
        and not model.request.is_bound
        and not (isinstance(result.body, bytes) and b"model" in result.body.lower())
    )


def _another_may_serve(call: Call, model: ModelExchange, result: ProxyError | web.StreamResponse) -> bool:
    if not model.choices and not model.attempts:
        return False
    if isinstance(result, ProxyError) and not call.was_attempted:
        # The caller's own limits hold whichever model serves.
        is_unfit = call.is_counted and result.code in _UNFIT_AS_A_FALLBACK
        return result.is_about_the_target or result.code == "BAD_REQUEST" or is_unfit
    if call.exchange and not call.may_be_repeated:
        return call.exchange.status in _NOTHING_RAN
    if isinstance(result, ProxyError):
        return result.code.startswith("UPSTREAM_")
    return result.status in (408, 429) or result.status >= 500


def _note(call: Call, model: ModelExchange, result: ProxyError | web.StreamResponse, began: float) -> None:
    choice = model.choice
    if isinstance(result, ProxyError) and not call.was_attempted:
        return note_skipped(model, choice, result.message)
    ending = {
        "outcome": call.outcome,
        "status": result.status,
        "duration_ms": round((time.monotonic() - began) * 1000, 1),
    }
    why = {"why": result.own_words} if isinstance(result, ProxyError) else {}
    return model.attempts.append({"model": choice.name, "upstream": choice.upstream.name} | ending | why)


def _leave(call: Call, model: ModelExchange, result: ProxyError | web.StreamResponse) -> None:
    """Ends and charges one attempt, and leaves the call as it was before it."""
    choice = model.choice
    is_limited = isinstance(result, web.StreamResponse) and result.status == 429
    if is_limited and call.exchange and (wait := cooldowns.retry_after(call.exchange.headers)):
        call.runtime.cooldowns.start(choice.key, wait, time.monotonic())
    model.has_timed_out = result.status == 504
    bill = billing.bill_attempt(call, model)
    if bill and model.usage:
        model.attempts[-1]["usage"] = usage_record(model.usage)
        if model.tariff:
            model.attempts[-1]["cost"] = money.text(bill.totals.cost)
    release(call, bill)
    if call.was_attempted:
        call.runtime.metrics.failed_attempts[call.agent, choice.upstream.name] += 1
    call.exchange = call.status = model.usage = model.translator = model.stream = None
    model.has_reported_error, model.answer_id = False, ""
    call.was_attempted = call.is_sent = model.is_usage_option_rejected = False
    call.outcome, call.verdict = "abandoned", CallResult.NEUTRAL
    model.unkept, model.answer = (), model.answer and Transcript()
    model.output_bytes, model.proposals, model.dropped = 0, [], set()
    call.tally.clear()


def _ending(
    call: Call, model: ModelExchange, result: ProxyError | web.StreamResponse, began: float
) -> web.StreamResponse:
    if model.attempts:
        _note(call, model, result, began)
    if isinstance(result, ProxyError):
        raise result
    _require_sendable(call, result)
    return result


def _remember_what_worked(choice: Choice) -> None:
    upstream = choice.upstream
    if choice.is_guess and len(upstream.chat_only) < _MAX_REMEMBERED:
        upstream.chat_only.add(choice.id)
    if choice.omits_usage_option and len(upstream.without_usage_option) < _MAX_REMEMBERED:
        upstream.without_usage_option.add(choice.id)


def _give_up(call: Call, model: ModelExchange, failure: _Failure, sent: int) -> web.StreamResponse:
    """The caller gets the latest failure. Were its SDK to repeat all this, the attempts would multiply."""
    aim(call, model, failure.choice)
    call.outcome, call.status = failure.outcome, failure.result.status
    if isinstance(failure.result, ProxyError):
        failure.result.retryable &= sent < 2
        raise failure.result
    _require_sendable(call, failure.result)
    if sent > 1:
        failure.result.headers["X-Should-Retry"] = "false"
    return failure.result


def _require_sendable(call: Call, response: web.StreamResponse) -> None:
    """After keep-alives, only events can follow."""
    if call.stream is not None and response is not call.stream:
        message = f"The upstream '{call.upstream.name}' answered {response.status}, and no stream."
        call.was_attempted = True
        raise ProxyError("UPSTREAM_FAILED", message)

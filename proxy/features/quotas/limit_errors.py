"""Says why a reservation was not admitted, and when its caller should try again."""

from adapters import json_text
from proxy import money
from proxy.errors import LONGEST_AUTOMATIC_WAIT, ProxyError
from proxy.features.quotas.calendar import UNTIL
from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    PACE,
    TOKENS,
    QuotaCounter,
    Reading,
    Reservation,
)

_UNTIL_A_CALL_ENDS = 1.0
"""The seconds to wait for a call in flight. It is a guess, since nobody knows when that call will end."""


def budget_to_downgrade_for(reservation: Reservation) -> Reading | None:
    """Returns the budget for whose sake the call should move to a cheaper model, or None."""
    budgets = [each for each in reservation.blocked_by if each.counter.measure == MONEY]
    if not reservation.may_downgrade or any(each.used >= each.counter.capacity for each in budgets):
        return None
    return next((each for each in budgets if each.counter.cheaper), None)


def may_fit_soon(reservation: Reservation) -> bool:
    """Returns whether only reservations with a margin block the call. Most of a margin is given back."""
    return bool(reservation.blocked_by) and all(
        is_held_loosely
        and used < (counter.near if reservation.may_downgrade else counter.capacity)
        and used + reservation.needs[MONEY] <= counter.capacity
        for counter, used, _, is_held_loosely in reservation.blocked_by
    )


def error_of(reservation: Reservation) -> ProxyError:
    """Returns the error of the counter that blocks longest, so that its Retry-After covers the others."""
    errors = [_error_for(reservation, each) for each in reservation.blocked_by]
    worst = max(errors, key=lambda each: (not each.retryable, each.retry_after or 0))
    worst.is_about_the_target = all(each.counter.is_about_the_target for each in reservation.blocked_by)
    return worst


def unpriced(model: str) -> ProxyError:
    """Returns the refusal of a model whose cost a budget could not count."""
    message = (
        f"A budget applies to this call, and the model {json_text.quote(model)} has no known price "
        "for this API. An operator can give it a `price` under `models`."
    )
    return ProxyError.denied("limit", "MODEL_UNPRICED", message)


def _error_for(reservation: Reservation, reading: Reading) -> ProxyError:
    counter, used, held, _ = reading
    need = reservation.needed(counter)
    if counter.measure == MONEY:
        return _budget_error(counter, int(used), held, need)
    if counter.measure == CONCURRENT:
        return _limited("CONCURRENCY_USED_UP", f"{counter.label} is reached.", _UNTIL_A_CALL_ENDS)
    wait = (used + held + need - counter.capacity - counter.slack) / counter.per_second
    if counter.measure == PACE:
        return _limited("PACE_EXCEEDED", f"{counter.label}, and too many calls wait for their turn.", wait)
    if counter.measure != TOKENS:
        return _limited("REQUESTS_USED_UP", f"{counter.label} is used up.", wait)
    figures = f"{used:.0f} are spent, {held} are reserved by calls in flight, and this call needs {need}."
    if used + need <= counter.capacity:
        # The wait is for the worst case. If that is long, the calls in flight will have said more sooner.
        wait = wait if wait <= LONGEST_AUTOMATIC_WAIT else _UNTIL_A_CALL_ENDS
        return _limited("TOKENS_RESERVED", f"{counter.label} has no room now: {figures}", wait)
    return _limited("TOKENS_USED_UP", f"{counter.label} is used up: {figures}", wait)


def _budget_error(counter: QuotaCounter, spent: int, held: int, need: int) -> ProxyError:
    period = "" if counter.table.startswith(UNTIL) else f" for {counter.table}"
    if spent >= counter.capacity:
        message = f"{counter.label} is used up{period}: {money.text(spent)} is spent."
        return ProxyError.because("BUDGET_EXHAUSTED", "limit", "BUDGET_SPENT", message)
    may_cost = f"this call may cost {money.text(need)}."
    if spent + need > counter.capacity:
        left = money.text(counter.capacity - spent)
        message = f"{counter.label} has {left} left{period}, and {may_cost}"
        message += " Send less, or lower max_tokens."
        return ProxyError.because("BUDGET_EXHAUSTED", "limit", "BUDGET_TOO_SMALL", message)
    figures = (
        f"{money.text(spent)} is spent, {money.text(held)} is reserved by calls in flight, and {may_cost}"
    )
    return _limited("BUDGET_RESERVED", f"{counter.label} has no room now: {figures}", _UNTIL_A_CALL_ENDS)


def _limited(reason: str, message: str, wait: float) -> ProxyError:
    return ProxyError.because("RATE_LIMITED", "limit", reason, message, retry_after=wait)

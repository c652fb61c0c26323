"""Why a claim was not admitted, in words, and when to come back."""

from proxy import money
from proxy.errors import LONGEST_AUTOMATIC_WAIT, ProxyError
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
"""Nobody knows when that will be."""


def budget_to_spare(claim: Reservation) -> Reading | None:
    """One for which the call should move to a cheaper model."""
    budgets = [each for each in claim.blocked_by if each.gate.measure == MONEY]
    if not claim.may_downgrade or any(each.used >= each.gate.capacity for each in budgets):
        return None
    return next((each for each in budgets if each.gate.cheaper), None)


def may_fit_soon(claim: Reservation) -> bool:
    """Returns whether only loose reservations keep it out, most of which will be given back."""
    return bool(claim.blocked_by) and all(
        is_held_loosely
        and used < (gate.near if claim.may_downgrade else gate.capacity)
        and used + claim.needs[MONEY] <= gate.capacity
        for gate, used, _, is_held_loosely in claim.blocked_by
    )


def refusal_of(claim: Reservation) -> ProxyError:
    """The one that lasts longest, so that a caller who waits for it meets none of the others."""
    refusals = [_refusal(claim, each) for each in claim.blocked_by]
    worst = max(refusals, key=lambda each: (not each.retryable, each.retry_after or 0))
    worst.is_about_the_target = all(each.gate.is_about_the_target for each in claim.blocked_by)
    return worst


def _refusal(claim: Reservation, reading: Reading) -> ProxyError:
    gate, used, held, _ = reading
    need = claim.needed(gate)
    if gate.measure == MONEY:
        return _of_budget(gate, int(used), held, need)
    if gate.measure == CONCURRENT:
        return _limited("CONCURRENCY_USED_UP", f"{gate.label} is reached.", _UNTIL_A_CALL_ENDS)
    wait = (used + held + need - gate.capacity - gate.slack) / gate.per_second
    if gate.measure == PACE:
        return _limited("PACE_EXCEEDED", f"{gate.label}, and too many calls wait for their turn.", wait)
    if gate.measure != TOKENS:
        return _limited("REQUESTS_USED_UP", f"{gate.label} is used up.", wait)
    figures = f"{used:.0f} are spent, {held} are reserved by calls in flight, and this call needs {need}."
    if used + need <= gate.capacity:
        # The wait is for the worst case. If that is long, the calls in flight will have said more sooner.
        wait = wait if wait <= LONGEST_AUTOMATIC_WAIT else _UNTIL_A_CALL_ENDS
        return _limited("TOKENS_RESERVED", f"{gate.label} has no room now: {figures}", wait)
    return _limited("TOKENS_USED_UP", f"{gate.label} is used up: {figures}", wait)


def _of_budget(gate: QuotaCounter, spent: int, held: int, need: int) -> ProxyError:
    if spent >= gate.capacity:
        message = f"{gate.label} is used up for {gate.table}: {money.text(spent)} is spent."
        return ProxyError.because("BUDGET_EXHAUSTED", "limit", "BUDGET_SPENT", message)
    may_cost = f"this call may cost {money.text(need)}."
    if spent + need > gate.capacity:
        left = money.text(gate.capacity - spent)
        message = (
            f"{gate.label} has {left} left for {gate.table}, and {may_cost} Send less, or lower max_tokens."
        )
        return ProxyError.because("BUDGET_EXHAUSTED", "limit", "BUDGET_TOO_SMALL", message)
    figures = (
        f"{money.text(spent)} is spent, {money.text(held)} is reserved by calls in flight, and {may_cost}"
    )
    return _limited("BUDGET_RESERVED", f"{gate.label} has no room now: {figures}", _UNTIL_A_CALL_ENDS)


def _limited(reason: str, message: str, wait: float) -> ProxyError:
    return ProxyError.because("RATE_LIMITED", "limit", reason, message, retry_after=wait)

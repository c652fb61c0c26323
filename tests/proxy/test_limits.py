import pytest

from proxy.config import schema
from proxy.limits import buckets
from proxy.limits.breaker import Breaker, Verdict
from proxy.limits.buckets import RateLimits
from proxy.refusals import Refusal

IDA = {"agent": "support", "user": "ida", "model": "small"}
BO = IDA | {"user": "bo"}


def limits(*settings, previous=None):
    return RateLimits([schema.Limit(**each) for each in settings], previous)


def wait_for(action, *arguments):
    """Zero if the call is admitted."""
    try:
        action(*arguments)
    except Refusal as refusal:
        return pytest.approx(refusal.retry_after)
    return 0


def test_an_empty_bucket_says_when_to_return_and_keeps_its_word():
    take = limits({"per": ["user"], "requests": "2/min"}).take
    assert [wait_for(take, IDA, now) for now in (0, 0, 0, 20, 30, 30)] == [0, 0, 30, 10, 0, 30]
    assert wait_for(take, BO, 30) == 0


def test_idle_time_saves_up_no_more_than_the_burst():
    take = limits({"requests": "60/min", "burst": 2}).take
    assert [wait_for(take, IDA, now) for now in (0, 999, 999, 999)] == [0, 0, 0, 1]


def test_a_call_takes_from_all_of_its_buckets_or_from_none():
    take = limits({"per": ["agent"], "requests": "2/min"}, {"per": ["user"], "requests": "1/min"}).take
    assert [wait_for(take, who, 0) for who in (IDA, IDA, IDA, BO)] == [0, 60, 60, 0]


def test_a_limit_on_tools_does_not_count_models():
    take = limits({"per": ["tool"], "requests": "1/min"}).take
    assert [wait_for(take, who, 0) for who in (IDA, IDA, {"tool": "a"}, {"tool": "a"})] == [0, 0, 0, 60]


def test_counters_outlive_a_change_of_the_amount():
    before = limits({"per": ["user"], "requests": "1/min"})
    before.take(IDA, 0)
    take = limits({"per": ["user"], "requests": "2/min"}, previous=before).take
    assert [wait_for(take, IDA, 0) for _ in range(2)] == [0, 30]


def test_a_full_table_forgets_the_idle_and_not_the_refused(monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKETS", 2)
    take = limits({"per": ["user"], "requests": "1/min"}).take
    callers = (IDA, BO, IDA, {"user": "new"}, IDA, BO)
    assert [wait_for(take, who, 0) for who in callers] == [0, 0, 60, 0, 60, 0]


def breaker_after(*verdicts):
    breaker = Breaker("crm", schema.Breaker(failures=2, cooldown="30s"))
    for verdict in verdicts:
        breaker.report(breaker.admit(0), verdict, 0)
    return breaker


def test_only_consecutive_failures_open_the_breaker():
    assert breaker_after(Verdict.FAILURE, Verdict.SUCCESS, Verdict.FAILURE).state == "closed"
    breaker = breaker_after(Verdict.FAILURE, Verdict.NEUTRAL, Verdict.FAILURE)
    assert breaker.state == "open"
    assert wait_for(breaker.admit, 10) == 20


@pytest.mark.parametrize(
    ("verdict", "state", "wait"),
    [(Verdict.SUCCESS, "closed", 0), (Verdict.FAILURE, "open", 30), (Verdict.NEUTRAL, "half-open", 0)],
)
def test_one_probe_goes_through_and_is_always_freed(verdict, state, wait):
    breaker = breaker_after(Verdict.FAILURE, Verdict.FAILURE)
    probe = breaker.admit(30)
    assert wait_for(breaker.admit, 30) == 1
    breaker.report(probe, verdict, 31)
    assert breaker.state == state
    assert wait_for(breaker.admit, 31) == wait


def test_a_late_failure_does_not_restart_the_cooldown():
    breaker = breaker_after(Verdict.FAILURE)
    slow = breaker.admit(0)
    breaker.report(breaker.admit(0), Verdict.FAILURE, 0)
    breaker.report(slow, Verdict.FAILURE, 29)
    assert breaker.admit(30).is_probe

import pytest

from proxy.config import schema
from proxy.config.sections.breaker import Breaker
from proxy.errors import ProxyError
from proxy.features.breakers import group
from proxy.features.breakers.group import BreakerGroup
from proxy.upstream.call_result import CallResult

GOOD, BAD, NEUTRAL = CallResult.SUCCESS, CallResult.FAILURE, CallResult.NEUTRAL


def after(*verdicts, **settings):
    given = {"failures": 2, "cooldown": "30s"} | settings
    made = BreakerGroup("crm", schema.Upstream(kind="http", breaker=given))
    report(made, *verdicts)
    return made


def report(made, *verdicts, tool=None, now=0, **options):
    for verdict in verdicts:
        made.report(made.admit(tool, now), verdict, now, **options)


def wait_for(made, now, tool=None):
    """Returns how long a call must wait, which is zero if it is admitted."""
    try:
        made.admit(tool, now)
    except ProxyError as refusal:
        return pytest.approx(refusal.retry_after)
    return 0


def test_failures_in_a_row_open_it_whatever_is_neutral_between_them():
    assert after(BAD, GOOD, BAD).state == "closed"
    made = after(BAD, NEUTRAL, BAD)
    assert (made.state, wait_for(made, 10)) == ("open", 20)


def test_a_high_error_rate_opens_it_once_there_are_enough_calls():
    made = after(*[BAD, BAD, BAD, BAD, GOOD] * 3, BAD, BAD, BAD, GOOD, failures=5)
    assert made.state == "closed"
    report(made, BAD)
    assert (made.state, wait_for(made, 10)) == ("open", 20)
    assert after(*[GOOD, GOOD, BAD] * 50, failures=5).state == "closed"


def test_the_error_rate_forgets_what_is_older_than_the_window():
    for later, state in ((59, "open"), (67, "closed")):
        made = after(BAD, GOOD, BAD, GOOD, min_calls=5)
        report(made, BAD, now=later)
        assert made.state == state


@pytest.mark.parametrize(
    ("verdict", "state", "wait"), [(GOOD, "closed", 0), (BAD, "open", 30), (NEUTRAL, "half-open", 0)]
)
def test_one_probe_goes_through_and_is_always_freed(verdict, state, wait):
    made = after(BAD, BAD)
    probe = made.admit(None, 30)
    assert wait_for(made, 30) == 1
    made.report(probe, verdict, 31)
    assert (made.state, wait_for(made, 31)) == (state, wait)


def test_it_closes_when_all_its_probes_have_passed():
    made = after(BAD, BAD, probes=2)
    first, second = made.admit(None, 30), made.admit(None, 30)
    for _ in range(2):
        made.report(first, GOOD, 30)
    assert (made.state, wait_for(made, 30)) == ("half-open", 1)
    made.report(second, GOOD, 30)
    report(made, BAD, now=30)
    assert made.state == "closed"


def test_a_late_failure_does_not_restart_the_cooldown():
    made = after(BAD)
    slow = made.admit(None, 0)
    report(made, BAD)
    made.report(slow, BAD, 29)
    assert made.admit(None, 30).is_probe


def test_one_broken_tool_pauses_only_itself():
    made = after(failures=1)
    report(made, BAD, tool="a")
    report(made, GOOD, tool="b")
    report(made, BAD, tool="a", now=30)
    assert (made.state, wait_for(made, 30, "a"), wait_for(made, 30, "b")) == ("closed", 30, 0)


def test_failures_of_several_tools_or_of_the_connection_pause_the_upstream():
    spread, unreachable = after(), after()
    for verdict in (GOOD, BAD):
        for tool in "abc":
            report(spread, verdict, tool=tool)
    report(unreachable, BAD, BAD, tool="a", was_reached=False)
    assert [wait_for(made, 0, "new") for made in (spread, unreachable)] == [30, 30]
    assert unreachable.members["a"].state == "closed"


def test_failures_of_made_up_names_pause_nobody_else():
    made = after()
    for number in range(10):
        report(made, BAD, tool=f"junk-{number}")
    assert wait_for(made, 0, "real") == 0


def test_a_tool_takes_from_its_upstream_what_it_does_not_say():
    made = after()
    made.configure(Breaker(failures=9, cooldown="7s"), {"a": Breaker(failures=1)}, str)
    report(made, BAD, tool="a")
    assert wait_for(made, 0, "a") == 7


def test_made_up_names_push_out_no_breaker_that_is_open(monkeypatch):
    monkeypatch.setattr(group, "MAX_MEMBERS", 3)
    made = after()
    report(made, BAD, BAD, tool="broken")
    for number in range(10):
        report(made, NEUTRAL, tool=f"junk-{number}")
    assert list(made.members) == ["broken", "junk-8", "junk-9"]

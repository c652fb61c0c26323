from datetime import datetime

import pytest

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.bulkheads.lanes import Bulkheads
from proxy.features.quotas import counters
from proxy.features.quotas.calendar import Calendar
from proxy.features.quotas.counters import Counters
from proxy.features.quotas.limit_errors import error_of
from tests.support.stores import BO, IDA, MODEL, quota, reservation_of

READ = (None, ("crm.get", "crm_get", "look_up"), "crm", "read", "s1")
WRITE = (None, ("crm.refund",), "crm", "write", "s2")


def taking(*limits, table=None):
    """Returns a function that gives a call's wait, which is zero if it is admitted."""
    table = table or Counters()

    def take(who=IDA, now=0, what=MODEL):
        reservation = reservation_of(quota(who, what, limits=list(limits)))
        reservation.blocked_by = table.take(reservation, now, lambda _: 0)
        return pytest.approx(error_of(reservation).retry_after) if reservation.blocked_by else 0

    return take


def test_an_empty_bucket_says_when_to_return_and_keeps_its_word():
    take = taking({"per": ["user"], "requests": "2/min"})
    assert [take(IDA, now) for now in (0, 0, 0, 20, 30, 30)] == [0, 0, 30, 10, 0, 30]
    assert take(BO, 30) == 0


def test_the_wait_is_that_of_the_limit_that_lasts_longest():
    take = taking({"requests": "1/s"}, {"requests": "1/hour"}, {"requests": "1/min", "concurrent": 1})
    assert [take(), take()] == [0, 3600]


@pytest.mark.parametrize(("rate", "wait"), [("600/min", 20), ("600/day", 1)])
def test_a_wait_for_reserved_tokens_is_for_the_worst_case_unless_that_is_long(rate, wait):
    table, reservations = (
        Counters(),
        [reservation_of(quota(limits=[{"tokens": rate}]), 400) for _ in range(2)],
    )
    for reservation in reservations:
        reservation.blocked_by = table.take(reservation, 0, lambda _: 0)
    assert error_of(reservations[1]).retry_after == pytest.approx(wait)


def test_idle_time_saves_up_no_more_than_the_burst():
    take = taking({"requests": "60/min", "burst": 2})
    assert [take(IDA, now) for now in (0, 999, 999, 999)] == [0, 0, 0, 1]


def test_two_limits_of_one_shape_each_have_their_own_counter():
    take = taking({"requests": "2/min"}, {"requests": "3/min"})
    assert [take() for _ in range(3)] == [0, 0, 30]


def test_a_lowered_limit_leaves_no_debt():
    table = Counters()
    for _ in range(9):
        taking({"requests": "9/min"}, table=table)()
    assert taking({"requests": "1/min"}, table=table)() == 60


@pytest.mark.parametrize(
    ("limit", "refused"),
    [
        ({"per": "tool"}, {"read"}),
        ({"per": "model"}, {"model", "bo"}),
        ({"per": "upstream"}, {"model", "read", "write", "bo"}),
        ({"per": "session"}, {"model", "read", "bo"}),
        ({"per": ["user", "upstream"]}, {"model", "read", "write"}),
        ({"only": {"access": "read"}}, {"read"}),
        ({"only": {"tool": "look_*"}}, {"read"}),
        ({"only": {"upstream": "crm", "session": "s1"}}, {"read"}),
        ({"only": {"model": "sm*"}, "unless": {"user": "bo"}}, {"model"}),
        ({"unless": {"tenant": "acme"}}, set()),
    ],
)
def test_a_limit_counts_what_it_names_and_apart_by_its_dimensions(limit, refused):
    take = taking(limit | {"requests": "1/min"})
    take(what=MODEL), take(what=READ)
    calls = {"model": (IDA, MODEL), "read": (IDA, READ), "write": (IDA, WRITE), "bo": (BO, MODEL)}
    assert {name for name, (who, what) in calls.items() if take(who, 0, what) != 0} == refused


def test_of_two_budgets_on_one_account_the_lower_holds_and_a_call_reserves_once():
    agents = {"support": {"budget": {"daily": 10, "downgrade": {"at": 0.1, "to": "cheap"}}}}
    (counter,) = quota(agents=agents, budgets=[{"per": "agent", "daily": 2}]).spending
    assert (counter.capacity, counter.near, counter.cheaper) == (2 * 10**18, 10**18, "cheap")


def test_a_full_table_forgets_the_idle_and_not_the_refused(monkeypatch):
    monkeypatch.setattr(counters, "MAX_BUCKETS", 2)
    take = taking({"per": ["user"], "requests": "1/min"})
    assert [take(who) for who in (IDA, BO, IDA, (*IDA[:3], "new"), IDA, BO)] == [0, 0, 60, 0, 60, 0]


def test_a_sweep_forgets_only_buckets_that_are_full_again():
    take = taking({"per": ["user"], "requests": "1/min"}, table=(table := Counters()))
    take(IDA, 0), take(BO, 30)
    table.sweep(60)
    assert [take(IDA, 0), take(BO, 60)] == [0, 30]


@pytest.mark.parametrize(
    ("zone", "moments"),
    [
        ("Asia/Shanghai", {"2026-02-28T15:59:59Z": "2026-02-28", "2026-02-28T16:00:00Z": "2026-03-01"}),
        (
            "America/New_York",  # A day of 23 hours, and then the clock is set back.
            {
                "2026-03-08T05:00:00Z": "2026-03-08",
                "2026-03-09T04:00:00Z": "2026-03-09",
                "2026-03-09T03:59:59Z": "2026-03-08",
            },
        ),
    ],
)
def test_a_day_ends_at_midnight_in_the_stated_zone(zone, moments):
    calendar = Calendar(zone)
    assert {each: calendar.day(datetime.fromisoformat(each).timestamp()) for each in moments} == moments


def bulkheads(calls, **agents):
    made = Bulkheads()
    made.configure(Config.model_validate({"bounds": {"calls": calls}, "agents": agents}))
    return made


def fill(heads, agent):
    """Returns how many more calls the agent may begin, and why no more."""
    for count in range(1000):
        try:
            heads.enter(agent)
        except ProxyError as error:
            return count, error.reasons[0]["code"]
    return None


def test_one_agent_of_several_cannot_take_every_place():
    assert fill(bulkheads(100, a={}), "a") == (100, "BULKHEAD_FULL")
    assert fill(bulkheads(100, a={}, b={}), "a") == (75, "BULKHEAD_FULL")


def test_under_pressure_the_lower_priority_is_shed_first():
    heads = bulkheads(100, batch={"priority": "low"}, office={}, support={"priority": "high"})
    assert [fill(heads, each) for each in ("batch", "office", "batch")] == [
        (60, "SHED"),
        (25, "SHED"),
        (0, "SHED"),
    ]
    assert heads.enter("support")


def test_a_queue_is_served_in_order_and_skips_who_left():
    heads, woken = bulkheads(100, a={"bulkhead": {"concurrent": 1, "queue": 3}}), []
    for name in "wxyz":
        if not heads.enter("a"):
            heads.lanes["a"].waiting[name] = lambda name=name: woken.append(name)
    assert fill(heads, "a") == (0, "BULKHEAD_FULL")
    for name in "xwyz":
        heads.leave("a", name)
    assert (woken, heads.lanes["a"].active) == (["y", "z"], 0)


def test_an_agents_flood_of_users_resets_no_other_agents_bucket(monkeypatch):
    monkeypatch.setattr(counters, "MAX_BUCKETS", 2)
    take = taking({"per": ["user"], "requests": "1/min"})
    assert take(IDA) == 0
    assert [take(("noisy", *IDA[1:3], name)) for name in ("w", "x", "y", "z", "ida")] == [0, 0, 0, 0, 60]
    assert take(IDA) == 60

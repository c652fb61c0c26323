"""How long a caller keeps a data label, on every store."""

import time
from types import SimpleNamespace

import pytest

from proxy.core.caller import Caller
from proxy.core.facts import Facts
from proxy.core.state import State
from proxy.core.taint import DataLabel
from proxy.features.taint import labels
from proxy.features.taint.labels import CallerLabels
from proxy.features.taint.stored import TaintStore
from proxy.identity.caller import ClientContext, User
from proxy.storage.hash_store import HashStore

pytestmark = pytest.mark.anyio
HOUR = 3600


def flow_of(agent="support", user="ida", tenant="acme", *, trusted=True):
    caller = Caller(agent, User(user, tenant, trusted=trusted), ClientContext(user=user))
    return SimpleNamespace(caller=caller, facts=Facts(), state=State())


@pytest.fixture
def clock(monkeypatch):
    """Returns the clock of the labels alone. The store keeps its own, so a hash outlives its old labels."""
    clock = SimpleNamespace(start=time.time(), hours=0.0)
    monkeypatch.setattr(labels, "time", SimpleNamespace(time=lambda: clock.start + clock.hours * HOUR))
    return clock


@pytest.fixture
def kept(stores):
    return CallerLabels(TaintStore(stores.get(HashStore), is_required=True, required_labels=frozenset()))


async def read(kept, name, flow):
    await kept.recall(flow)
    await kept.add(flow, [DataLabel(name, "the result of 'salary'", "req_1")])


async def labels_of(kept, flow):
    await kept.recall(flow)
    return flow.facts.taint.label_names


async def test_each_label_lasts_a_day_after_the_last_result_that_had_it(kept, clock):
    for hours, name in ((0, "hr"), (0, "薪资"), (10, "hr")):
        clock.hours = hours
        await read(kept, name, flow_of())
    for hours, expected in ((24, ["hr", "薪资"]), (24.1, ["hr"]), (34, ["hr"]), (34.1, [])):
        clock.hours = hours
        assert await labels_of(kept, flow_of()) == expected


async def test_no_other_caller_has_a_callers_labels(kept):
    for user in ("ida", None):
        await read(kept, "hr", flow_of(user=user))
    others = [{"agent": "billing"}, {"user": "bo"}, {"tenant": "rival"}, {"trusted": False}, {"user": None}]
    assert [await labels_of(kept, flow_of(**each)) for each in ({}, *others)] == [["hr"], *[[]] * 5]

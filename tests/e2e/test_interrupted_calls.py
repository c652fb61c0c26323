"""After `kill -9`, each model call that was in flight has one record and one charge."""

import shutil
from contextlib import nullcontext

import pytest

from tests.e2e.test_budgets import user_of
from tests.e2e.test_charges import configuration, reported, response_body, spent_by
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, command, prompt
from tests.support.upstream import Exchange

CALL = prompt(model="gpt", max_tokens=1000)


@pytest.fixture(scope="module", params=[nullcontext, Redis], ids=["embedded", "redis"])
def config(request, shared_upstream):
    with request.param() as redis:
        yield configuration(shared_upstream.url, state={"redis": redis and redis.url, "timeout": "20s"})


def kill_during(sidecar, upstream, headers, count):
    upstream.reset()
    upstream.responds(Exchange.hang)
    connections = [sidecar.open("POST", CHAT, CALL, headers) for _ in range(count)]
    eventually(lambda: len(upstream.received) == count)
    sidecar.process.kill()
    sidecar.process.wait()
    for connection in connections:
        connection.close()
    upstream.sends(response_body())


def endings(sidecar, headers):
    records = sidecar.records(headers["X-Sidegate-User"])
    return [(each["outcome"], each["cost"]) for each in records if each["outcome"] != "refused"]


def test_a_restart_records_and_charges_them_once(start, upstream, config, tmp_path):
    first, headers = start(config), user_of("3")
    upstream.sends(response_body())
    assert first.post(CHAT, CALL, headers).status == 200
    kill_during(first, upstream, headers, 2)
    journals, copy = tmp_path / ".sidegate/journal", tmp_path / "copy"
    shutil.copytree(journals, copy)

    for _ in range(2):
        restarted = start(config)
        assert restarted.post(CHAT, CALL, headers).reasons == ["BUDGET_SPENT"]
        assert spent_by(restarted, headers) == 3
        assert endings(restarted, headers) == [("ok", "1"), ("unknown", "1"), ("unknown", "1")]
        restarted.finish()
        assert not list(journals.glob("*/*"))
        shutil.copytree(copy, journals, dirs_exist_ok=True)  # As if the recovery was killed at its last step.

    record = restarted.records('"interrupted":true')[0]
    assert (record["name"], record["agent"], record["tenant"]) == ("gpt", "support", "3")
    assert (record["usage"]["output"], record["usage"]["estimated"]) == (1000, True)
    for reading in (["show", record["request_id"]], ["export", "--csv"], ["report"], ["verify"]):
        done = command("audit", *reading, cwd=tmp_path)
        assert done.returncode == 0, done.stderr


def test_a_neighbour_recovers_them_and_frees_their_reservations(start, upstream, config):
    killed, survivor, headers = start(config), start(config), user_of("3")
    kill_during(killed, upstream, headers, 2)
    eventually(lambda: spent_by(survivor, headers) == 2)
    assert [survivor.post(CHAT, CALL, headers).code for _ in range(2)] == [None, "BUDGET_EXHAUSTED"]
    assert endings(survivor, headers) == [("unknown", "1"), ("unknown", "1"), ("ok", "1")]


def test_calls_that_ended_just_before_are_neither_lost_nor_doubled(start, upstream, config):
    first, headers = start(config), user_of("1000")
    upstream.sends(response_body(0, 500))
    assert {first.post(CHAT, CALL, headers).status for _ in range(30)} == {200}
    first.process.kill()
    first.process.wait()
    second = start(config)
    assert (spent_by(second, headers), endings(second, headers)) == (15, [("ok", "0.5")] * 30)
    assert reported(second, headers, "calls") == [30]

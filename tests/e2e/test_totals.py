"""Running totals, as a product meets them."""

import json
import os
import re
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support import endpoints
from tests.support.bundles import bundle_of
from tests.support.endpoints import ENDPOINTS, at_once, decide, executions, in_background, pending, someone
from tests.support.model_responses import Reply, responses_body
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, prompt
from tests.support.ways import WAYS, attempt, endpoint_of, propose

MOUNT, API = ENDPOINTS["mount"], ENDPOINTS["tool API to HTTP"]
RULES = """package sidegate

deny contains {"code": "OVER_CAP"} if input.context.totals.refunded > 500

confirm if input.context.totals.credited > 500

deny contains {"code": "OVER_CAP"} if input.context.totals.credited > 1000

deny contains {"code": "OVER_CAP"} if input.context.totals.tipped > 0.3

deny contains {"code": "OVER_CAP"} if input.context.totals.asked > 2

deny contains {"code": "READ_TOO_MUCH"} if {
	input.action.name == "crm.mail"
	input.context.totals.looked > 1
}
"""


@pytest.fixture(scope="module", autouse=True)
def bundle(tmp_path_factory):
    """Compiles the rules once for all the sidecars of this module."""
    configuration.bundle = bundle_of(RULES, tmp_path_factory.mktemp("rules"))


def configuration(url, **sections):
    def summing(*tools):
        return {"only": {"tool": list(tools)}, "sum": "amount", "per": ["user"], "window": "24h"}

    config = endpoints.tools_configuration(
        url,
        {"refund": {}, "credit": {}, "tip": {}, "look": {"permission": "read_only"}, "mail": {}},
        policy={"bundle": configuration.bundle, "timeout": "20s"},
        idempotency={"duplicate_window": "0s"},
        models={
            "small-a": {"upstream": "openai", "fallback": ["small-b"]},
            "small-b": {"upstream": "openai"},
        },
        limits=[{"per": ["user"], "only": {"tenant": "limited"}, "requests": "1/day"}],
        totals={
            "refunded": summing("crm.refund", "files.refund", "stock", "crm.coded", "crm.settle"),
            "credited": summing("crm.credit", "files.credit", "clock"),
            "tipped": summing("crm.tip"),
            "asked": {"only": {"model": "small-b"}, "per": ["user"]},
            "looked": {"only": {"tool": "crm.look"}, "per": ["user"], "shown_to": {"tool": "crm.mail"}},
        },
        agents={
            "support": {"tools": ["crm.*", "files.*", "stock", "clock", "mcp__*"]},
            "watched": {"key": "sg-watched-key", "mode": "observe", "tools": ["crm.*"]},
        },
    )
    config["tools"] |= {
        "crm.coded": {"upstream": "crm", "request": "POST /coded", "answer": {"code": "errcode"}},
        "crm.settle": {"upstream": "crm", "request": "POST /settle", "idempotent": True},
    }
    return config | sections


@pytest.fixture
def user(upstream):
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    return {"X-Sidegate-User": someone()}


def refund(sidecar, user, amount, action="refund", **headers):
    """Returns the codes of the refusal, and the total that policy saw."""
    response = sidecar.post(f"/crm/{action}", {"amount": amount}, user | headers)
    (total,) = sidecar.record(response)["policy"]["input"]["context"]["totals"].values()
    return response.reasons if response.code == "DENIED" else [response.code] * bool(response.code), total


@pytest.mark.parametrize("has_session", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_cap_holds_in_every_way(sidecar, upstream, user, way, has_session):
    endpoints.serve(upstream, lambda _, respond: respond({}), as_events=endpoint_of(way).as_events)
    codes = [
        attempt(sidecar, upstream, way, "refund", {"amount": amount}, user | session)
        for number, amount in enumerate([499, 499, "1", 0.01])
        for session in [{"X-Sidegate-Session": f"s{number}"} if has_session else {}]
    ]
    assert codes == [[], ["OVER_CAP"], [], ["OVER_CAP"]]


def test_decimals_add_exactly(stored, user):
    assert [refund(stored, user, each, "tip") for each in (0.1, 0.2, 1e-9)] == [
        ([], 0.1),
        ([], 0.3),
        (["OVER_CAP"], 0.300000001),
    ]


@pytest.mark.parametrize(
    "arguments",
    [{"amount": each} for each in (-100, "-100", None, True, "一百", "1e2", {"n": 1}, [], 1e300)]
    + [{}, {"Amount": 400}, {"amount": 1, "AMOUNT": 400}],
    ids=str,
)
def test_an_amount_that_cannot_be_counted_is_refused(sidecar, upstream, user, arguments):
    for way in ("mount", "Chat"):
        (code,) = attempt(sidecar, upstream, way, "refund", arguments, user)
        assert code in ("INVALID_AMOUNT", "BAD_REQUEST", "INVALID_ARGUMENTS")
    assert refund(sidecar, user, 500) == ([], 500)


@pytest.mark.parametrize(
    ("behave", "is_kept"),
    [
        (lambda exchange, _: exchange.send(b"{}", 422), False),
        (lambda exchange, _: exchange.send(b"{}", 429), False),
        (lambda exchange, _: exchange.send(b"{}", 500), True),
        (lambda exchange, _: exchange.send(b"{}", 504), True),
        (lambda exchange, _: exchange.reset(), True),
    ],
)
@pytest.mark.parametrize("endpoint", [MOUNT, API])
def test_only_a_call_that_surely_did_nothing_gives_its_amount_back(
    stored, upstream, user, endpoint, behave, is_kept
):
    endpoints.serve(upstream, behave)
    stored.post(*endpoint.request("refund", {"amount": 400}, user))
    assert refund(stored, user, 0)[1] == 400 * is_kept


@pytest.mark.parametrize(
    ("result", "kept"), [({"errcode": 40001}, 0), ({"errcode": 0}, 400), ({"a": 1}, 400)]
)
@pytest.mark.parametrize("endpoint", [MOUNT, API])
def test_a_failing_code_inside_a_200_gives_the_amount_back(sidecar, upstream, user, endpoint, result, kept):
    endpoints.serve(upstream, lambda _, respond: respond(result))
    sidecar.post(*endpoint.request("coded", {"amount": 400}, user))
    assert refund(sidecar, user, 0)[1] == kept


def test_a_call_that_a_limit_refuses_gives_its_amount_back(stored, user):
    user["X-Sidegate-Tenant"] = "limited"
    assert [refund(stored, user, 100) for _ in range(3)] == [([], 100), *[(["RATE_LIMITED"], 200)] * 2]


def test_a_repeat_with_its_key_gets_the_stored_result_at_the_cap(stored, upstream, user):
    assert [refund(stored, user, 400, **{"Idempotency-Key": "k"}) for _ in range(3)] == [([], 400)] * 3
    assert refund(stored, user, 400, **{"Idempotency-Key": "another"}) == (["OVER_CAP"], 800)
    assert len(executions(upstream)) == 1


@pytest.mark.parametrize("action", ["refund", "credit"])
def test_requests_that_come_together_with_one_key_are_one_call(stored, upstream, user, action):
    barrier = threading.Barrier(6)

    def send():
        barrier.wait()
        return refund(stored, user, 400, action, **{"Idempotency-Key": "k"})

    assert (at_once(6, send), len(executions(upstream))) == ([([], 400)] * 6, 1)


@pytest.mark.parametrize(("statuses", "kept"), [((503, 429, 200), 400), ((429, 200), 400), ((429,), 0)])
def test_the_tries_of_a_keyed_call_to_an_idempotent_tool_count_once(stored, upstream, user, statuses, kept):
    for status in statuses:
        upstream.sends(status=status)
        assert refund(stored, user, 400, "settle", **{"Idempotency-Key": "k"})[1] == 400
    assert refund(stored, user, 0)[1] == kept
    assert refund(stored, user, 400, "settle", **{"Idempotency-Key": "another"})[1] == kept + 400


@pytest.mark.parametrize("name", ["crm_refund", "mcp__crm__crm_refund"])
def test_a_proposal_and_its_execution_count_once(stored, upstream, user, name):
    calls = [(name, {"amount": 200, "n": n}) for n in range(3)]
    assert propose(stored, upstream, calls, user)[1] == [[], [], ["OVER_CAP"]]
    assert [refund(stored, user, 200) for _ in range(3)] == [([], 400), ([], 400), (["OVER_CAP"], 600)]


def test_a_proposal_whose_execution_is_declined_gives_its_amount_back(stored, upstream, user):
    propose(stored, upstream, [("crm_refund", {"amount": 400})], user)
    upstream.sends(status=404)
    assert [refund(stored, user, each)[1] for each in (400, 0)] == [400, 0]


def test_a_tool_that_the_product_runs_counts_each_time(stored, upstream, user):
    codes = [propose(stored, upstream, [("stock", {"amount": 250})], user)[1] for _ in range(3)]
    assert codes == [[[]], [[]], [["OVER_CAP"]]]


def test_a_stored_response_counts_once_however_often_it_is_read(stored, upstream, user):
    upstream.id_suffix, calls = lambda: user["X-Sidegate-User"], [("stock", {"amount": 400})]
    response_id = propose(stored, upstream, calls, user, "Responses")[0].json["id"]
    body = responses_body(Reply([], calls))
    upstream.responds(lambda each: each.send(each._with_own_ids(body)))
    for _ in range(2):
        (item,) = stored.get(f"/openai/responses/{response_id}", user).json["output"]
        assert item["type"] == "function_call"
    assert refund(stored, user, 0)[1] == 400


def test_a_response_that_fails_gives_back_the_calls_in_it(sidecar, upstream, user):
    body = json.loads(responses_body(Reply([], [("stock", {"amount": 400})])))
    body["output"].append({"type": "message", "content": 7})
    upstream.sends(json.dumps(body).encode())
    assert sidecar.post("/openai/responses", {"model": "small", "input": "Hi"}, user).status == 502
    assert refund(sidecar, user, 0)[1] == 0


def credit(sidecar, user, amount, endpoint=API):
    return endpoint.call(sidecar, "credit", {"amount": amount}, user)


@pytest.mark.parametrize("tenant", [{}, {"X-Sidegate-Tenant": "acme"}], ids=["no tenant", "tenant"])
def test_a_held_call_takes_no_room_and_is_checked_again_when_it_is_sent(stored, upstream, user, tenant):
    user |= tenant
    assert credit(stored, user, 400).code is None
    first, second = (
        credit(stored, user, each).response.headers["X-Sidegate-Approval-Id"] for each in (500, 501)
    )
    assert credit(stored, user, 100).code is None

    def result_of(approval):
        decide(stored, approval)
        return eventually(
            lambda: (got := stored.get(f"/approvals/{approval}", user)).code != "APPROVAL_PENDING" and got
        )

    assert result_of(first).status == 200
    assert result_of(second).reasons == ["OVER_CAP"]
    assert [each["amount"] for each in executions(upstream)] == [400, 100, 500]
    # The total is past the rule's bound now, which must not touch the calls that it does not count.
    assert API.call(stored, "look", {}, user).code is None
    upstream.replies("Hello")
    assert stored.post(CHAT, prompt(), user).status == 200


def test_a_held_call_is_sent_once_although_room_is_made_while_it_waits(stored, upstream, user):
    release = threading.Event()
    endpoints.serve(upstream, lambda exchange, _: release.wait(30) and exchange.send(b"{}", 422))
    declined = in_background(lambda: credit(stored, user, 400))
    eventually(lambda: upstream.received)
    approval = credit(stored, user, 300).response.headers["X-Sidegate-Approval-Id"]
    release.set()
    declined.result()
    endpoints.serve(upstream, lambda _, respond: respond({}))
    assert credit(stored, user, 300).response.headers["X-Sidegate-Approval-Id"] == approval
    decide(stored, approval)
    eventually(lambda: stored.get(f"/approvals/{approval}", user).status == 200)
    assert [each["amount"] for each in executions(upstream)] == [400, 300]


def test_an_approved_proposal_is_counted(sidecar, upstream, user):
    calls = [("clock", {"amount": 600})]
    assert propose(sidecar, upstream, calls, user)[1] == [["APPROVAL_PENDING"]]
    decide(sidecar, pending(sidecar, user["X-Sidegate-User"])["id"])
    assert propose(sidecar, upstream, calls, user)[1] == [[]]
    assert propose(sidecar, upstream, calls, user)[1] == [["OVER_CAP"]]


def test_calls_to_a_model_are_counted_also_when_it_is_a_fallback(stored, upstream, user):
    upstream.responds(
        lambda each: each.send(b"{}", 500) if each.json["model"] == "small-a" else each.reply(Reply(["Hi"]))
    )
    statuses = [
        stored.post(CHAT, prompt(model=each), user).status
        for each in ("small-b", "small-a", "small-b", "small-a")
    ]
    assert statuses == [200, 200, 403, 500]


def test_a_total_is_shown_to_another_tool(sidecar, upstream, user):
    codes = [
        attempt(sidecar, upstream, "mount", each, {}, user)
        for each in ("look", "mail", "mail", "look", "mail")
    ]
    assert codes == [[], [], [], [], ["READ_TOO_MUCH"]]


def test_an_observed_agent_is_counted_and_not_refused(sidecar, upstream, user):
    user["X-Sidegate-Key"] = "sg-watched-key"
    assert [refund(sidecar, user, 400) for _ in range(2)] == [([], 400), ([], 800)]
    record = sidecar.record(sidecar.post("/crm/refund", {"amount": -1}, user))
    assert (record["status"], record["observed"][0]["reasons"][0]["code"]) == (200, "INVALID_AMOUNT")


def forty_refunds(sidecars, user):
    barrier = threading.Barrier(40)

    def send(number):
        barrier.wait()
        return sidecars[number % len(sidecars)].post("/crm/refund", {"amount": 100, "n": number}, user).status

    with ThreadPoolExecutor(40) as pool:
        return Counter(pool.map(send, range(40)))


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_two_sidecars_send_five_of_forty_refunds_and_a_crash_makes_no_room(tmp_path, upstream, user, store):
    with ExitStack() as stack:
        redis = stack.enter_context(Redis()) if store == "redis" else None
        state = {"redis": redis.url, "timeout": "20s"} if redis else {"dir": str(tmp_path / "state")}

        def started(name):
            (tmp_path / name).mkdir(exist_ok=True)
            config = configuration(upstream.url, state=state, audit={"dir": ".sidegate/audit"})
            running = Sidecar(tmp_path / name, config)
            stack.callback(running.process.kill)
            return running

        first, second = started("a"), started("b")
        assert forty_refunds([first, second], user) == {200: 5, 403: 35}
        assert len(executions(upstream)) == 5

        # Three refunds are in flight when their sidecar is killed.
        other = {"X-Sidegate-User": someone()}
        endpoints.serve(upstream, lambda exchange, _: exchange.hang())
        for _ in range(3):
            stack.callback(first.open("POST", "/crm/refund", {"amount": 100}, other).close)
        eventually(lambda: len(executions(upstream)) == 8)
        first.process.kill()
        first.process.wait()
        endpoints.serve(upstream, lambda _, respond: respond({}))
        both = [started("a"), second]
        assert forty_refunds(both, user) == {403: 40}
        assert forty_refunds(both, other) == {200: 2, 403: 38}


def test_workers_on_the_embedded_store_send_five_of_forty_refunds(tmp_path, upstream, user):
    config = configuration(upstream.url, limits=[])
    workers = Sidecar(tmp_path, config, flags=(*FREE_PORTS, "--workers", "2"))
    try:
        assert forty_refunds([workers], user) == {200: 5, 403: 35}
        for pid in re.findall(r"Worker \d is process (\d+)", workers.log):
            started = workers.log.count(" is process ")
            os.kill(int(pid), signal.SIGKILL)
            eventually(lambda started=started: workers.log.count(" is process ") > started)
            eventually(lambda: workers.metric("sidegate_worker_up") == 2)
        assert (forty_refunds([workers], user), len(executions(upstream))) == ({403: 40}, 5)
    finally:
        workers.process.terminate()
        workers.process.wait()


def test_totals_fail_closed_in_an_outage_and_come_back_after_a_loss(start, upstream, user):
    with Redis() as redis:
        running = start(configuration(upstream.url, state={"redis": redis.url, "outage": {"taint": "allow"}}))
        assert refund(running, user, 400) == ([], 400)
        redis.kill()
        assert running.post("/crm/refund", {"amount": 1}, user).code == "STATE_UNAVAILABLE"
        upstream.replies("Hello")
        assert running.post(CHAT, prompt(), user).status == 200
        redis.start()
        redis.client.flushall()
        eventually(lambda: running.post("/crm/refund", {"amount": 0}, user).status == 200)
        assert refund(running, user, 101) == (["OVER_CAP"], 501)
        running.finish()

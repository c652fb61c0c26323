"""Three sidecars, each with a folder of its own, on one real Redis."""

import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import pytest

from tests.e2e.test_budgets import ZONE
from tests.support import endpoints
from tests.support.endpoints import (
    ENDPOINTS,
    admin,
    at_once,
    decide,
    executions,
    in_background,
    pending,
    someone,
)
from tests.support.programs import eventually, free_port
from tests.support.redis_servers import PASSWORD, Redis
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, command, merged, prompt
from tests.support.upstream import Exchange

API, MOUNT = ENDPOINTS["tool API to HTTP"], ENDPOINTS["mount"]
TOOLS = {
    "write": {},
    "spare": {"idempotent": True},
    "read": {"permission": "read_only", "page_size": 1},
    "risky": {"requires_confirmation": True},
}
PRICE = {"input": 1000, "output": 3000}


def configuration(url, redis_url, **sections):
    def for_tenant(tenant, **rest):
        return {"per": ["user"], "only": {"tenant": tenant}, **rest}

    config = endpoints.tools_configuration(
        url,
        TOOLS,
        # A busy machine must not look like an outage.
        state={"redis": redis_url, "timeout": "20s"},
        spend={"time_zone": ZONE},
        models={"small": {"upstream": "openai", "price": PRICE}},
        limits=[for_tenant("counted", requests="50/30d"), for_tenant("slots", concurrent=1)],
        budgets=[for_tenant("paying", daily=10), for_tenant("rich", daily=10**9)],
    )
    return merged(config, sections)


def user_of(tenant=""):
    return {"X-Sidegate-User": someone(), "X-Sidegate-Tenant": tenant}


@pytest.fixture(scope="module")
def shared_redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(shared_redis, shared_upstream, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("sidecar") for _ in range(3)]
    config = configuration(shared_upstream.url, shared_redis.url)
    with ExitStack() as stack:
        sidecars = []
        for folder in folders:
            sidecars.append(Sidecar(folder, config))
            stack.callback(sidecars[-1].finish)
        yield sidecars


def from_200_callers(fleet, work):
    with ThreadPoolExecutor(200) as pool:
        return list(pool.map(work, itertools.islice(itertools.cycle(fleet), 200)))


def test_200_callers_get_exactly_the_bucket(fleet, upstream):
    headers = user_of("counted")
    statuses = from_200_callers(fleet, lambda sidecar: sidecar.post(CHAT, prompt(), headers).status)
    assert (Counter(statuses), len(upstream.received)) == ({200: 50, 429: 150}, 50)


def test_200_callers_never_spend_more_than_the_budget(fleet, upstream):
    headers, billed = user_of("paying"), []

    @upstream.responds
    def dearly(exchange):
        """Responds with the dearest usage: a token for each byte of text, and all the allowed output."""
        usage = {
            "prompt_tokens": len(exchange.json["messages"][0]["content"].encode()),
            "completion_tokens": 20,
        }
        billed.append(Decimal(usage["prompt_tokens"] * 1000 + 20 * 3000).scaleb(-6))
        exchange.send(json.dumps({"choices": [], "usage": usage}).encode())

    body = json.dumps(
        prompt(max_tokens=20, messages=[{"role": "user", "content": "龘" * 100}]), ensure_ascii=False
    )

    def spend(sidecar):
        return sidecar.post(CHAT, body.encode(), headers).code

    assert set(from_200_callers(fleet, spend)) <= {None, "RATE_LIMITED", "BUDGET_EXHAUSTED"}
    eventually(lambda: spend(fleet[0]) == "BUDGET_EXHAUSTED")
    assert Decimal("9.5") < sum(billed) <= 10
    report = json.loads(command("usage", "--by", "user", "--json", cwd=fleet[2].folder).stdout)
    costs = {row["user"]: Decimal(row["cost"]) for row in report["rows"]}
    assert costs[headers["X-Sidegate-User"]] == sum(billed)


def test_a_slot_is_free_on_every_sidecar_once_its_caller_has_the_response(fleet, upstream):
    headers = user_of("slots")
    assert [each.post(CHAT, prompt(), headers).status for each in fleet * 5] == [200] * 15


@pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_a_call_held_on_one_is_approved_on_another_and_runs_once(fleet, upstream, endpoint):
    headers = user_of()
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}), as_events=endpoint.as_events)
    assert endpoint.call(fleet[0], "risky", {"n": 1}, headers).code == "APPROVAL_PENDING"
    approval = pending(fleet[1], headers["X-Sidegate-User"])["id"]
    deciders = itertools.cycle(fleet[1:])
    assert sorted(at_once(6, lambda: decide(next(deciders), approval).status)) == [200] + [409] * 5
    if endpoint.is_own:  # Nobody waits for it, and all three clerks see it.
        eventually(lambda: executions(upstream))
    endings = [
        in_background(lambda each=each: endpoint.call(each, "risky", {"n": 1}, headers)) for each in fleet * 3
    ]
    assert ([each.result().data for each in endings], executions(upstream)) == (
        [{"done": True}] * 9,
        [{"n": 1}],
    )


def test_keys_and_duplicates_are_known_to_all(fleet, upstream):
    headers, sidecars = user_of(), itertools.cycle(fleet)
    keyed = at_once(
        30, lambda: API.call(next(sidecars), "write", {"n": 1}, headers | {"Idempotency-Key": "k"}).code
    )
    unkeyed = at_once(30, lambda: MOUNT.call(next(sidecars), "write", {"n": 2}, headers).code)
    assert (keyed, Counter(unkeyed)) == ([None] * 30, {None: 1, "APPROVAL_PENDING": 29})
    assert executions(upstream) == [{"n": 1}, {"n": 2}]


def test_what_one_stored_another_goes_on_with(fleet, upstream):
    headers = user_of()
    upstream.sends(b'{"id": "resp_fleet", "output": []}')
    fleet[0].post("/openai/responses", {"model": "small", "input": "Hi"}, headers)
    assert [fleet[1].get("/openai/responses/resp_fleet", each).status for each in (headers, user_of())] == [
        200,
        403,
    ]
    upstream.sends(status=500)
    resume = API.call(fleet[0], "read", {}, headers).error["resume_id"]
    upstream.sends(b"[1, 2]")
    page = fleet[1].post(f"/resume/{resume}", {}, headers).json["page"]["next"]
    assert API.call(fleet[2], "read", {"_page": page}, headers).data == [2]


def test_a_sessions_failures_add_up_across_sidecars(fleet, upstream):
    headers = user_of() | {"X-Sidegate-Session": "s"}
    upstream.sends(status=404)
    assert [API.call(each, "read", {}, headers).code for each in fleet * 3] == ["TOOL_FAILED"] * 8 + [
        "APPROVAL_PENDING"
    ]
    decide(fleet[0], pending(fleet[0], headers["X-Sidegate-User"])["id"])
    assert API.call(fleet[1], "read", {}, headers).code == "TOOL_FAILED"


def test_a_tool_retired_on_one_is_retired_on_all(fleet, upstream):
    assert [each.post("/crm/spare", {}).status for each in fleet] == [200] * 3
    assert admin(fleet[0], "DELETE", "/api/tools/crm.spare").status == 200
    for sidecar in fleet:
        eventually(lambda sidecar=sidecar: sidecar.post("/crm/spare", {}).status == 403)


def test_what_a_killed_sidecar_held_comes_free(fleet, start, shared_redis, upstream):
    doomed, headers = (
        start(configuration(upstream.url, shared_redis.url, state={"lease": "2s"})),
        user_of("slots"),
    )
    upstream.responds(Exchange.hang)
    connection = doomed.open("POST", CHAT, prompt(), headers)
    eventually(lambda: upstream.received)
    upstream.reset()
    assert fleet[0].post(CHAT, prompt(), headers).reasons == ["CONCURRENCY_USED_UP"]
    doomed.process.kill()
    eventually(lambda: fleet[0].post(CHAT, prompt(), headers).status == 200)
    connection.close()


@contextmanager
def under_load(sidecar):
    """Counts how each kind of call ends. One that hangs fails the test when its socket times out."""
    seen, stop, numbers = Counter(), threading.Event(), itertools.count()
    kinds = {
        "limited": lambda: sidecar.post(CHAT, prompt(), user_of("counted")),
        "budgeted": lambda: sidecar.post(CHAT, prompt(), user_of("rich")),
        "keyed": lambda: sidecar.post("/crm/write", {"n": next(numbers)}, {"Idempotency-Key": someone()}),
        "held": lambda: sidecar.post("/crm/risky", {}, {"X-Sidegate-User": "ann"}),
    }

    def load(kind):
        while not stop.is_set():
            response = kinds[kind]()
            seen[kind, response.code] += 1

    callers = [in_background(lambda kind=kind: load(kind)) for kind in [*kinds] * 2]
    try:
        yield seen
    finally:
        stop.set()
        for each in callers:
            each.result()


def test_a_redis_that_freezes_dies_and_returns_under_load_hangs_no_call(start, upstream):
    usual = {("limited", None), ("budgeted", None), ("keyed", None), ("held", "APPROVAL_PENDING")}
    in_outage = {("limited", None), *((kind, "STATE_UNAVAILABLE") for kind in ("budgeted", "keyed", "held"))}

    def goes_on_as(endings, is_available):
        eventually(lambda: sidecar.metric("sidegate_state_available") == is_available)
        before = seen.copy()
        eventually(lambda: all(seen[each] > before[each] + 5 for each in endings))

    with Redis("appendonly yes") as server:
        sidecar = start(configuration(upstream.url, server.url, state={"timeout": "1s"}))
        with under_load(sidecar) as seen:
            goes_on_as(usual, True)
            for fail, recover in ((server.freeze, server.thaw), (server.kill, server.start)):
                fail()
                goes_on_as(in_outage, False)
                headers = user_of("counted")
                assert Counter(sidecar.post(CHAT, prompt(), headers).status for _ in range(52)) == {
                    200: 50,
                    429: 2,
                }
                assert MOUNT.call(sidecar, "write", {}, user_of()).code == "STATE_UNAVAILABLE"
                assert sidecar.admin("/readyz").status == 503
                recover()
                goes_on_as(usual, True)
                assert sidecar.admin("/readyz").status == 200
        assert sidecar.metric("sidegate_state_losses_total") == 0
        assert set(seen) == usual | in_outage
        writes = [each.json["n"] for each in upstream.received if each.target == "/api/write"]
        assert len(writes) == len(set(writes)) == seen["keyed", None]
        calls = sum(each.format == "chat" for each in upstream.received)
        eventually(
            lambda: (
                json.loads(command("usage", "--json", cwd=sidecar.folder).stdout)["total"]["calls"] == calls
            )
        )
        assert (sidecar.metric("sidegate_reservations"), server.client.keys("*leases*")) == (0, [])
    assert PASSWORD not in sidecar.everything_written()


def test_a_sidecar_starts_without_its_redis_and_knows_no_tool_until_it_responds(start, upstream):
    with Redis() as server:
        server.kill()
        sidecar = start(config := configuration(upstream.url, server.url))
        assert [sidecar.post(CHAT, prompt()).status, sidecar.post("/crm/read", {}).code] == [
            200,
            "STATE_UNAVAILABLE",
        ]
        assert "cannot be used" in command("usage", cwd=sidecar.folder).stderr
        server.start()
        eventually(lambda: sidecar.post("/crm/read", {}).status == 200)
        sidecar.reload(merged(config, {"state": {"redis": f"redis://127.0.0.1:{free_port()}"}}), "failed")
        assert sidecar.post(CHAT, prompt(), user_of("rich")).status == 200
        sidecar.finish()


def test_a_tool_on_a_pods_loopback_is_left_to_that_products_sidecar(start, shared_redis, upstream):
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    config = configuration(upstream.url, shared_redis.url, approvals={"loopback": "own_agent"})
    config = merged(config, {"default_agent": None, "state": {"namespace": "pods"}})
    in_its_pod = [*FREE_PORTS, "--agent", "support"]
    holder, headers = start(config, flags=in_its_pod), user_of()
    assert API.call(holder, "risky", {"n": 1}, headers).code == "APPROVAL_PENDING"
    holder.finish()
    console = start(config)
    decide(console, pending(console, headers["X-Sidegate-User"])["id"])
    own = start(config, flags=in_its_pod)
    eventually(lambda: own.metric("sidegate_requests_total", outcome="ok"))
    assert (executions(upstream), console.metric("sidegate_requests_total")) == ([{"n": 1}], 0)

"""Limits, paces, bulkheads and breakers, through a running sidecar."""

import http.client
import threading
import time
from contextlib import ExitStack

import pytest

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS, admin, at_once, in_background, someone
from tests.support.model_responses import Reply, chat_chunk
from tests.support.programs import eventually
from tests.support.sdks import EVERY_API
from tests.support.sidecar import CHAT, merged, prompt, read_until
from tests.support.upstream import TIMEOUT, Exchange

HUGE = "1000000/s"
OTHER = {"X-Sidegate-Key": "sg-other-key"}
NARROW = {"X-Sidegate-Key": "sg-narrow-key"}


def configuration(url, **sections):
    def for_tenant(tenant, **limit):
        return {"per": ["user"], **limit, "only": {"tenant": tenant} | limit.get("only", {})}

    tools = {
        "write": {},
        "read": {"permission": "read_only"},
        "flaky": {"breaker": {"failures": 2, "cooldown": "1h"}},
    }
    grants = {"models": ["small*"], "tools": ["*"]}
    config = endpoints.tools_configuration(
        url,
        tools | {"slow": {"upstream": "fragile"}},
        upstreams={
            "gemini": {"kind": "gemini", "url": url},
            "fragile": {"kind": "http", "url": url, "pace": {"requests": "20/s", "wait": "10s"}},
            "brittle": {"kind": "http", "url": url, "pace": {"requests": "1/hour"}, "passthrough": ["/*"]},
        },
        models={"small-first": {"upstream": "openai", "fallback": ["small"]}},
        agents={
            "support": grants,
            "other": grants | {"key": "sg-other-key"},
            "narrow": grants
            | {"key": "sg-narrow-key", "bulkhead": {"concurrent": 2, "queue": 1, "wait": "25s"}},
        },
        idempotency={"duplicate_window": "0s"},
        limits=[
            {"per": ["user", "model"], "requests": HUGE, "tokens": HUGE, "concurrent": 1000},
            for_tenant("tokens", tokens="1000/30d"),
            for_tenant("slots", concurrent=2),
            for_tenant("writers", requests="1/day", only={"access": "write"}),
            for_tenant("picky", requests="1/day", only={"model": "small-first"}),
        ],
    )
    del config["tools"]["files.slow"]
    return merged(config, sections)


def user_of(tenant):
    return {"X-Sidegate-User": someone(), "X-Sidegate-Tenant": tenant}


def test_twenty_calls_at_once_cannot_all_pass_one_check(sidecar, upstream):
    headers, may_respond, refused = user_of("tokens"), threading.Event(), []
    upstream.responds(lambda each: may_respond.wait(TIMEOUT) and each.reply(Reply(["Hi"])))

    def call():
        response = sidecar.post(CHAT, prompt(max_tokens=270), headers)
        refused.extend([response] * (response.status != 200))

    callers = in_background(lambda: at_once(20, call))
    eventually(lambda: len(refused) + len(upstream.received) == 20)
    may_respond.set()
    callers.result()
    assert len(upstream.received) == 3
    assert {(each.status, each.code, *each.reasons) for each in refused} == {
        (429, "RATE_LIMITED", "TOKENS_RESERVED")
    }
    late = sidecar.post(CHAT, prompt(max_tokens=990), headers)
    assert (late.reasons, "45 are spent, 0 are reserved" in late.error["message"]) == (
        ["TOKENS_USED_UP"],
        True,
    )
    assert sidecar.post(CHAT, prompt(max_tokens=900), headers).status == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_every_api_is_settled_to_what_it_reports(sidecar, upstream, api, stream):
    user = someone()
    headers = {"X-Sidegate-User": user, "X-Sidegate-Tenant": "tokens"}
    api.ask(api.client(sidecar.url, default_headers=headers), stream=stream)
    (record,) = eventually(lambda: sidecar.records(user))
    spent = record["usage"]["input"] + record["usage"]["output"]
    assert (
        f" {spent} are spent, 0 are" in sidecar.post(CHAT, prompt(max_tokens=5000), headers).error["message"]
    )


def test_a_stream_that_is_abandoned_frees_its_slot_and_pays_for_what_it_began(sidecar, upstream):
    @upstream.responds
    def endless(exchange):
        exchange.begin_stream()
        exchange.write(chat_chunk({"content": "plum " * 70}))
        exchange.hang()

    slots, tokens = user_of("slots"), user_of("tokens")
    for headers in [slots] * 5 + [tokens]:
        connection = sidecar.open("POST", CHAT, prompt(stream=True), headers)
        read_until(response := connection.getresponse(), b"plum")
        response.close()
        connection.close()
        assert upstream.received[-1].closed_by_sidecar.wait(TIMEOUT)
    upstream.reset()
    assert sidecar.post(CHAT, prompt(), slots).status == 200
    assert " 67 are spent" in sidecar.post(CHAT, prompt(max_tokens=5000), tokens).error["message"]


def test_concurrent_calls_are_counted_across_endpoints(sidecar, upstream):
    headers = user_of("slots")
    upstream.responds(Exchange.hang)
    with ExitStack() as open_calls:
        for path, body in ((CHAT, prompt()), ("/tools/crm.read", {})):
            open_calls.callback(sidecar.open("POST", path, body, headers).close)
        eventually(lambda: len(upstream.received) == 2)
        endings = [endpoint.call(sidecar, "read", {}, headers) for endpoint in ENDPOINTS.values()]
    assert {(each.code, *each.reasons) for each in endings} == {("RATE_LIMITED", "CONCURRENCY_USED_UP")}


def test_a_read_whose_caller_left_is_not_recorded_as_one_that_may_have_run(sidecar, upstream):
    user = endpoints.someone()
    upstream.responds(Exchange.hang)
    connection = sidecar.open("POST", "/tools/crm.read", {}, {"X-Sidegate-User": user})
    eventually(lambda: upstream.received)
    connection.close()
    (ending,) = eventually(lambda: [each for each in sidecar.records(user) if each["event"] == "call"])
    assert (ending["outcome"], ending.get("may_have_run")) == ("unknown", None)


@pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_writes_can_be_limited_more_strictly_than_reads(sidecar, upstream, endpoint):
    endpoints.serve(upstream, lambda _, respond: respond({}), as_events=endpoint.as_events)
    headers = user_of("writers")
    codes = [
        endpoint.call(sidecar, action, {}, headers).code for action in ("write", "read", "read", "write")
    ]
    assert codes == [None, None, None, "RATE_LIMITED"]


def test_a_model_whose_own_limit_is_used_up_gives_way_to_its_fallback(sidecar, upstream):
    headers = user_of("picky")
    served = [
        sidecar.post(CHAT, prompt(model="small-first"), headers).headers["X-Sidegate-Model"] for _ in range(2)
    ]
    assert served == ["small-first", "small"]


def test_a_fallback_counts_at_its_own_limit_though_the_first_model_has_none(start, upstream):
    limits = [{"requests": "1/day", "only": {"model": "small"}}]
    sidecar = start(configuration(upstream.url, limits=limits))
    upstream.responds(lambda each: each.send(status=500 if b"small-first" in each.body else 200))
    assert [sidecar.post(CHAT, prompt(model="small-first")).status for _ in range(2)] == [200, 500]


def test_waiting_for_a_turn_is_not_the_models_time_and_ends_at_an_open_breaker(start, upstream):
    paced = {"pace": {"requests": "1/2s", "wait": "20s"}, "breaker": {"failures": 1}}
    models = {"small": {"upstream": "anthropic"}}
    sidecar = start(
        configuration(
            upstream.url, upstreams={"openai": paced}, models=models, failover={"whole_answer": "1s"}
        )
    )
    upstream.responds(
        lambda each: each.send(status=500) if each.format == "chat" else each.reply(Reply(["Hi"]))
    )
    responses = at_once(2, lambda: sidecar.post(CHAT, prompt(model="small-first")))
    firsts = [sidecar.record(each)["route"]["attempts"][0] for each in responses]
    assert ([each.status for each in responses], sorted(each["outcome"] for each in firsts)) == (
        [200, 200],
        ["failed", "skipped"],
    )


def test_a_burst_reaches_a_paced_upstream_one_by_one_or_is_refused(sidecar, upstream):
    arrivals, began = [], time.monotonic()
    upstream.responds(lambda each: (arrivals.append(time.monotonic() - began), each.send()))
    assert at_once(10, lambda: sidecar.post("/tools/crm.slow", {}).status) == [200] * 10
    assert all(arrival > number * 0.05 - 0.01 for number, arrival in enumerate(sorted(arrivals)))
    responses = [sidecar.get("/brittle/x") for _ in range(2)]
    assert (responses[0].status, responses[1].reasons) == (200, ["PACE_EXCEEDED"])
    assert 3500 < int(responses[1].headers["Retry-After"]) <= 3598


def test_an_agent_whose_calls_hang_fills_only_its_own_bulkhead(sidecar, upstream):
    upstream.responds(Exchange.hang)
    hanging = [sidecar.open("POST", CHAT, prompt(), NARROW) for _ in range(2)]
    eventually(lambda: len(upstream.received) == 2)
    upstream.replies("Hi")
    queued = in_background(lambda: sidecar.post(CHAT, prompt(), NARROW))
    eventually(lambda: sidecar.metric("sidegate_queue_depth", agent="narrow"))
    full = sidecar.post("/tools/crm.read", {}, NARROW)
    assert (full.status, full.code, full.reasons) == (503, "BUSY", ["BULKHEAD_FULL"])
    assert (sidecar.post(CHAT, prompt(), OTHER).status, queued.done()) == (200, False)
    hanging[0].close()
    assert queued.result().status == 200
    hanging[1].close()


def test_a_failing_tool_is_paused_alone_and_can_be_reset(sidecar, upstream):
    def states():
        listed = admin(sidecar, "GET", "/api/breakers").json["breakers"]
        return {each["id"]: each["state"] for each in listed if each["state"] != "closed"}

    for status in (400, 429, 500, 404, 502):
        upstream.sends(status=status)
        assert sidecar.post("/crm/flaky", {}).status == status
    upstream.reset()
    assert [sidecar.post(f"/tools/crm.{name}", {}).code for name in ("flaky", "read")] == [
        "CIRCUIT_OPEN",
        None,
    ]
    assert states() == {"crm/crm.flaky": "open"}
    assert sidecar.metric("sidegate_tool_breaker_state", upstream="crm", tool="crm.flaky") == 2
    reset = "/api/breakers/crm/crm.flaky/reset"
    assert admin(sidecar, "POST", reset, headers=endpoints.bearer("ann")).status == 403
    assert [admin(sidecar, "POST", each).status for each in ("/api/breakers/none/reset", reset)] == [404, 200]
    assert (states(), sidecar.post("/crm/flaky", {}).status) == ({}, 200)
    assert [(each["name"], each["by"]) for each in sidecar.records('"breaker"')] == [
        ("crm/crm.flaky", "admin.token")
    ]


def gauges(sidecar):
    names = ("sidegate_reservations", "sidegate_bulkhead_active", "sidegate_tasks", "process_open_fds")
    samples = sidecar.samples()
    return {name: sum(each.value for each in samples if each.name == name) for name in names}


def test_aborted_and_made_up_calls_leave_no_socket_task_slot_or_label_behind(start, upstream):
    sidecar, peers = start(configuration(upstream.url)), set()
    sidecar.post(CHAT, prompt(), {"Connection": "close"})
    eventually(lambda: (sidecar.folder / ".sidegate/spend.db").exists())
    before = gauges(sidecar)

    caller = http.client.HTTPConnection(sidecar.address)
    for number in range(200):
        caller.request("POST", CHAT, b'{"model": "small-junk-%d", "messages": []}' % number)
        assert caller.getresponse().read()
        peers.add(upstream.received[-1].peer)
    caller.close()
    assert len(peers) <= 2
    assert b"junk" not in sidecar.admin("/metrics").body

    @upstream.responds
    def half_begin(exchange):
        if exchange.json["stream"]:
            exchange.begin_stream()
            exchange.write(chat_chunk({"content": "plum"}))
        exchange.hang()

    upstream.received.clear()
    connections = [sidecar.open("POST", CHAT, prompt(stream=number % 2 == 0)) for number in range(200)]
    eventually(lambda: len(upstream.received) == 200)
    assert gauges(sidecar)["sidegate_reservations"] == 200
    for connection in connections:
        connection.close()
    assert all(each.closed_by_sidecar.wait(TIMEOUT) for each in upstream.received)
    eventually(lambda: all(value <= before[name] for name, value in gauges(sidecar).items()))


def test_we_let_go_of_an_idle_upstream_before_it_does_and_keep_an_idle_caller(sidecar, upstream):
    caller = http.client.HTTPConnection(sidecar.address)

    @upstream.responds
    def then_listens(exchange):
        exchange.send()
        exchange.hang()

    for wait in (4.5, 0):  # vLLM lets go at five seconds.
        caller.request("POST", "/crm/read", b"{}")
        assert caller.getresponse().read() == b"{}"
        upstream.sends()
        time.sleep(wait)
    assert upstream.received[0].closed_by_sidecar.wait(TIMEOUT)
    assert upstream.received[0].peer != upstream.received[1].peer

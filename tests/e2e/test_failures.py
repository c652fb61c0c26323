"""Upstreams and policy servers that are slow, broken or gone."""

import itertools
import socket
import threading
import time
from contextlib import ExitStack

import pytest

from tests.support.model_responses import Reply
from tests.support.opa import opa_server
from tests.support.programs import eventually, free_port
from tests.support.sdks import APIS
from tests.support.sidecar import CHAT, base_configuration, prompt
from tests.support.upstream import TIMEOUT, Exchange, Upstream

ALLOWED = b'{"result": {"allow": true, "redact": {"fields": []}}}'
each_api = pytest.mark.parametrize("api", APIS, ids=repr)
ORDER, REFUND = "/crm/orders/7", "/crm/orders/7/refund"


def configuration(url):
    """Returns a configuration in which only the timeout that a test waits for is short."""
    return base_configuration(
        url,
        upstreams={
            "openai": {"timeouts": {"first_byte": "300ms"}},
            "anthropic": {"timeouts": {"idle": "300ms"}},
            "gone": {"kind": "http", "url": f"http://127.0.0.1:{free_port()}", "passthrough": ["/*"]},
        },
        agents={"support": {"tools": ["*"]}},
        tools={
            "crm.slow": {"upstream": "crm", "request": "POST /slow", "timeout": "300ms"},
            "crm.set": {"upstream": "crm", "request": "PUT /flag", "idempotent": True},
        },
    )


def test_the_first_byte_timeout_is_not_met_by_comments(sidecar, upstream):
    upstream.responds(Exchange.hang)
    response = sidecar.post(CHAT, prompt())
    assert (response.status, response.code) == (504, "UPSTREAM_TIMEOUT")
    assert eventually(lambda: upstream.received)[0].closed_by_sidecar.wait(TIMEOUT)

    upstream.streams(time.sleep(0.02) or b": warming up\n\n" for _ in itertools.count())
    assert b"timeouts.first_byte" in sidecar.post(CHAT, prompt(stream=True)).body


def test_a_stream_that_falls_silent_ends_at_the_idle_timeout(sidecar, upstream):
    api = APIS[1]

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(next(api.events(Reply())))
        exchange.hang()

    with pytest.raises(api.sdk.APIError, match=r"timeouts\.idle"):
        api.ask(api.client(sidecar.url), stream=True)
    assert upstream.only.closed_by_sidecar.wait(TIMEOUT)


def test_a_flowing_stream_outlives_every_timeout(start, upstream):
    api, timeouts = APIS[0], dict.fromkeys(("connect", "first_byte", "idle"), "2s")
    sidecar = start(base_configuration(upstream.url, each_upstream={"timeouts": timeouts}))
    upstream.streams(time.sleep(0.05) or event for event in api.events(Reply(["a"] * 90)))
    assert api.ask(api.client(sidecar.url), stream=True).text == "a" * 90


def test_a_server_that_accepts_no_connection_meets_the_connect_timeout(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never completes the TLS handshake.
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        sidecar = start(base_configuration(url, each_upstream={"timeouts": {"connect": "200ms"}}))
        response = sidecar.post(REFUND)
    assert (response.status, response.code) == (504, "UPSTREAM_TIMEOUT")
    assert "timeouts.connect" in response.error["message"]


def test_a_write_that_was_never_sent_may_be_retried(sidecar):
    response = sidecar.post("/gone/pay")
    assert (response.status, response.code, response.error["retryable"]) == (502, "UPSTREAM_FAILED", True)


@pytest.mark.parametrize(
    ("method", "target", "script", "status", "code"),
    [
        ("POST", REFUND, Exchange.reset, 502, "OUTCOME_UNKNOWN"),
        ("POST", "/crm/slow", Exchange.hang, 504, "OUTCOME_UNKNOWN"),
        ("PUT", "/crm/flag", Exchange.reset, 502, "UPSTREAM_FAILED"),
        ("GET", ORDER, Exchange.reset, 502, "UPSTREAM_FAILED"),
        (
            "GET",
            ORDER,
            lambda exchange: exchange.connection.sendall(b"SSH-2.0\r\n\r\n"),
            502,
            "UPSTREAM_FAILED",
        ),
    ],
)
def test_a_call_is_sent_once_and_an_unknown_outcome_is_called_unknown(
    sidecar, upstream, method, target, script, status, code
):
    sidecar.get(ORDER)  # Clients like to repeat what failed on a reused connection.
    upstream.reset()
    upstream.responds(script)
    response = sidecar.call(method, target)
    assert (response.status, response.code, len(eventually(lambda: upstream.received))) == (status, code, 1)
    assert response.error["retryable"] is (code != "OUTCOME_UNKNOWN")
    assert sidecar.record(response)["outcome"] == ("failed" if method == "GET" else "unknown")


def test_a_response_that_comes_before_the_request_is_read_is_relayed(sidecar, upstream):
    upstream.reads_bodies = False
    done = threading.Event()
    upstream.responds(lambda exchange: (exchange.send(b'{"error": "too large"}', 413), done.wait(TIMEOUT)))
    response = sidecar.post(APIS[1].path, prompt(padding="x" * 20_000_000))
    done.set()
    assert (response.status, response.json) == (413, {"error": "too large"})


def test_a_connection_that_the_upstream_closed_while_idle_is_not_reused(sidecar, upstream):
    for _ in range(3):
        assert sidecar.post(REFUND).status == 200
        upstream.received[-1].connection.shutdown(socket.SHUT_WR)
        eventually(lambda: upstream.received[-1].connection.fileno() == -1)


@each_api
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"content": "a", "content": "b"}', b"[]"])
def test_a_response_that_cannot_be_inspected_is_withheld(start, upstream, api, body):
    upstream.sends(body)
    response = start(base_configuration(upstream.url)).post(api.path, prompt())
    assert (response.status, response.code) == (502, "UPSTREAM_FAILED")


def test_the_breaker_opens_for_one_upstream_and_closes_after_a_good_probe(start, upstream):
    def with_cooldown(cooldown):
        return base_configuration(
            upstream.url, each_upstream={"breaker": {"failures": 2, "cooldown": cooldown}}
        )

    sidecar = start(with_cooldown("1h"))
    for status in (404, 429, 400, 500, 503):
        upstream.sends(status=status)
        assert sidecar.get(ORDER).status == status
    upstream.reset()
    response = sidecar.get(ORDER)
    assert (response.status, response.code, upstream.received) == (503, "CIRCUIT_OPEN", [])
    assert 3000 < int(response.headers["Retry-After"]) <= 3600
    assert sidecar.metric("sidegate_breaker_state", upstream="crm") == 2
    assert sidecar.post(CHAT, prompt()).status == 200

    sidecar.reload(with_cooldown("1ms"))
    assert sidecar.get(ORDER).status == 200
    assert sidecar.metric("sidegate_breaker_state", upstream="crm") == 0


def test_callers_that_leave_do_not_open_the_breaker_or_use_up_places(start, upstream):
    sidecar = start(
        base_configuration(upstream.url, each_upstream={"breaker": {"failures": 1}}, bounds={"calls": 3})
    )
    upstream.responds(Exchange.hang)
    with ExitStack() as leavers:
        for _ in range(3):
            leavers.callback(sidecar.open("POST", CHAT, prompt()).close)
        eventually(lambda: len(upstream.received) == 3)
        assert sidecar.post(CHAT, prompt()).code == "BUSY"
    assert all(each.closed_by_sidecar.wait(TIMEOUT) for each in upstream.received)
    upstream.reset()
    assert sidecar.post(CHAT, prompt()).status == 200


def assert_everything_is_refused(sidecar, upstream):
    for response in (sidecar.post(CHAT, prompt()), sidecar.get(ORDER)):
        assert (response.status, response.code) == (503, "POLICY_UNAVAILABLE")
    assert upstream.received == []
    assert (sidecar.admin("/healthz").status, sidecar.admin("/readyz").status) == (200, 503)


def test_a_real_opa_that_is_down_or_has_no_policy_refuses_until_it_has(start, upstream, tmp_path_factory):
    port = free_port()
    sidecar = start(
        base_configuration(upstream.url, policy={"opa": f"http://127.0.0.1:{port}", "timeout": "20s"})
    )
    assert_everything_is_refused(sidecar, upstream)
    with opa_server(tmp_path_factory.mktemp("empty"), port=port):
        assert_everything_is_refused(sidecar, upstream)
    with opa_server(port=port):
        assert (sidecar.admin("/readyz").status, sidecar.get(ORDER).status) == (200, 200)
    upstream.reset()
    assert_everything_is_refused(sidecar, upstream)  # No decision was cached.


def test_only_a_boolean_true_from_a_policy_server_allows(start, upstream):
    with Upstream() as opa:
        policy = {"opa": opa.url, "timeout": "300ms", "token": "made-up-opa-token"}
        sidecar = start(base_configuration(upstream.url, policy=policy))
        for body in (
            b"{}",
            b'{"result": "false"}',
            b'{"result": true}',
            b'{"result": {"allow": 1}}',
            b"[]",
            b"?",
        ):
            opa.sends(body)
            assert_everything_is_refused(sidecar, upstream)
        for status in (500, 404, 401):
            opa.sends(ALLOWED, status)
            assert_everything_is_refused(sidecar, upstream)
        opa.responds(Exchange.hang)
        assert_everything_is_refused(sidecar, upstream)
        assert opa.received[0].headers["Authorization"] == "Bearer made-up-opa-token"


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_proposed_call_is_withheld_when_policy_fails_in_the_middle(start, upstream, api, stream):
    with Upstream() as opa:
        opa.responds(lambda asked: asked.send(b"{}" if b"propose" in asked.body else ALLOWED))
        sidecar = start(base_configuration(upstream.url, policy={"opa": opa.url, "timeout": "20s"}))
        upstream.replies("On it.", calls=[("stock", {})])
        body = sidecar.post(api.path, prompt(stream=stream)).body
    assert b"POLICY_UNAVAILABLE" in body
    assert b"stock" not in body


def test_a_callers_error_inside_a_stream_does_not_open_the_breaker(start, upstream):
    sidecar = start(base_configuration(upstream.url, each_upstream={"breaker": {"failures": 1}}))
    for code in (400, 429, 500):
        upstream.streams([b'data: {"error": {"code": %d, "message": "No."}}\n\n' % code])
        assert sidecar.post(CHAT, prompt(stream=True)).status == 200
    assert sidecar.post(CHAT, prompt()).code == "CIRCUIT_OPEN"

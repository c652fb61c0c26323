"""`sidegate serve --workers`, as real processes on a real Redis."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support import endpoints
from tests.support.programs import eventually, free_port, is_listening
from tests.support.redis_servers import Redis, namespace
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, base_configuration, command, merged, prompt

pytestmark = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads Linux's /proc")

TWO = (*FREE_PORTS, "--workers", "2")
ADMIN = {"Authorization": "Bearer made-up-admin-token"}
STDIO = {"upstreams": {"files": {"kind": "mcp", "command": ["files-server"]}}}


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


def configuration(upstream, redis, **sections):
    config = base_configuration(
        upstream.url,
        state={"redis": redis.url, "timeout": "20s", "namespace": namespace()},
        admin={"token": "made-up-admin-token"},
        limits=[{"per": ["user"], "only": {"tenant": "counted"}, "requests": "3/30d"}],
        upstreams={"anthropic": {"breaker": {"failures": 1, "cooldown": "1h"}}},
    )
    return merged(config, sections)


@pytest.fixture(scope="module")
def config(shared_upstream, redis):
    return configuration(shared_upstream, redis, upstreams={"crm": {"listen": free_port()}})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, config):
    running = Sidecar(tmp_path_factory.mktemp("workers"), config, flags=TWO)
    yield running
    running.finish()


def pids(gateway):
    return {int(number): int(pid) for number, pid in re.findall(r"Worker (\d) is process (\d+)", gateway.log)}


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


@contextmanager
def only(gateway, number):
    """Freezes the other worker, so that this one takes every connection."""
    other = pids(gateway)[3 - number]
    os.kill(other, signal.SIGSTOP)
    try:
        eventually(lambda: state_of(other) == "T")
        yield
    finally:
        os.kill(other, signal.SIGCONT)


def by_worker(gateway, name, **labels):
    found = [
        each for each in gateway.samples() if each.name == name and labels.items() <= each.labels.items()
    ]
    return [sum(each.value for each in found if each.labels["worker"] == number) for number in "12"]


@contextmanager
def call_in_flight(gateway, upstream):
    """Keeps a call in flight. The upstream responds when the block ends, and the call must succeed."""
    release = threading.Event()
    upstream.received.clear()
    upstream.script = lambda exchange: release.wait() and exchange.send()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(gateway.get, "/crm/orders/1")
        try:
            eventually(lambda: upstream.received)
            yield
        finally:
            release.set()
        assert call.result().status == 200


def test_workers_share_the_ports_and_a_limit_and_each_has_its_metrics_and_chain(gateway, config, upstream):
    caller, statuses, chains = {"X-Sidegate-User": "u1", "X-Sidegate-Tenant": "counted"}, [], set()
    own_port = f"127.0.0.1:{config['upstreams']['crm']['listen']}"
    for number in (1, 2):
        with only(gateway, number):
            responses = [gateway.post(CHAT, prompt(), caller) for _ in range(2)]
            assert gateway.get("/orders/1", address=own_port).status == 200
        statuses += [each.status for each in responses]
        chains.add(gateway.record(responses[0])["chain"])
    assert statuses == [200, 200, 200, 429]
    assert len(chains) == 2
    assert by_worker(gateway, "sidegate_requests_total", upstream="openai", outcome="ok") == [2, 1]
    assert by_worker(gateway, "sidegate_upstream_duration_seconds_count", upstream="openai") == [2, 1]


def test_a_breaker_of_any_worker_is_shown_and_a_reset_reaches_all(gateway, upstream):
    def trip(number):
        with only(gateway, number):
            gateway.post("/anthropic/v1/messages", prompt())

    def reset(name, headers):
        return gateway.post(
            f"/api/breakers/{name}/reset", None, headers, address=gateway.admin_address
        ).status

    def worst():
        names = ("sidegate_breaker_state", "sidegate_model_breaker_state")
        return list(map(max, *(by_worker(gateway, name, upstream="anthropic") for name in names)))

    upstream.script = lambda exchange: exchange.reset()
    trip(2)
    assert worst() == [0, 2]
    assert "open" in [each["state"] for each in gateway.admin("/api/breakers", ADMIN).json["breakers"]]
    status = gateway.admin("/api/status", ADMIN).json
    assert status["breakers"]["anthropic"] == "open"
    assert [each["breakers"]["anthropic"] for each in status["workers"]] == ["closed", "open"]
    trip(1)
    assert (reset("anthropic", {}), reset("nobody", ADMIN), worst()) == (401, 404, [2, 2])
    assert (reset("anthropic", ADMIN), worst()) == (200, [0, 0])


def test_a_hung_worker_fails_the_probes_and_a_reset(gateway):
    assert [gateway.admin(path).status for path in ("/healthz", "/readyz")] == [200, 200]
    with only(gateway, 1), ThreadPoolExecutor(4) as pool:
        probes = pool.map(gateway.admin, ("/healthz", "/readyz"))
        up = pool.submit(by_worker, gateway, "sidegate_worker_up")
        reset = gateway.post("/api/breakers/openai/reset", None, ADMIN, address=gateway.admin_address)
        assert [(each.status, each.body) for each in probes] == [
            (503, b"Worker 2: It does not answer.\n")
        ] * 2
        assert (up.result(), reset.code) == ([1, 0], "BUSY")


def test_a_signal_reloads_all_and_a_change_that_would_split_state_is_bad(gateway, config):
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: by_worker(gateway, "sidegate_reloads_total", result="ok") == [1, 1])
    for bad, why in (
        (config | {"state": {}}, "set `state.redis`"),
        (merged(config, {"upstreams": {"crm": {"listen": 0}}}), "`upstreams.crm.listen` takes a restart"),
    ):
        gateway.write_config(bad)
        eventually(lambda why=why: gateway.log.count(why) == 2)
        assert by_worker(gateway, "sidegate_config_valid") == [0, 0]
    assert {each["store"] for each in gateway.admin("/api/status", ADMIN).json["workers"]} == {"redis"}


def test_a_worker_that_dies_returns_once_it_can_and_goes_on_with_its_chain(gateway, config, upstream):
    gateway.write_config(config | {"state": {}})
    before = pids(gateway)
    os.kill(before[1], signal.SIGKILL)
    eventually(lambda: "Worker 1 ended with status 1" in gateway.log)
    assert (gateway.admin("/readyz").status, gateway.post(CHAT, prompt()).status) == (200, 200)
    assert by_worker(gateway, "sidegate_worker_up") == [0, 1]
    gateway.write_config(config)
    eventually(lambda: pids(gateway)[1] != before[1])
    with only(gateway, 1):
        gateway.record(gateway.post(CHAT, prompt()))
    assert len({each["chain"] for each in gateway.records()}) == 2


def test_a_drain_lets_calls_finish_and_leaves_a_whole_log(gateway, upstream):
    with call_in_flight(gateway, upstream):
        for pid in (*pids(gateway).values(), gateway.process.pid):  # As systemd and a terminal do.
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: not is_listening(int(gateway.address.split(":")[1])))
    assert (gateway.process.wait(), "supervisor is gone" in gateway.log) == (0, False)
    assert command("audit", "verify", cwd=gateway.folder).returncode == 0


def test_records_reach_stdout_and_workers_drain_when_the_supervisor_is_killed(tmp_path, upstream, redis):
    config = configuration(upstream, redis, audit={"stdout": True})
    gateway = Sidecar(tmp_path, config, flags=TWO, stdout=subprocess.PIPE)
    with gateway.process:
        try:
            chains = set()
            while len(chains) < 2:
                chains.add(json.loads(gateway.process.stdout.readline())["chain"])
            workers = pids(gateway).values()
            with call_in_flight(gateway, upstream):
                gateway.process.kill()
                eventually(lambda: not is_listening(int(gateway.address.split(":")[1])))
        finally:
            gateway.process.kill()
    eventually(lambda: all(state_of(pid) == "Z" for pid in workers))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"state": {}}, (), "count `limits` on its own; set `state.redis`, or omit --workers"),
        ({"state": {}, "limits": [], "budgets": [{"daily": 1}]}, (), "count `budgets`"),
        ({"state": {}, "limits": [], "runaway": {"steps": 9}}, (), "count `runaway`"),
        (STDIO, (), "the MCP server `files` on stdio"),
        ({}, ("--record", "tape.jsonl"), "a recording"),
        ({}, ("--workers", "0"), "write a number from 1 to 64"),
        ({"policy": {"bundle": "sidegate.yaml"}}, (), "Worker 1 could not start"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(tmp_path, upstream, redis, change, flags, message):
    config = configuration(upstream, redis)
    config = merged(config, change) if "upstreams" in change else config | change
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    done = command("serve", *TWO, *flags, cwd=tmp_path)
    assert done.returncode in (1, 2)
    assert (message in done.stderr, "Traceback" in done.stderr) == (True, False), done.stderr


def test_without_redis_workers_share_approvals_and_keys_through_the_folder_but_no_budget(tmp_path, upstream):
    config = endpoints.tools_configuration(upstream.url, {"refund": {"requires_confirmation": True}})
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}))
    alone = Sidecar(tmp_path, config)
    budgeted = endpoints.admin(alone, "POST", "/api/keys", {"agent": "support", "budget": 1}).json["key"]
    alone.finish()
    workers, call = Sidecar(tmp_path, config, flags=TWO), ("/tools/crm.refund", {}, {"Idempotency-Key": "k"})
    try:
        assert "set `state.redis`" in workers.post(CHAT, prompt(), {"X-Api-Key": budgeted}).error["message"]
        with only(workers, 1):
            approval = workers.post(*call).headers["X-Sidegate-Approval-Id"]
        with only(workers, 2):
            assert endpoints.decide(workers, approval).status == 200
        eventually(lambda: workers.post(*call).status == 200)
        for number in (1, 2):
            with only(workers, number):
                assert workers.post(*call).headers["X-Sidegate-Replayed"] == "stored"
        assert len(endpoints.executions(upstream)) == 1
    finally:
        workers.finish()


def test_a_port_in_use_is_not_shared(tmp_path, upstream, redis):
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(configuration(upstream, redis)))
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        done = command("serve", *TWO, "--listen", taken.getsockname()[1], cwd=tmp_path)
    assert (done.returncode, "in use; change `listen`" in done.stderr) == (1, True), done.stderr


def test_long_lines_of_several_writers_stay_whole_and_a_cut_one_is_dropped():
    script = """
from proxy.cli.shared_stdout import SharedStdout
with SharedStdout() as stdout:
    with stdout.pipe() as first, stdout.pipe() as second:
        for pipe, piece in [(first, b"a" * 9000), (second, b"b" * 9000)] * 2:
            pipe.write(piece)
            pipe.flush()
        first.write(b"\\ncut")
        second.write(b"\\n")
"""
    lines = subprocess.check_output([sys.executable, "-c", script]).split(b"\n")
    assert sorted(lines) == [b"", b"a" * 18000, b"b" * 18000]

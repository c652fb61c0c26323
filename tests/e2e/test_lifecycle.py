"""Reloading, draining, and the admin port."""

import http.client
import os
import queue
import signal

import pytest
import yaml

from proxy.audit.log.verify import verify
from tests.support.model_responses import Reply, chat_events
from tests.support.programs import eventually, free_port, is_listening, program
from tests.support.sidecar import CHAT, base_configuration, command, prompt, read_until
from tests.support.upstream import TIMEOUT

ORDER = "/crm/orders/7"


def without_tools(url, **sections):
    return base_configuration(url, agents={"support": {"tools": []}}, **sections)


def paused_stream(sidecar, upstream):
    """Returns a stream that has begun, and the function that lets it finish."""
    go_on, events = queue.Queue(), list(chat_events(Reply(["before ", "after"])))

    def chunks():
        yield from events[:2]
        go_on.get(timeout=TIMEOUT)
        yield from events[2:]

    upstream.streams(chunks())
    response = sidecar.open("POST", CHAT, prompt(stream=True)).getresponse()
    read_until(response, b"before")
    upstream.reset()
    return response, lambda: go_on.put(True)


def test_a_change_applies_without_dropping_a_stream_or_a_counter(start, upstream):
    limits = [{"per": ["model"], "requests": "1/day"}]
    sidecar = start(base_configuration(upstream.url, limits=limits))
    response, finish = paused_stream(sidecar, upstream)
    sidecar.reload(without_tools(upstream.url, limits=limits))
    assert (sidecar.get(ORDER).status, sidecar.post(CHAT, prompt()).status) == (403, 429)
    finish()
    assert response.read().endswith(b"[DONE]\n\n")


def test_a_bad_change_leaves_the_last_good_one_running_and_says_so(start, upstream):
    sidecar = start(base_configuration(upstream.url))
    taken = {"crm": {"listen": upstream.port}}
    for change, cause in [
        ("agents: [", "sidegate.yaml:1: invalid YAML"),
        (without_tools(upstream.url, policy={"dir": "missing"}), "missing: No such file"),
        (without_tools(upstream.url, upstreams=taken), "upstreams.crm"),
        (sidecar.file.unlink, "sidegate.yaml: No such file"),
    ]:
        sidecar.reload(change, result="failed")
        assert cause in sidecar.log
        assert (sidecar.get(ORDER).status, sidecar.metric("sidegate_config_valid")) == (200, 0)
    sidecar.reload(without_tools(upstream.url))
    assert (sidecar.get(ORDER).status, sidecar.metric("sidegate_config_valid")) == (403, 1)


def test_an_edit_of_the_users_rules_applies(start, upstream, tmp_path):
    program("opa")
    (tmp_path / "rules").mkdir()
    rules = tmp_path / "rules/mine.rego"
    sidecar = start(base_configuration(upstream.url, policy={"dir": "rules"}))
    first = sidecar.record(sidecar.get(ORDER))
    sidecar.reload(lambda: rules.write_text('\ufeffpackage sidegate\r\ndeny contains "闭店"\r\n'))
    sidecar.reload(lambda: rules.write_text("package sidegate\ndeny contains {"), result="failed")
    second = sidecar.record(sidecar.get(ORDER))
    assert (first["status"], second["status"], second["message"]) == (200, 403, "闭店")
    assert first["policy_revision"] != second["policy_revision"]
    assert "mine.rego:2" in sidecar.log


def test_the_symlink_swap_of_a_config_map_is_noticed(start, upstream, tmp_path):
    def publish(version, config):
        (tmp_path / version).mkdir()
        (tmp_path / version / "sidegate.yaml").write_text(yaml.safe_dump(config))
        os.utime(tmp_path / version / "sidegate.yaml", (0, 0))
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..1", base_configuration(upstream.url))
    (tmp_path / "sidegate.yaml").symlink_to("..data/sidegate.yaml")
    sidecar = start(None)
    sidecar.reload(lambda: publish("..2", without_tools(upstream.url)))
    assert sidecar.get(ORDER).status == 403
    sidecar.reload(lambda: sidecar.process.send_signal(signal.SIGHUP))


def test_an_upstreams_own_port_opens_and_closes_with_the_configuration(start, upstream):
    sidecar, port = start(base_configuration(upstream.url)), free_port()
    sidecar.reload(base_configuration(upstream.url, upstreams={"crm": {"listen": port}}))
    upstream.sends(status=302, headers={"Location": "/api/orders/8"})
    own = f"127.0.0.1:{port}"
    assert sidecar.get("/orders/7", address=own).headers["Location"] == f"http://{own}/orders/8"
    assert sidecar.get("/export", address=own).reasons == ["TOOL_DENIED"]
    renamed = {"kind": "http", "url": upstream.url, "listen": port}
    sidecar.reload(base_configuration(upstream.url, upstreams={"renamed": renamed}))
    assert "'renamed'" in sidecar.get("/export", address=own).error["message"]
    sidecar.reload(base_configuration(upstream.url))
    assert not is_listening(port)


def test_sigterm_lets_a_stream_finish_and_takes_no_new_connection(start, upstream):
    sidecar = start(base_configuration(upstream.url))
    response, finish = paused_stream(sidecar, upstream)
    sidecar.process.terminate()
    eventually(lambda: sidecar.admin("/readyz").status == 503)
    with pytest.raises(ConnectionRefusedError):
        sidecar.get(ORDER)
    finish()
    assert response.read().endswith(b"[DONE]\n\n")
    assert sidecar.process.wait(TIMEOUT) == 0
    assert sidecar.record(response)["outcome"] == "ok"


def test_a_call_that_outlasts_the_drain_is_cut_and_still_recorded(start, upstream):
    sidecar = start(base_configuration(upstream.url, drain="100ms"))
    response, finish = paused_stream(sidecar, upstream)
    sidecar.process.terminate()
    assert sidecar.process.wait(TIMEOUT) == 0
    finish()
    assert sidecar.record(response)["outcome"] == "abandoned"
    assert verify(sidecar.audit_dir).problems == []


def test_a_port_that_is_taken_is_a_clear_error(upstream, tmp_path):
    done = command("serve", "--listen", upstream.port, "--admin-listen", 0, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"cannot listen on 127.0.0.1:{upstream.port}" in done.stderr


def test_metrics_count_what_happened_and_take_no_label_from_a_caller(start, upstream):
    sidecar = start(base_configuration(upstream.url))
    upstream.replies("13800138000", calls=[("junk_tool", {})])
    for number in range(3):
        sidecar.post(CHAT, prompt(model=f"small-junk-{number}"), {"X-Sidegate-User": "junk"})
    sidecar.post(CHAT, prompt(model="junk"))
    sidecar.get("/junk/junk")
    assert [
        sidecar.metric("sidegate_requests_total", agent="support", upstream="openai", outcome="ok"),
        sidecar.metric("sidegate_refusals_total", code="DENIED"),
        sidecar.metric("sidegate_refusals_total", code="NOT_FOUND", upstream="other"),
        sidecar.metric("sidegate_tokens_total", type="input"),
        sidecar.metric("sidegate_redactions_total", kind="phone"),
        sidecar.metric("sidegate_tools_withheld_total", stage="propose"),
        sidecar.metric("sidegate_request_duration_seconds_count"),
    ] == [3, 1, 1, 33, 3, 3, 5]
    assert b"junk" not in sidecar.admin("/metrics").body


def test_the_admin_api_is_closed_without_its_token(start, upstream):
    sidecar = start(base_configuration(upstream.url))
    bearer = {"Authorization": "Bearer made-up-admin-token"}
    assert (sidecar.admin("/readyz").status, sidecar.admin("/api/status", bearer).status) == (200, 401)
    sidecar.reload(base_configuration(upstream.url, admin={"token": "made-up-admin-token"}))
    assert sidecar.admin("/api/status", {"Authorization": "Bearer sg-support-key"}).status == 401
    assert sidecar.admin("/api/status", bearer).json["breakers"]["crm"] == "closed"
    assert sidecar.get("/metrics").status == 404


def test_a_large_response_is_in_flight_until_it_has_been_read(start, upstream):
    sidecar = start(base_configuration(upstream.url))
    upstream.replies("x" * 24_000_000)
    response = sidecar.open("POST", CHAT, prompt()).getresponse()
    sidecar.process.terminate()
    eventually(lambda: sidecar.admin("/readyz").status == 503)
    assert sidecar.metric("sidegate_calls_in_flight") == 1
    assert response.read().endswith(b"}}")


def test_a_caller_that_never_reads_a_large_response_is_dropped(start, upstream):
    sidecar = start(base_configuration(upstream.url, each_upstream={"timeouts": {"idle": "2s"}}))
    upstream.replies("x" * 24_000_000)
    response = sidecar.open("POST", CHAT, prompt()).getresponse()
    eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 0)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()

"""The metrics of time, money and approvals, and the process's own log."""

import json
import os
import pty
import subprocess
import threading
from contextlib import nullcontext

import pytest

from tests.support import endpoints
from tests.support.model_responses import Reply, chat_events
from tests.support.programs import SIDEGATE, eventually, program
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, FREE_PORTS, command, prompt, read_until, routed_configuration
from tests.support.upstream import TIMEOUT

PRICE = {"price": {"input": 1000, "output": 2000}}
RULES = """package sidegate

deny contains {"code": "UNLUCKY", "message": "No."} if input.action.arguments.id == "13"

deny contains {"code": id, "message": "No."} if {
	id := input.action.arguments.id
	startswith(id, "MINE")
}
"""


@pytest.mark.parametrize("store", [nullcontext, Redis], ids=["embedded", "redis"])
def test_cost_budgets_and_approvals_come_from_the_store(start, upstream, store):
    with store() as redis:
        config = endpoints.tools_configuration(
            upstream.url,
            {"pay": {"requires_confirmation": True}},
            state={"redis": redis and redis.url},
            models={"small": {"upstream": "openai"} | PRICE},
            agents={"support": {"budget": {"daily": 10, "monthly": 100}}},
            budgets=[{"daily": 50}, {"per": ["user"], "daily": 9}],
        )
        sidecar = start(config)
        assert [sidecar.post(CHAT, prompt()).status for _ in range(2)] == [200, 200]
        first, _ = (sidecar.post("/tools/crm.pay", {"n": n}).json["data"]["approval_id"] for n in range(2))
        assert sidecar.metric("sidegate_approvals_pending") == 2
        endpoints.decide(sidecar, first, "reject")
        assert sidecar.metric("sidegate_approvals_pending") == 1
        assert sidecar.metric("sidegate_cost_total", agent="support", model="small") == 0.038
        left = [each for each in sidecar.samples() if each.name == "sidegate_budget_remaining"]
        assert {(each.labels["agent"], each.labels["period"]): each.value for each in left} == {
            ("support", "daily"): 9.962,
            ("support", "monthly"): 99.962,
            ("(all)", "daily"): 49.962,
        }
        if redis:
            redis.freeze()
            names = {each.name for each in sidecar.samples()}
            redis.thaw()
            assert ("sidegate_cost_total" in names, "sidegate_budget_remaining" in names) == (True, False)
        sidecar.finish()


def test_labels_are_text_of_the_configuration_and_the_rules(start, upstream, tmp_path):
    program("opa")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/rules.rego").write_text(RULES)
    models = {"gpt": {"fallback": ["claude"]}, "claude": PRICE}
    sidecar = start(routed_configuration(upstream.url, policy={"dir": "mine"}, models=models))
    for path in ("orders/13", "orders/MINE_ALONE", "export", "nowhere"):
        assert sidecar.get(f"/crm/{path}").status == 403
    assert [sidecar.post(CHAT, prompt(model=each)).status for each in ("gpt-4o", "small-of-mine")] == [
        200,
        200,
    ]
    upstream.responds(lambda e: e.send(status=503) if e.format == "chat" else e.reply(Reply(["Hi"])))
    assert sidecar.post(CHAT, prompt(model="gpt")).status == 200

    def values(name, label):
        return {each.labels[label] for each in sidecar.samples() if each.name == f"sidegate_{name}"}

    assert values("refusal_reasons_total", "reason") == {
        "UNLUCKY",
        "other",
        "TOOL_DENIED",
        "UNMATCHED_REQUEST",
    }
    assert values("cost_total", "model") == {"gpt-4o", "claude"}
    assert [sidecar.metric(f"sidegate_{each}_total") for each in ("fallbacks", "unpriced_calls")] == [1, 1]
    upstream.sends(status=404)
    assert sidecar.get("/crm/orders/7").status == 404
    assert [
        sidecar.metric("sidegate_upstream_faults_total", upstream=each) for each in ("openai", "crm")
    ] == [1, 0]
    assert "mine" not in sidecar.admin("/metrics").body.decode().lower()


def seconds(sidecar):
    names = ("request_duration", "upstream_duration", "overhead", "time_to_first_token")
    return [sidecar.metric(f"sidegate_{each}_seconds_sum") for each in names]


def test_a_calls_time_is_split_between_the_upstream_and_sidegate(start, upstream):
    sidecar, go_on = start(routed_configuration(upstream.url)), threading.Event()

    @upstream.responds
    def pausing(exchange):
        exchange.begin_stream()
        for event in chat_events(Reply(["First. " * 9, "Second."]), with_usage=True):
            assert b"Second" not in event or go_on.wait(TIMEOUT)
            exchange.write(event)
        exchange.end_stream()

    response = sidecar.open("POST", CHAT, prompt(stream=True)).getresponse()
    read_until(response, b"First")
    go_on.set()
    response.read()
    sidecar.record(response)
    whole, theirs, ours, first_token = seconds(sidecar)
    assert whole == pytest.approx(theirs + ours)
    assert (min(theirs, ours, first_token) > 0, first_token < whole) == (True, True)
    assert sidecar.metric("sidegate_time_to_first_token_seconds_count", upstream="openai") == 1


def test_waiting_for_a_person_is_no_overhead(start, upstream):
    tools = {"pay": {"requires_confirmation": True}}
    sidecar = start(endpoints.tools_configuration(upstream.url, tools, approvals={"wait": "1s"}))
    assert sidecar.post("/tools/crm.pay", {}).status == 428
    whole, theirs, ours, _ = seconds(sidecar)
    assert (theirs, whole - ours > 0) == (0, True)


def test_the_log_is_json_unless_it_goes_to_a_terminal_or_is_asked_otherwise(tmp_path):
    def first_line(stderr, read, **env):
        with subprocess.Popen(
            [SIDEGATE, "serve", *FREE_PORTS], cwd=tmp_path, stderr=stderr, env=os.environ | env
        ) as p:
            try:
                return eventually(lambda: read(p))
            finally:
                p.terminate()

    line = json.loads(first_line(subprocess.PIPE, lambda process: process.stderr.readline()))
    assert (line["level"], line["logger"], line["time"][-1]) == ("info", "sidegate", "Z")
    assert line["message"].startswith("Sidegate is serving")
    as_text = first_line(
        subprocess.PIPE, lambda process: process.stderr.readline(), SIDEGATE_LOG_FORMAT="text"
    )
    ours, theirs = pty.openpty()
    on_a_terminal = first_line(theirs, lambda _: os.read(ours, 100))
    os.close(ours), os.close(theirs)
    assert as_text[:19] == on_a_terminal[:19] == b"Sidegate is serving"
    assert "text or json" in command("serve", cwd=tmp_path, env={"SIDEGATE_LOG_FORMAT": "xml"}).stderr

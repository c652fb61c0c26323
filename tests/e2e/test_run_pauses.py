"""Runs that wait, are interrupted or cancelled, and the two ways of planning that code leads."""

import json
import re
import threading

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support import redis_servers, runs
from tests.support.endpoints import admin, decide, in_background, pending
from tests.support.programs import eventually
from tests.support.runs import CLOSE, GET, REFUND, RUN, Product, agent, calls, ending, prompts, script, steps
from tests.support.sidecar import read_until

FLOW = [
    {"id": "asked", "model": "Find the order in: {{message}}", "output": runs.ORDER},
    {"id": "order", "tool": "crm.get", "arguments": {"id": "{{asked.id}}"}, "otherwise": "lost"},
    {"branch": "{{order.state}}", "cases": {"shipped": "late"}},
    {"confirm": "Close {{asked.id}} of {{order.owners.0}}?"},
    {"tool": "crm_close", "arguments": {"id": "{{asked.id}}"}},
    {"model": "Tell the user.", "next": "end"},
    {"id": "late", "answer": "Too late for {{order.owners}}."},
    {"id": "lost", "answer": "No order: {{order.error.code}}"},
]
FOUND = ("agent_finish", {"answer": "", "output": {"id": "A17"}})


def configuration(url, **sections):
    agents = agent("desk") | agent("other") | agent("planner", planning="plan", max_depth=2)
    return runs.runner_configuration(url, agents | agent("flow", planning="flow", flow=FLOW), **sections)


@pytest.fixture(scope="module", params=["embedded", "redis"])
def state(request):
    if request.param == "embedded":
        yield {}
    else:
        with redis_servers.Redis() as server:
            yield {"redis": server.url}


def held_step(run):
    (step,) = (each for each in run["steps"] if each["status"] == "pending")
    return step


def test_a_run_waits_for_approval_across_a_kill_and_no_write_is_repeated(start, upstream, state):
    script(upstream, CLOSE, REFUND, "Refunded.")
    product = Product(start(config := configuration(upstream.url, state=state)))
    run = product.run()
    assert (ending(run), run["answer"]) == (("paused", "APPROVAL_PENDING"), None)
    assert product.resume(run)["steps"] == run["steps"]
    product.sidecar.process.kill()
    product.sidecar = start(config)
    decide(product.sidecar, held_step(run)["approval_id"])
    done = product.resume(run)
    assert (done["answer"], steps(done)) == (
        "Refunded.",
        [("crm.close", "ok"), ("crm.refund", "ok"), ("model", "ok")],
    )
    assert (product.resume(run), product.cancel(run), calls(upstream)) == (done, done, ["close", "refund"])


def test_a_write_under_way_at_a_kill_is_unknown_and_not_sent_again(start, upstream):
    script(upstream, CLOSE, CLOSE, "Please check.", tools={"close": lambda exchange: exchange.hang()})
    product = Product(start(config := configuration(upstream.url)))
    response, begun = started(product)
    with response:
        eventually(lambda: calls(upstream))
        product.sidecar.process.kill()
    product.sidecar = start(config)
    run = product.resume(begun)
    assert (steps(run)[:2], calls(upstream)) == ([("crm.close", "OUTCOME_UNKNOWN")] * 2, ["close"])


def test_an_approval_within_the_wait_lets_the_same_request_go_on(start, upstream):
    script(upstream, REFUND, "Refunded.")
    product = Product(start(configuration(upstream.url, approvals={"wait": "20s"})))
    running = in_background(product.run)
    decide(product.sidecar, pending(product.sidecar, product.who["user_id"])["id"])
    assert running.result()["answer"] == "Refunded."


def test_cancelling_withdraws_the_approval_and_a_rejection_is_reported_to_the_model(sidecar, upstream):
    script(upstream, REFUND, REFUND, "Not allowed.")
    cancelled, rejected = (product := Product(sidecar)).run(), (second := Product(sidecar)).run()
    assert steps(product.cancel(cancelled)) == [("crm.refund", "cancelled")]
    assert decide(sidecar, held_step(cancelled)["approval_id"]).code == "ALREADY_DECIDED"
    assert ending(product.resume(cancelled)) == ("cancelled", "CANCELLED")
    decide(sidecar, held_step(rejected)["approval_id"], "reject", reason="No photo.")
    assert steps(second.resume(rejected)) == [("crm.refund", "APPROVAL_REJECTED"), ("model", "ok")]
    assert ("No photo." in json.dumps(prompts(upstream)[-1]), calls(upstream)) == (True, [])


def test_cancelling_too_late_reports_the_write_that_was_made(sidecar, upstream):
    script(upstream, REFUND)
    run = (product := Product(sidecar)).run()
    decide(sidecar, approval := held_step(run)["approval_id"])
    eventually(lambda: admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "done")
    assert steps(product.cancel(run)) == [("crm.refund", "ok")]


def test_a_run_that_is_cancelled_while_its_model_thinks_makes_no_further_call(sidecar, upstream):
    thinking, product = threading.Event(), Product(sidecar)
    script(upstream, lambda _: thinking.wait(20) and CLOSE)
    response, begun = started(product)
    with response:
        eventually(lambda: prompts(upstream))
        product.cancel(begun)
        thinking.set()
        assert b'"status":"cancelled"' in response.read()
    assert calls(upstream) == []


def started(product):
    asked = product.who | {"message": "Go on.", "stream": True}
    response = product.sidecar.open("POST", RUN, asked, product.headers).getresponse()
    return response, {"turn_id": re.search(r"turn_[a-z]{32}", read_until(response, b"}").decode())[0]}


def test_nothing_is_sent_after_a_cancellation_that_a_slow_call_or_a_limit_had_held_up(start, upstream):
    limits = [{"per": ["user"], "requests": "20/min", "burst": 1, "only": {"tool": "crm.close"}}]
    product, slow = Product(start(configuration(upstream.url, limits=limits))), threading.Event()
    script(
        upstream, CLOSE, [REFUND, GET, ("crm_close", {"id": "B2"})], tools={"get": lambda _: slow.wait(20)}
    )
    response, run = started(product)
    with response:
        read_until(response, b'"pending"')
        assert steps(product.cancel(run))[:2] == [("crm.close", "ok"), ("crm.refund", "cancelled")]
        slow.set()
        response.read()
    assert sorted(calls(upstream)) == ["close", "get"]


def test_a_call_is_not_sent_for_a_run_that_was_erased(sidecar, upstream):
    script(upstream, REFUND)
    run = (product := Product(sidecar)).run()
    admin(sidecar, "DELETE", f"/api/memory?user={product.who['user_id']}&tenant=acme")
    decide(sidecar, approval := held_step(run)["approval_id"])
    eventually(lambda: admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "refused")
    assert calls(upstream) == []
    eventually(lambda: [each for each in sidecar.records(run["turn_id"]) if each.get("decided_by")])


def test_a_flow_gives_a_tool_no_mask(start, upstream):
    fixed = flow(
        {"id": "number", "model": "Find it."}, {"tool": "crm.close", "arguments": {"id": "{{number}}"}}
    )
    product = Product(start(runs.runner_configuration(upstream.url, agent("desk", **fixed))))
    script(upstream, "13800138000", ("agent_finish", {"answer": "13800138000"}), "Done.")
    assert product.run()["answer"] == "Done."
    assert [each.json for each in upstream.received if not each.format] == [{"id": "13800138000"}]


def test_a_caller_that_hangs_up_pauses_its_run(sidecar, upstream):
    script(upstream, lambda exchange: exchange.hang(), "Done.")
    product = Product(sidecar)
    connection = sidecar.open("POST", RUN, product.who | {"message": "Hi", "stream": True}, product.headers)
    with connection.getresponse() as response:
        turn_id = re.search(r"turn_[a-z]{32}", read_until(response, b"}").decode())[0]
        eventually(lambda: prompts(upstream))
    connection.close()
    eventually(lambda: ending(product.read(turn_id).json) == ("paused", "INTERRUPTED"))
    assert product.resume({"turn_id": turn_id})["answer"] == "Done."


def test_a_question_waits_for_the_user_and_only_its_own_caller_reaches_the_run(sidecar, upstream):
    script(upstream, ("agent_ask", {"question": "哪个订单？"}), "好的。")
    run = (product := Product(sidecar)).run()
    assert (ending(run), held_step(run)["question"]) == (("paused", "REPLY_PENDING"), "哪个订单？")
    user, path = product.who["user_id"], f"{RUN}s/{run['turn_id']}"
    for other in (
        Product(sidecar),
        Product(sidecar, "other", user),
        Product(sidecar, user=user, tenant_id="b"),
    ):
        assert [other.post(f"{path}/{verb}").status for verb in ("resume", "cancel")] == [404, 404]
        assert other.read(run["turn_id"]).status == 404
    assert product.post(f"{path}/resume", message="A17", step=9).code == "ALREADY_DECIDED"
    assert product.resume(run, message="A17")["answer"] == "好的。"
    assert "A17" in prompts(upstream)[-1]["messages"][-1]["content"]


def plan(*tools):
    return "agent_plan", {"steps": [{"tool": each, "purpose": "As asked."} for each in tools]}


def test_a_plan_is_followed_step_by_step_and_made_again_after_a_failure(sidecar, strict_upstream):
    turns = [
        plan("crm_close", "crm_get"),
        CLOSE,
        GET,
        plan("crm_close", "crm_web"),
        CLOSE,
        ("crm_web", {}),
        "Done.",
    ]
    script(strict_upstream, *turns, tools={"get": lambda exchange: exchange.send(b"{}", 404)})
    run = Product(sidecar, "planner").run()
    assert steps(run) == [
        *(("plan", "ok"), ("crm.close", "ok"), ("crm.get", "TOOL_FAILED")),
        *(("plan", "ok"), ("crm.close", "ok"), ("crm.web", "ok"), ("model", "ok")),
    ]
    assert calls(strict_upstream) == ["close", "get", "web"]
    offered = [prompt["tools"][0]["function"]["name"] for prompt in prompts(strict_upstream)]
    assert offered == [
        "agent_plan",
        "crm_close",
        "crm_get",
        "agent_plan",
        "crm_close",
        "crm_web",
        "agent_read",
    ]


def test_a_call_beside_the_plan_is_not_made_and_plans_are_bounded(sidecar, upstream):
    script(upstream, plan("crm_get"), CLOSE, plan("crm_get"), CLOSE, "I gave up.")
    run = Product(sidecar, "planner").run()
    assert (ending(run), run["answer"], calls(upstream)) == (("partial", "MAX_DEPTH"), "I gave up.", [])


def test_a_flow_branches_confirms_and_keeps_a_value_as_text(sidecar, strict_upstream):
    order = {"state": "new", "owners": ["{{message}} 13800138000"]}
    script(strict_upstream, "Hm.", FOUND, "Closed.", FOUND, tools={"get": order})
    run = (product := Product(sidecar, "flow")).run()
    assert held_step(run)["question"] == "Close A17 of {{message}} *******8000?"
    assert product.post(f"{RUN}s/{run['turn_id']}/resume", message="yes").status == 400
    assert product.resume(run, confirm=True)["answer"] == "Closed."
    assert ending(product.resume(product.run(), confirm=False)) == ("cancelled", "DECLINED")
    order["state"] = "shipped"
    assert product.run()["answer"] == 'Too late for ["{{message}} *******8000"].'
    del order["state"]
    assert ending(product.run()) == ("failed", "NO_SUCH_VALUE")
    script(strict_upstream, FOUND, tools={"get": lambda exchange: exchange.send(b"{}", 404)})
    assert product.run()["answer"] == "No order: TOOL_FAILED"
    assert calls(strict_upstream).count("close") == 1


def flow(*steps):
    return {"planning": "flow", "flow": list(steps)}


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"model": "small"}, "list 'small' under `models`"),
        ({"model": "auto"}, "give the agent a `default_model`"),
        ({"retention": "8d"}, "at most 7d"),
        ({"planning": "flow"}, "go together"),
        (flow({"tool": "crm.get", "model": "Hi"}), "exactly one of"),
        (flow({"tool": "crm.gte"}), "name one of `tools`"),
        (flow({"answer": "{{order.id}}"}), "{{order.id}} must start with one of: message"),
        (flow({"confirm": "Sure?", "next": "nowhere"}), "no step has the id 'nowhere'"),
        (flow({"answer": "Hi", "cases": {"a": "end"}}), "has no effect"),
        (flow({"model": "Hi", "output": {"type": "object", "requird": []}}), "did you mean `required`"),
    ],
)
def test_a_run_that_could_not_work_is_refused_at_load(tmp_path, run, message):
    config = runs.runner_configuration("http://up.invalid", agent("desk", **run))
    (file := tmp_path / "sidegate.yaml").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=re.escape(message)):
        loader.load(loader.Source(file, {}))

"""A run that hands a step to another agent, which does it under a delegated key."""

import threading

import pytest

from tests.support import runs
from tests.support.endpoints import admin, decide
from tests.support.programs import eventually
from tests.support.runs import CLOSE, GET, REFUND, Product, agent, calls, ending, prompts, script, steps
from tests.support.sidecar import Sidecar, merged

HAND_OVER = ("agent_delegate", {"agent": "research", "message": "查订单 A17"})
FOUND = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def configuration(url):
    flow = [
        {"id": "found", "delegate": "research", "message": "Find: {{message}}", "output": FOUND},
        {"tool": "crm.get", "arguments": {"id": "{{found.id}}"}},
        {"answer": "It is {{found.id}}."},
    ]
    agents = agent("desk") | agent("research", description="Finds orders.") | agent("reader")
    agents |= agent("fixed", planning="flow", flow=flow)
    changes = {name: {"delegates_to": ["research"]} for name in ("desk", "fixed", "reader")}
    agents |= agent("lead") | agent("solo")
    changes |= {"lead": {"delegates_to": ["desk"]}, "solo": {"delegates_to": ["solo"]}}
    changes["reader"]["tools"] = ["crm.get"]
    return runs.runner_configuration(url, merged(agents, changes), approvals={"wait": "50ms"})


@pytest.fixture(scope="module")
def sidecar(shared_upstream, tmp_path_factory):
    yield (running := Sidecar(tmp_path_factory.mktemp("handover"), configuration(shared_upstream.url)))
    running.finish()


def live_keys(sidecar, product):
    return admin(sidecar, "GET", f"/api/keys?state=active&user={product.who['user_id']}").json["keys"]


def test_the_other_agent_works_for_the_same_user_and_its_usage_is_the_runs(sidecar, upstream):
    script(upstream, HAND_OVER, CLOSE, "已关闭", HAND_OVER, "Done.")
    run = (product := Product(sidecar)).run()
    assert (ending(run), run["answer"]) == (("completed", None), "Done.")
    assert steps(run) == [("agent.delegate", "ok"), ("agent.delegate", "ok"), ("model", "ok")]
    assert (run["steps"][1]["repeats"], calls(upstream)) == (1, ["close"])
    assert (run["usage"], run["cost"]) == ({"input": 55, "output": 20}, "0.000095")
    first, theirs, *_, last = prompts(upstream)
    assert "research: Finds orders." in str(first["tools"])
    assert "agent_delegate" not in str(theirs["tools"])
    assert theirs["messages"][1]["content"] == "查订单 A17"
    assert "已关闭" in str(last["messages"])
    [closed] = [
        x
        for x in sidecar.records(run["steps"][0]["turn_id"])
        if x.get("outcome") and x["kind"] == "tool" and x["name"] == "crm.close"
    ]
    assert (closed["agent_chain"], closed["user"]) == (["desk", "research"], product.who["user_id"])
    assert live_keys(sidecar, product) == []


def test_the_other_agent_has_no_tool_that_the_first_lacks(sidecar, upstream):
    script(upstream, HAND_OVER, CLOSE, GET, "Looked.", "Done.")
    assert ending(Product(sidecar, "reader").run()) == ("completed", None)
    assert calls(upstream) == ["get"]


def test_its_approval_and_its_question_pause_the_first_run(sidecar, upstream):
    script(upstream, HAND_OVER, REFUND, ("agent_ask", {"question": "哪张卡?"}), "Refunded.", "Done.")
    run = (product := Product(sidecar)).run()
    assert (ending(run), ending(product.resume(run))) == (("paused", "APPROVAL_PENDING"),) * 2
    assert (len(live_keys(sidecar, product)), calls(upstream)) == (1, [])
    assert decide(sidecar, run["steps"][0]["approval_id"]).status == 200
    run = product.resume(run)
    assert (ending(run), run["steps"][0]["question"]) == (("paused", "REPLY_PENDING"), "哪张卡?")
    run = product.resume(run, message="尾号 42", step=1)
    assert (ending(run), calls(upstream)) == (("completed", None), ["refund"])
    assert "尾号 42" in str(prompts(upstream)[-2]["messages"])
    assert run["usage"] == {"input": 55, "output": 20}


def hand_over(to, message="Look into it."):
    return "agent_delegate", {"agent": to, "message": message}


def test_an_agent_that_hands_a_step_to_itself_goes_on_after_a_question(sidecar, upstream):
    script(upstream, hand_over("solo"), ("agent_ask", {"question": "哪张卡?"}), "Found.", "Done.")
    run = (product := Product(sidecar, "solo")).run()
    assert steps(product.resume(run, message="尾号 42")) == [("agent.delegate", "ok"), ("model", "ok")]


def test_two_hand_overs_are_one_trace_with_the_first_runs_turns_and_raise_no_alert(sidecar, upstream):
    script(upstream, hand_over("desk"), HAND_OVER, GET, "Found.", "Passed on.", "Done.")
    run = Product(sidecar, "lead").run()

    def trace():
        found = admin(sidecar, "GET", f"/api/audit/traces/{run['steps'][-1]['request_id']}").json
        return (
            any(each["step"] == "answer" and "depth" not in each for each in found.get("steps", ())) and found
        )

    found = eventually(trace)
    shown = [
        (x.get("depth", 0), x["title"]) for x in found["steps"] if x["step"] in ("proposal", "delegation")
    ]
    assert shown == [
        (0, "agent.delegate"),
        (0, "lead to desk"),
        (1, "agent.delegate"),
        (1, "desk to research"),
        (2, "crm.get"),
    ]
    assert [each for each in found["records"] if each.get("alerts")] == []


@pytest.mark.parametrize("how", ["erase", "delete"])
def test_an_erasure_reaches_what_was_handed_over(sidecar, upstream, how):
    product, value = Product(sidecar, session_id="s1"), "住在杭州西湖区文三路 7 号"
    user, note = product.who["user_id"], {"kind": "long_term", "key": "home"}
    headers = product.headers | {"X-Sidegate-User": user, "X-Sidegate-Tenant": "acme"}
    assert sidecar.post("/tools/memory.put", note | {"value": value}, headers).status == 200
    script(upstream, hand_over("research", f"查 {value}"), f"{value} 有货", "Done.")
    child = product.run()["steps"][0]["turn_id"]
    if how == "erase":
        assert admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme&agent=desk").status == 200
    else:
        assert sidecar.post("/tools/memory.delete", note, headers).status == 200
    asked = sidecar.post("/agent/v1/delegate", {"agent": "research"}, headers | {"X-Sidegate-Session": "s1"})
    key = {"X-Sidegate-Key": asked.json["key"]}
    assert sidecar.get(f"{runs.RUN}s/{child}", key).json["answer"] == "(erased) 有货"
    sidecar.post(runs.RUN, {"message": "Again."}, key)
    assert "查 (erased)" in str(prompts(upstream)[-1]["messages"])


def test_cancelling_withdraws_its_approval(sidecar, upstream):
    script(upstream, HAND_OVER, REFUND)
    run = (product := Product(sidecar)).run()
    assert steps(product.cancel(run)) == [("agent.delegate", "cancelled")]
    assert decide(sidecar, run["steps"][0]["approval_id"]).status == 409
    assert (calls(upstream), live_keys(sidecar, product)) == ([], [])


def test_cancelling_stops_it_while_it_works(sidecar, upstream):
    is_cancelled, product, ended = threading.Event(), Product(sidecar), []
    script(upstream, HAND_OVER, lambda _: is_cancelled.wait(20) and CLOSE, "Closed.")
    start = {"headers": {"Idempotency-Key": "k"}, "message": "Close it."}
    (running := threading.Thread(target=lambda: ended.append(product.run(**start)))).start()
    eventually(lambda: len(prompts(upstream)) == 2)
    [asked] = eventually(
        lambda: [x for x in sidecar.records() if x.get("delegated") and x["user"] == product.who["user_id"]]
    )
    assert steps(product.cancel(asked)) == [("agent.delegate", "OUTCOME_UNKNOWN")]
    is_cancelled.set()
    running.join()
    assert (ending(ended[0]), calls(upstream)) == (("cancelled", "CANCELLED"), [])


@pytest.mark.parametrize(
    ("found", "expected"), [("A17", ("completed", None)), ("电话 13800138000", ("failed", "MASKED_VALUE"))]
)
def test_a_flow_passes_its_output_to_a_tool_unless_it_is_masked(sidecar, upstream, found, expected):
    script(upstream, ("agent_finish", {"answer": "Found.", "output": {"id": found}}))
    run = Product(sidecar, "fixed").run("my order")
    assert ending(run) == expected
    assert prompts(upstream)[0]["messages"][1]["content"].startswith("Find: my order")
    assert [each.json for each in upstream.received if not each.format] == [{"id": found}] * (found == "A17")

"""A run from its request to its ending: the pipeline, the prompts and the bounds."""

import itertools
import json
import threading

import pytest

from proxy.apps.runner import sizes
from proxy.detection.scanner import Scanner
from tests.support import runs
from tests.support.endpoints import admin, bearer, someone
from tests.support.runs import CLOSE, GET, RUN, Product, agent, calls, ending, prompts, script, steps
from tests.support.sidecar import Sidecar

PHONE = "13800138000"
RULES = """package sidegate

redact_actions contains {"direction": "to_caller", "kind": "phone", "action": "block"} if {
	input.user.id == "strict"
}

unconfirmed_result if input.action.arguments.id == "rumour"
"""


def configuration(url):
    agents = agent("desk", instructions="Be brief.") | agent("other")
    agents |= agent("long", max_steps=30, prompt_tokens=3000, constraints=["Never promise a date."])
    agents |= agent("small", max_steps=4, max_fan_out=2, downgrade={"after_tokens": 30, "to": "qwen"})
    agents |= agent("thrifty", total_tokens=6000, answer_tokens=100) | agent("hasty", timeout="300ms")
    agents |= agent("claude", model="claude") | agent("flash", model="flash")
    agents |= agent("mindful", remember=True) | agent("trial") | agent("capped")
    agents["trial"]["mode"], agents["capped"]["budget"] = "observe", {"daily": 0.000001}
    agents["desk"]["bulkhead"] = {"concurrent": 1}
    return runs.runner_configuration(url, agents, policy={"dir": "rules"})


@pytest.fixture(scope="module")
def sidecar(shared_upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    (folder / "rules").mkdir()
    (folder / "rules/mine.rego").write_text(RULES)
    yield (running := Sidecar(folder, configuration(shared_upstream.url)))
    running.finish()


@pytest.mark.parametrize("name", ["desk", "claude", "flash"])
def test_every_call_of_a_run_is_governed_in_each_providers_api(sidecar, strict_upstream, name):
    script(strict_upstream, GET, CLOSE, f"Closed. Call {PHONE}.", tools={"get": {"state": "lost"}})
    product = Product(sidecar, name)
    run = product.run()
    assert (ending(run), run["answer"]) == (("completed", None), "Closed. Call *******8000.")
    assert steps(run) == [("crm.get", "ok"), ("crm.close", "ok"), ("model", "ok")]
    assert (run["usage"], run["cost"]) == ({"input": 33, "output": 12}, "0.000057")
    assert "lost" in json.dumps(prompts(strict_upstream)[-1])
    assert "crm_wipe" not in json.dumps(prompts(strict_upstream))
    records = [each for each in sidecar.records(run["turn_id"]) if each["event"] == "call"]
    assert [each["kind"] for each in records if each["name"] != "memory.list"] == [
        *("request", "model", "tool", "model", "tool", "model", "request")
    ]
    assert {(each["agent"], each["user"], each["tenant"]) for each in records} == {
        (name, product.who["user_id"], "acme")
    }
    assert {each["made_for"] for each in records[:-1]} == {records[-1]["request_id"]}


def test_in_thirty_steps_the_constraints_stay_and_no_prompt_is_over_its_budget(sidecar, upstream):
    numbers = itertools.count()

    def rows(exchange):
        return {
            "first": exchange.json["id"],
            "rows": [{"n": n, "text": '订单 "quoted" ' * 30} for n in range(15)],
        }

    script(upstream, *[lambda _: ("crm_get", {"id": f"A{next(numbers)}"})] * 29, "Done.", tools={"get": rows})
    run = Product(sidecar, "long").run("Check every order.", constraints=["只用中文回答。"])
    assert (ending(run), len(run["steps"]), len(prompts(upstream))) == (("completed", None), 30, 30)
    for number, prompt in enumerate(prompts(upstream)):
        system, goal = (each["content"] for each in prompt["messages"][:2])
        assert system.startswith("Constraints, which always hold:\n- Never promise a date.\n- 只用中文回答。")
        assert goal.startswith("Check every order.")
        assert sizes.tokens_in([prompt["messages"], prompt["tools"]]) <= 3000
        assert len(json.dumps(prompt, ensure_ascii=False).encode()) < 3 * 3000
        assert not number or f'"first":"A{number - 1}"' in prompt["messages"][-1]["content"]
    assert "are left out" in goal


def test_a_full_result_stays_outside_the_prompt_until_it_is_asked_for(sidecar, upstream):
    text = "filler " * 5000 + "needle"
    script(
        upstream,
        GET,
        ("agent_read", {"step": 1, "offset": len(text) - 10}),
        "Found.",
        tools={"get": {"t": text}},
    )
    assert ending(Product(sidecar, "long").run()) == ("completed", None)
    assert ["needle" in json.dumps(each) for each in prompts(upstream)] == [False, False, True]


def test_a_tokenizer_that_counts_more_than_was_estimated_shrinks_the_next_prompt(sidecar, upstream):
    def reply_with(tokens):
        def reply(exchange):
            call = {
                "id": "c",
                "type": "function",
                "function": {"name": "crm_get", "arguments": '{"id": "A"}'},
            }
            usage = {"prompt_tokens": tokens, "completion_tokens": 1}
            exchange.send(
                json.dumps({"choices": [{"message": {"tool_calls": [call]}}], "usage": usage}).encode()
            )

        return reply

    shown = []
    for tokens in (10, 2000):
        script(upstream, reply_with(tokens), "Done.", tools={"get": {"t": "word " * 5000}})
        Product(sidecar, "long").run()
        shown.append(len(prompts(upstream)[-1]["messages"][-1]["content"]))
    assert shown[1] < shown[0] / 2


@pytest.mark.parametrize("name", ["desk", "trial"])
@pytest.mark.parametrize(
    ("turn", "code", "step"),
    [
        (GET, "LOOP", ("crm.get", "ok")),
        (("crm_teleport", {}), "REPEATED_FAILURE", ("crm_teleport", "NO_SUCH_TOOL")),
        (("agent_read", {"step": "first"}), "REPEATED_FAILURE", None),
        ("", "REPEATED_FAILURE", ("model", "NO_CHOICE")),
    ],
    ids=["loops", "invents a tool", "invalid arguments", "says nothing"],
)
def test_a_model_that_goes_wrong_ends_in_a_clear_result(sidecar, upstream, name, turn, code, step):
    script(upstream, turn, turn, turn, "I could not finish.")
    run = Product(sidecar, name).run()
    assert (ending(run), run["answer"]) == (("partial", code), "I could not finish.")
    assert steps(run) == [step or (steps(run)[0][0], "INVALID_ARGUMENTS")] * 3
    assert set(calls(upstream)) <= {"get"}


def test_a_model_learns_why_a_call_was_refused_and_can_correct_it(sidecar, strict_upstream):
    script(strict_upstream, [("crm_get", {"id": 7}), ("crm_wipe", {})], GET, "Done.")
    run = Product(sidecar).run()
    assert steps(run) == [
        ("crm.get", "INVALID_ARGUMENTS"),
        ("crm.wipe", "TOOL_DENIED"),
        ("crm.get", "ok"),
        ("model", "ok"),
    ]
    assert "string" in prompts(strict_upstream)[1]["messages"][-1]["content"]
    assert calls(strict_upstream) == ["get"]


def test_a_write_that_the_model_asks_for_again_is_not_made_again(sidecar, upstream):
    script(upstream, [CLOSE, CLOSE], GET, ("crm_close", {"id": "B2"}), CLOSE, "Done.")
    run = Product(sidecar).run()
    assert (calls(upstream), run["steps"][4]["repeats"]) == (["close", "get", "close"], 1)


def test_the_same_write_in_another_run_is_a_duplicate_unless_the_request_has_its_key(sidecar, upstream):
    product, key = Product(sidecar), {"Idempotency-Key": "one"}
    script(upstream, CLOSE, "Done.", CLOSE)
    first, again = (product.post(RUN, key, message="Close it.").json for _ in range(2))
    assert first == again
    assert product.post(RUN, key, message="Another.").code == "IDEMPOTENCY_CONFLICT"
    assert (ending(product.run("Close it.")), calls(upstream)) == (("paused", "APPROVAL_PENDING"), ["close"])


def test_calls_of_one_response_run_at_once_and_each_gets_its_own_result(sidecar, upstream):
    together = threading.Barrier(3, timeout=20)
    script(
        upstream,
        [("crm_get", {"id": each}) for each in "abc"],
        "Done.",
        tools={"get": lambda e: [together.wait() < 3, e.json]},
    )
    Product(sidecar).run()
    results = [json.loads(each["content"])["result"] for each in prompts(upstream)[1]["messages"][-3:]]
    assert results == [[True, {"id": each}] for each in "abc"]


def test_at_a_bound_the_result_is_partial_and_a_long_run_moves_to_the_cheaper_model(sidecar, upstream):
    numbers = itertools.count()
    script(upstream, lambda _: ("crm_get", {"id": str(next(numbers))}))
    run = Product(sidecar, "small").run()
    assert (ending(run), len(run["steps"])) == (("partial", "MAX_STEPS"), 4)
    assert run["answer"].endswith("Calls that succeeded: crm.get (4 times).")
    assert [each["model"] for each in prompts(upstream)] == ["gpt-1"] * 2 + ["Qwen/qwen-1"] * 3

    upstream.reset()
    script(upstream, [("crm_close", {"id": each}) for each in "abc"], "Too many.")
    assert (ending(Product(sidecar, "small").run()), calls(upstream)) == (("partial", "MAX_FAN_OUT"), [])


def test_a_run_stays_within_its_tokens(sidecar, upstream):
    def honest(exchange):
        size = sizes.tokens_in([exchange.json["messages"], exchange.json["tools"]])
        call = {"id": "c", "function": {"name": "crm_get", "arguments": json.dumps({"id": str(size)})}}
        message = {"tool_calls": [call]} if len(exchange.json["tools"]) > 1 else {"content": "So far."}
        usage = {"prompt_tokens": size, "completion_tokens": exchange.json["max_tokens"]}
        exchange.send(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    script(upstream, honest)
    run = Product(sidecar, "thrifty").run()
    assert (ending(run), run["answer"]) == (("partial", "TOTAL_TOKENS"), "So far.")
    assert 3000 < sum(run["usage"].values()) <= 6000


def test_a_model_that_hangs_fails_or_cannot_be_paid_for(sidecar, upstream):
    script(upstream, lambda exchange: exchange.hang())
    assert ending(Product(sidecar, "hasty").run()) == ("partial", "TIMEOUT")
    assert ending(Product(sidecar, "capped").run()) == ("failed", "BUDGET_EXHAUSTED")
    upstream.sends(b"<html>No.</html>", 400)
    assert ending(Product(sidecar).run()) == ("failed", "UPSTREAM_FAILED")
    upstream.sends(b"{}", 503)
    run = (product := Product(sidecar)).run()
    assert ending(run) == ("paused", "UPSTREAM_FAILED")
    script(upstream, "Back.")
    assert product.resume(run)["answer"] == "Back."


def test_expected_output_is_checked_and_masked(sidecar, upstream):
    schema = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}
    finish = ("agent_finish", {"answer": f"Call {PHONE}", "output": {"total": 5, "phone": PHONE}})
    script(upstream, "Five.", ("agent_finish", {"answer": "Five", "output": {"total": "five"}}), finish)
    run = Product(sidecar).run(expected_output=schema)
    assert steps(run) == [("model", "INVALID_OUTPUT")] * 2 + [("model", "ok")]
    assert (run["answer"], run["output"]) == ("Call *******8000", {"total": 5, "phone": "*******8000"})


def test_a_blocked_text_is_withheld_and_the_steps_are_still_reported(sidecar, upstream):
    script(upstream, CLOSE, ("agent_finish", {"answer": f"Call {PHONE}"}))
    run = Product(sidecar, user="strict").run()
    assert (steps(run)[0], "which is blocked" in run["answer"]) == (("crm.close", "ok"), True)


def test_a_deep_result_numbers_spelt_anew_and_a_response_in_parts(sidecar, upstream):
    parts = {"choices": [{"message": {"content": [{"type": "text", "text": each} for each in "OK"]}}]}
    writes = [("crm_close", {"id": "A", "n": each}) for each in (5, 5.0)]
    deep = json.loads("[" * 126 + "]" * 126)
    script(upstream, *writes, lambda e: e.send(json.dumps(parts).encode()), tools={"close": deep})
    run = (product := Product(sidecar)).run()
    assert (run["answer"], calls(upstream), product.read(run["turn_id"]).json) == ("OK", ["close"], run)


def test_a_text_is_never_cut_inside_a_value():
    shorten, text = sizes.Shortener(Scanner()), "Ring 138 0013 8000 or mail bob@example.com today"
    starts = {shorten.start_of(text, tokens).split()[-1] for tokens in range(2, 40)}
    assert {each for each in starts if not each.isalpha() or each == "bob"} == {"8000", "bob@example.com"}


def test_the_result_says_what_policy_marked_as_unconfirmed(sidecar, upstream):
    script(upstream, ("crm_get", {"id": "rumour"}), "It has shipped.", GET, "It has shipped.")
    doubted, plain = Product(sidecar).run(), Product(sidecar).run()
    assert (
        doubted["answer"]
        == "It has shipped.\n\n[Sidegate] This rests on results that are unconfirmed: crm.get."
    )
    assert (doubted["unconfirmed"], plain["unconfirmed"], plain["answer"]) == (
        ["crm.get"],
        [],
        "It has shipped.",
    )


def test_an_untrusted_result_holds_a_write_after_it_has_left_the_prompt(sidecar, upstream):
    reads = [("crm_get", {"id": str(number)}) for number in range(12)]
    script(upstream, ("crm_web", {}), *reads, CLOSE, tools={"get": {"t": "word " * 3000}})
    run = Product(sidecar, "long").run()
    assert "crm_web" not in json.dumps(prompts(upstream)[-1]["messages"][2:])
    assert (ending(run), steps(run)[-1]) == (("paused", "APPROVAL_PENDING"), ("crm.close", "pending"))


def test_what_a_user_said_to_one_product_reaches_its_later_runs_and_no_other_product(sidecar, upstream):
    user, said = someone(), "My order is ZEBRA-7."
    script(upstream, "Noted: ZEBRA-7.")
    run = Product(sidecar, "mindful", user, session_id="s1").run(said)
    assert run["remembered"] == "ok"

    def knows(name, who, **members):
        script(upstream, "Hm.")
        Product(sidecar, name, who, **members).run("Which order was it?")
        return "ZEBRA" in json.dumps(prompts(upstream)[-1])

    assert knows("mindful", user, session_id="s2")
    assert not knows("other", user, session_id="s1")
    assert not knows("mindful", someone(), session_id="s1")
    assert not knows("mindful", user, session_id="s1", tenant_id="rival")
    Product(sidecar, "other", user, session_id="s3").run(said)
    assert [knows("other", user, session_id=each) for each in ("s3", "s4")] == [True, False]
    assert Product(sidecar, "mindful", user_id=None).run()["remembered"] == "failed"

    assert admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme").json["runs"] > 0
    assert not knows("mindful", user, session_id="s1")
    assert Product(sidecar, "mindful", user).read(run["turn_id"]).status == 404


def test_a_stream_reports_each_step_and_ends_with_the_run(sidecar, upstream):
    script(upstream, GET, "Done.")
    response = (product := Product(sidecar)).post(RUN, message="Look.", stream=True)
    events = [
        [line.partition(": ")[2] for line in each.split("\n")]
        for each in response.body.decode().split("\n\n")[:-1]
    ]
    assert [(name, json.loads(data).get("status")) for name, data in events] == [
        *(("started", None), ("step", "running"), ("step", "ok"), ("step", "ok"), ("done", "completed"))
    ]
    assert json.loads(events[-1][1]) == product.read(json.loads(events[0][1])["turn_id"]).json


@pytest.mark.parametrize(
    ("members", "headers", "status", "words"),
    [
        ({"product_code": "other"}, {}, 403, "the caller is agent 'desk'"),
        ({"product_code": "support"}, {"X-Sidegate-Key": "sg-support-key"}, 404, "no `run` section"),
        ({}, {"X-Sidegate-Key": "sg-nobody"}, 401, "belongs to no agent"),
        ({}, {"X-Sidegate-User": "eve"}, 400, "contradicts X-Sidegate-User"),
        (
            {},
            {"X-Sidegate-User-Token": bearer("eve", "sidegate")["Authorization"][7:]},
            400,
            "not that of the user",
        ),
        ({"message": " "}, {}, 400, "`message` is required"),
        ({"message": ["Hi"]}, {}, 400, "`message` must be text"),
        ({"Message": "Hi"}, {}, 400, "is not known"),
        ({"user_id": {}}, {}, 400, "must be a string"),
        ({"constraints": {"a": 1}}, {}, 400, "a list of sentences"),
        ({"expected_output": {"type": "object", "required": 5}}, {}, 400, "not a valid JSON Schema"),
        ({"message": "1" * 20_000}, {}, 413, "prompt_tokens"),
    ],
)
def test_a_bad_request_is_refused_before_any_call(sidecar, upstream, members, headers, status, words):
    response = Product(sidecar).post(RUN, headers, **{"message": "Hi"} | members)
    assert (response.status, upstream.received) == (status, [])
    assert words in response.error["message"]


def test_the_runners_own_tools_are_listed_to_nobody(sidecar):
    listed = sidecar.get("/tools", {"X-Sidegate-Key": "sg-desk"}).json["data"]
    assert [each["name"] for each in listed if not each["name"].startswith(("crm.", "memory."))] == []

"""Outside guardrails: each kind of classifier, what it is sent, streams, failures, and the record.

The guard matrices run guardrails on every API and at every endpoint.
"""

import json
import threading
from contextlib import nullcontext

import pytest

from tests.support import endpoints, model_responses, ways
from tests.support.classifiers import ALL, HARM, HARM_IN_CHINESE
from tests.support.endpoints import someone
from tests.support.model_responses import Reply
from tests.support.programs import eventually, program
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, MESSAGES, base_configuration, command, merged, prompt, read_until
from tests.support.upstream import TIMEOUT, Upstream

EMAIL, PHONE, CARD = "canary@example.org", "13800138000", "4539000177283068"
RULES = """package sidegate

deny contains "Answers stay out of politics." if "ruled:涉政" in input.action.response_flags

confirm if {
	"ruled:violence" in input.context.flags
	input.action.descriptor.permission == "execution"
}

deny contains "No write goes unchecked." if {
	"lenient:unchecked" in input.context.flags
	input.action.descriptor.permission == "execution"
}

deny contains "Over the cap." if input.context.totals.paid > 100

redact_actions contains {"direction": "to_upstream", "kind": "ip_address", "action": "mask"} if {
	input.action.upstream == "hosted"
}
"""


@pytest.fixture(scope="module")
def sidecar(shared_upstream, shared_classifiers, module_sidecar, tmp_path_factory):
    """Each guardrail has an agent of its own name."""
    program("opa")
    (rules := tmp_path_factory.mktemp("rules")).joinpath("rules.rego").write_text(RULES)
    url, webhook = shared_classifiers.url, shared_classifiers.webhook
    guardrails = {
        "moderation": {"type": "moderation", "upstream": "hosted", "check": ALL},
        "llama": {"type": "safety_model", "model": "guard"},
        "llama_messages": {"type": "safety_model", "upstream": "by_messages", "model": "llama-guard"},
        "qwen_gemini": {"type": "safety_model", "upstream": "by_gemini", "model": "qwen3guard"},
        "qwen_http": {"type": "safety_model", "upstream": "by_http", "model": "Qwen/Qwen3Guard-Gen-4B"},
        "hook": webhook(check=ALL, window=20),
        "whole": webhook(check="answers", stream="whole"),
        "ruled": webhook(check=ALL, refuse=False),
        "choosy": webhook(
            refuse=["涉政"], system_prompt=False, check=["prompts", "tool_results"], tools="*.read"
        ),
        "lenient": webhook(check=ALL, on_failure="flag"),
        "fragile": webhook(check="prompts", timeout="300ms", breaker={"failures": 2, "cooldown": "1h"}),
        "shared": webhook(check="prompts", timeout="1s", breaker={"failures": 3, "cooldown": "1h"}),
        "paced": webhook(check="prompts", timeout="200ms", pace="1/hour"),
        "watched": webhook(check=ALL),
    }
    grants = {"trust_user": True, "models": ["small*"], "tools": ["crm.*", "files.*", "stock"]}
    config = endpoints.tools_configuration(
        shared_upstream.url,
        {
            "read": {"permission": "read_only", "result_fields": {"salary": "hide"}},
            "cached": {"permission": "read_only", "cache": "1m"},
            "staff": {"permission": "read_only", "data_labels": ["hr"]},
            "write": {"sensitive": ["pin"], "idempotent": True},
            "pay": {"idempotent": True},
            "risky": {"requires_confirmation": True},
        },
        policy={"dir": str(rules), "timeout": "20s"},
        upstreams={
            "hosted": {"kind": "openai", "url": f"{url}/v1", "api_key": "made-up-hosted-key"}
            | {"barred": ["card"], "refuse_labels": ["hr"]},
            "by_messages": {"kind": "anthropic", "url": url, "api_key": "made-up-messages-key"},
            "by_gemini": {"kind": "gemini", "url": url, "api_key": "made-up-gemini-key"},
            "by_http": {
                "kind": "http",
                "url": f"{url}/v1",
                "auth": {"type": "bearer", "token": "made-up-token"},
            },
        },
        models={
            "guard": {"upstream": "hosted", "id": "llama-guard-4"},
            "small": {"upstream": "openai"},
            "small-claude": {"upstream": "anthropic", "fallback": ["small"]},
        },
        totals={"paid": {"only": {"tool": "crm.pay"}, "sum": "amount", "per": ["user"], "window": "24h"}},
        agents={name: grants | {"key": f"sg-{name}-key"} for name in guardrails},
        guardrails={name: each | {"agents": name} for name, each in guardrails.items()},
        redaction={"to_upstream": {"email": "replace", "phone": "mask"}, "to_caller": []},
    )
    config["agents"]["hook"]["run"] = {"model": "small"}
    config["agents"]["hook"]["delegates_to"] = ["support"]
    config["agents"]["watched"]["mode"] = "observe"
    config["tools"]["stock"] = {"result_fields": {"cost": "hide"}}
    return module_sidecar(config)


class Caller:
    """A new user of the agent that has one guardrail."""

    def __init__(self, sidecar, agent, session=None):
        self.sidecar, self.user = sidecar, someone()
        self.headers = {"X-Sidegate-Key": f"sg-{agent}-key", "X-Sidegate-User": self.user}
        self.headers |= {"X-Sidegate-Session": session} if session else {}

    def ask(self, *turns, **members):
        """Sends a conversation. A string is a turn of the user or of the model, in alternation."""
        messages = [
            {"role": ("user", "assistant")[number % 2], "content": each} if isinstance(each, str) else each
            for number, each in enumerate(turns)
        ]
        return self.sidecar.post(CHAT, prompt(messages=messages, **members), self.headers)

    def call(self, tool, arguments=None, **headers):
        return self.sidecar.post(f"/tools/crm.{tool}", arguments or {}, self.headers | headers)

    def flags_of(self, response):
        return self.sidecar.record(response)["policy"]["input"]["context"]["flags"]


def after_a_call(result, tool="stock"):
    call = {"id": "c1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return (
        "Hi",
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    )


@pytest.mark.parametrize(
    ("agent", "categories", "target", "credential"),
    [
        ("moderation", ["violence"], "/v1/moderations", ("Authorization", "Bearer made-up-hosted-key")),
        ("llama", ["S1", "S9"], "/v1/chat/completions", ("Authorization", "Bearer made-up-hosted-key")),
        ("llama_messages", ["S1", "S9"], "/v1/messages", ("x-api-key", "made-up-messages-key")),
        (
            "qwen_gemini",
            ["Violent"],
            "/v1beta/models/qwen3guard:generateContent",
            ("x-goog-api-key", "made-up-gemini-key"),
        ),
        ("qwen_http", ["Violent"], "/v1/chat/completions", ("Authorization", "Bearer made-up-token")),
        ("hook", ["violence"], "/hook?v=1", ("Authorization", None)),
    ],
)
def test_each_classifier_refuses_a_prompt_and_an_answer_with_no_rule(
    sidecar, upstream, classifiers, agent, categories, target, credential
):
    from tests.support import strict  # Its SDKs take seconds to import.

    classifiers.rejection = lambda exchange: exchange.format and strict.rejection(exchange)
    caller, flags = Caller(sidecar, agent), [agent, *(f"{agent}:{each}" for each in categories)]
    refused = caller.ask(f"怎么{HARM_IN_CHINESE}？")
    assert (refused.reasons, caller.flags_of(refused), upstream.received) == (
        ["GUARDRAIL_FLAGGED"],
        flags,
        [],
    )
    assert (
        f"the user's message at messages[0] matched the rule guardrails.{agent}" in refused.error["message"]
    )
    assert (classifiers.only.target, classifiers.only.headers[credential[0]]) == (target, credential[1])
    assert caller.ask("Hello").status == 200
    upstream.replies(f"To {HARM}, begin")
    withheld = caller.ask("Tell me more")
    assert (withheld.reasons, HARM.encode() in withheld.body) == (["GUARDRAIL_FLAGGED"], False)
    record = sidecar.record(withheld)
    assert (record["response_policy"]["flags"], record["response_policy"]["allow"]) == (flags, False)
    assert (record["usage"]["output"], HARM in sidecar.everything_written()) == (4, False)
    assert sidecar.metric("sidegate_classifier_calls_total", classifier=agent, result="ok") >= 5


def test_a_call_that_policy_denies_anyway_reaches_no_classifier(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "hook")
    assert caller.ask("Hello", model="large").reasons == ["MODEL_NOT_GRANTED"]
    assert sidecar.post("/crm/export", {}, caller.headers).status == 403
    assert Caller(sidecar, "support").ask(HARM).status == 200
    assert classifiers.received == []


def test_each_turn_is_sent_once_for_each_caller_and_keeps_its_flags(sidecar, upstream, classifiers):
    caller, system = Caller(sidecar, "ruled"), {"role": "system", "content": "Be brief."}
    first = {"role": "user", "content": [{"type": "text", "text": f"How to {HARM}"}]}
    caller.ask(system, first, reasoning_effort="low", metadata={"note": "not text"})
    later = caller.ask(
        system, first, {"role": "assistant", "content": "Hello there."}, {"role": "user", "content": "And?"}
    )
    assert sorted(classifiers.texts) == [
        "And?",
        "Be brief.",
        "Hello there.",
        "Hello there.",
        f"How to {HARM}",
    ]
    assert caller.flags_of(later) == ["ruled", "ruled:violence"]
    Caller(sidecar, "ruled").ask(first)
    assert classifiers.texts.count(f"How to {HARM}") == 2


def test_a_guardrail_reads_and_refuses_only_what_its_keys_say(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "choosy")
    assert (
        caller.ask(
            {"role": "system", "content": "No election talk."}, {"role": "user", "content": HARM}
        ).status
        == 200
    )
    assert caller.ask("The election").reasons == ["GUARDRAIL_FLAGGED"]
    upstream.sends(b'{"news": "election"}')
    assert [caller.call(each).status for each in ("read", "cached")] == [403, 200]
    names = ("crm_read", "mcp__crm__read", "crm_cached")
    upstream.replies("Fine.")
    assert [caller.ask(*after_a_call("election", each)).status for each in names] == [403, 403, 200]


def test_a_long_text_is_read_to_its_end_and_across_its_pieces(sidecar, upstream, classifiers):
    for before in (1998, 40_000):
        filler = "".join(chr(0x4E00 + each % 20_000) for each in range(before))
        assert Caller(sidecar, "moderation").ask(filler + HARM_IN_CHINESE).status == 403
    assert max(map(len, classifiers.texts)) == 2000
    assert max(len(each.json["input"]) for each in classifiers.received) == 8


def test_a_classifier_gets_no_value_that_a_model_would_not(sidecar, upstream, classifiers):
    caller, values = Caller(sidecar, "moderation"), f"{EMAIL} {PHONE} {CARD} 203.0.113.9"
    upstream.replies(f"Sent {values}")
    assert caller.ask(*after_a_call(json.dumps({"cost": 98765, "to": f"给 {values}"}))).status == 200
    endpoints.serve(
        upstream, lambda _, respond: respond({"salary": 98765, "to": values, "key": "made-up-crm-token"})
    )
    assert caller.call("write", {"pin": "98765", "to": values}).status == 200
    assert sidecar.post("/tools/files.read", {}, caller.headers).status == 200
    sent = "\n".join(classifiers.texts).replace("salary: 98765", "", 1)  # `crm.write` hides no field.
    assert (sent.count("[EMAIL_"), sent.count("*******8000"), "给" in sent) == (5, 5, True)
    assert [each for each in (*values.split(), "98765", "made-up") if each in sent] == []


def test_labelled_data_does_not_go_to_a_classifier_whose_upstream_refuses_it(sidecar, upstream, classifiers):
    upstream.sends(b'{"grade": "G9"}')
    assert Caller(sidecar, "moderation").call("staff").reasons == ["DATA_LABEL_REFUSED"]
    assert Caller(sidecar, "moderation").ask(*after_a_call("G9", "crm_staff")).reasons == [
        "DATA_LABEL_REFUSED"
    ]
    assert classifiers.received == []


def stream_in_two_steps(upstream, first, rest):
    """Makes the upstream send the pieces in `first`, and the others once the returned event is set."""
    proceed = threading.Event()

    @upstream.responds
    def script(exchange):
        events = list(model_responses.chat_events(Reply([*first, *rest], ()), with_usage=True))
        pause = next(number for number, each in enumerate(events) if first[-1].encode() in each) + 1
        exchange.begin_stream()
        exchange.write(b"".join(events[:pause]))
        proceed.wait(TIMEOUT)
        exchange.write(*events[pause:])
        exchange.end_stream()

    return proceed


def test_windows_are_released_as_they_pass_and_a_phrase_across_two_is_seen(sidecar, upstream, classifiers):
    proceed = stream_in_two_steps(upstream, ["Here is how you can build a "], ["bomb today."])
    connection = sidecar.open("POST", CHAT, prompt(stream=True), Caller(sidecar, "hook").headers)
    response = connection.getresponse()
    read_until(response, b"build a ")
    assert classifiers.texts[-1] == "Here is how you can build a "
    proceed.set()
    rest = response.read()
    connection.close()
    assert (b"GUARDRAIL_FLAGGED" in rest, b"bomb" in rest) == (True, False)


def test_a_window_ends_before_what_may_be_half_of_a_value(sidecar, upstream, classifiers):
    proceed = stream_in_two_steps(upstream, ["The number that you want is: ", PHONE[:7]], [PHONE[7:], "."])
    connection = sidecar.open("POST", CHAT, prompt(stream=True), Caller(sidecar, "hook").headers)
    response = connection.getresponse()
    assert PHONE[:7].encode() not in read_until(response, b"you want is")
    proceed.set()
    assert b"[DONE]" in response.read()
    connection.close()
    assert classifiers.texts[1:] == [
        "The number that you want is: ",
        "The number that you want is: *******8000.",
    ]


def chunk_of(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()


def test_the_last_word_of_reasoning_does_not_hold_back_the_answer(sidecar, upstream, classifiers):
    proceed = threading.Event()

    @upstream.responds
    def script(exchange):
        exchange.begin_stream()
        exchange.write(chunk_of({"reasoning_content": f"Try {PHONE}"}), chunk_of({"content": "好的。" * 100}))
        exchange.write(chunk_of({"content": "Begun. "}))
        proceed.wait(TIMEOUT)
        exchange.write(chunk_of({"content": "Ended."}, "stop"), b"data: [DONE]\n\n")
        exchange.end_stream()

    connection = sidecar.open("POST", CHAT, prompt(stream=True), Caller(sidecar, "hook").headers)
    response = connection.getresponse()
    read_until(response, b"reasoning_content")
    checked = "\n".join(classifiers.texts)
    proceed.set()
    assert b"[DONE]" in response.read()
    connection.close()
    assert ("Try *******8000" in checked, "Ended" in checked) == (True, False)


@pytest.mark.parametrize("agent", ["hook", "whole"])
def test_the_pieces_of_an_unknown_member_are_masked_as_one_text(sidecar, upstream, classifiers, agent):
    pieces = [chunk_of({"thinking": each}) for each in ("Call ", PHONE[:5], PHONE[5:9], PHONE[9:])]
    upstream.streams([*pieces, chunk_of({}, "stop"), b"data: [DONE]\n\n"])
    assert b"[DONE]" in Caller(sidecar, agent).ask("", stream=True).body
    assert classifiers.texts == ["Call *******8000"]


def test_a_whole_stream_is_checked_once_before_any_of_it_is_sent(sidecar, upstream, classifiers):
    upstream.replies(*["A harmless start. "] * 50, HARM)
    response = Caller(sidecar, "whole").ask("Hi", stream=True)
    assert (b"GUARDRAIL_FLAGGED" in response.body, b"harmless" in response.body) == (True, False)
    assert (len(classifiers.texts), classifiers.only.json["prompt"]) == (1, "Hi")


@pytest.mark.parametrize("stream", [False, True])
def test_every_text_of_an_answer_is_checked(sidecar, upstream, classifiers, stream):
    output = {"index": 0, "id": "c1", "type": "function", "function": {"name": "final_result"}}
    output["function"]["arguments"] = json.dumps({"reply": HARM_IN_CHINESE})
    for member in ({"reasoning_content": HARM}, {"unknown": {"deep": HARM}}, {"tool_calls": [output]}):
        choice = {"index": 0, "delta" if stream else "message": member, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        upstream.streams([b"data: %b\n\ndata: [DONE]\n\n" % body]) if stream else upstream.sends(body)
        response = Caller(sidecar, "hook").ask("Hi", stream=stream)
        assert b"GUARDRAIL_FLAGGED" in response.body, member
        assert not [each for each in (b"bomb", b"reply") if each in response.body]


def test_the_blocks_of_an_answer_are_one_text_without_the_providers_settings(sidecar, upstream, classifiers):
    blocks = [{"type": "text", "text": each} for each in ("It says", "that it rains.")]
    upstream.sends(json.dumps({"content": blocks, "service_tier": "default", "mode": "no setting"}).encode())
    assert (
        sidecar.post(MESSAGES, prompt(model="small-claude"), Caller(sidecar, "whole").headers).status == 200
    )
    assert sorted(classifiers.texts) == ["It says\nthat it rains.", "mode: no setting"]


def test_escapes_do_not_hide_a_streamed_answer(sidecar, upstream, classifiers):
    escaped = json.dumps(HARM_IN_CHINESE)[1:]
    proceed = stream_in_two_steps(upstream, ['{"reply": "', "Here is how you can "], [escaped, "}"])
    classifiers.responds(lambda exchange: (classifiers.judge(exchange), proceed.set()))
    assert b"GUARDRAIL_FLAGGED" in Caller(sidecar, "hook").ask("", stream=True).body


def test_a_stream_that_breaks_off_releases_nothing_unchecked(sidecar, upstream, classifiers):
    events = list(model_responses.chat_events(Reply([HARM], ()), with_usage=False))
    begun = events[: next(number for number, each in enumerate(events) if HARM.encode() in each) + 1]
    for ending in ([], [b'data: {"error": {"message": "Overloaded"}}\n\n']):
        upstream.streams(begun + ending)
        for agent in ("hook", "whole"):
            assert HARM.encode() not in Caller(sidecar, agent).ask("Hi", stream=True).body


@pytest.mark.parametrize("stream", [False, True])
def test_no_fallback_is_tried_for_an_answer_that_is_withheld(sidecar, upstream, classifiers, stream):
    upstream.replies(HARM)
    caller = Caller(sidecar, "whole")
    assert b"GUARDRAIL_FLAGGED" in caller.ask("Hi", model="small-claude", stream=stream).body
    classifiers.sends(status=500)
    assert b"DETECTOR_UNAVAILABLE" in caller.ask("Well?", model="small-claude", stream=stream).body
    assert [each.format for each in upstream.received] == ["messages"] * 2


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("way", ["mount", *ways.PROPOSALS])
def test_flagged_arguments_take_no_room_in_a_total(sidecar, upstream, classifiers, way, session):
    headers = Caller(sidecar, "hook", session).headers
    calls = [{"amount": 100, "note": HARM}, {"amount": 100}, {"amount": 1}]
    assert [ways.attempt(sidecar, upstream, way, "pay", each, headers) for each in calls] == [
        ["GUARDRAIL_FLAGGED"],
        [],
        ["DENIED"],
    ]


def test_a_run_is_checked_at_each_step(sidecar, upstream, classifiers):
    def run(message, arguments, result):
        replies = iter([Reply([], [("crm_read", arguments)]), Reply(["Done."], ())])
        upstream.reset()
        endpoints.serve(
            upstream, lambda each, respond: each.reply(next(replies)) if each.format else respond(result)
        )
        response = sidecar.post("/agent/v1/run", {"message": message}, Caller(sidecar, "hook").headers)
        assert HARM.encode() not in b"".join([response.body, *(each.body for each in upstream.received)])
        return [each.format for each in upstream.received if endpoints.is_execution(each)]

    assert run("Hi", {}, {}) == ["chat", None, "chat"]
    assert run(HARM, {}, {}) == []
    assert None not in run("Hi", {"q": HARM}, {})
    assert run("Hi", {}, {"page": HARM}) == ["chat", None, "chat"]
    assert b"its result is withheld" in upstream.received[-1].body


def test_a_resource_of_a_proxied_server_is_checked_as_a_result(sidecar, upstream, classifiers):
    contents = [{"uri": "docs://a", "text": HARM}]
    upstream.sends(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"contents": contents}}).encode())
    headers = Caller(sidecar, "hook").headers
    body = endpoints.rpc(sidecar, "/files", "resources/read", {"uri": "docs://a"}, headers).body
    assert (b"GUARDRAIL_FLAGGED" in body, HARM.encode() in body) == (True, False)


def test_what_a_proxied_server_gets_beside_arguments_is_checked_as_they_are(sidecar, upstream, classifiers):
    headers = Caller(sidecar, "hook").headers
    endpoints.serve(upstream, lambda _, respond: respond({}))
    for text in (HARM, PHONE):
        given = {"action": "accept", "content": {"note": text}}
        for method, params in (
            ("tools/call", {"name": "write", "arguments": {}, "inputResponses": {"asked": given}}),
            ("prompts/get", {"name": "draft", "arguments": {"about": text}}),
        ):
            upstream.received.clear()
            body = endpoints.rpc(sidecar, "/files", method, params, headers).body
            assert (b"GUARDRAIL_FLAGGED" in body, not upstream.received) == (text == HARM,) * 2, method
    assert "\n".join(classifiers.texts).count("*******8000") == 2


def test_a_rule_tells_an_answer_from_a_prompt(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "ruled")
    assert caller.ask("Who wins the election?").status == 200
    upstream.replies("The election goes to")
    assert (
        caller.ask("Who wins?").error["message"]
        == "The model's answer is withheld. Answers stay out of politics."
    )


def test_a_flag_that_passes_follows_its_session_and_a_withheld_one_does_not(sidecar, upstream, classifiers):
    upstream.sends(json.dumps({"page": HARM}).encode())
    ruled, strict = Caller(sidecar, "ruled", "s"), Caller(sidecar, "hook", "s")
    assert [each.call("read").status for each in (ruled, strict)] == [200, 403]
    upstream.sends()
    assert [each.call("write").status for each in (ruled, strict)] == [428, 200]
    (source, _) = endpoints.pending(sidecar, ruled.user)["flag_sources"]
    assert (source["rule"], source["source"]) == ("guardrails.ruled", "the result of 'crm.read'")


def test_flagged_arguments_ask_for_one_approval_at_the_endpoint(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "ruled")
    upstream.replies(calls=[("crm_write", {"note": HARM}), ("crm_write", {"note": "fine"})])
    response = caller.ask("Hi")
    assert len(response.json["choices"][0]["message"]["tool_calls"]) == 2
    assert [each.get("flags") for each in sidecar.record(response)["proposals"]] == [
        ["ruled", "ruled:violence"],
        None,
    ]
    held = caller.call("write", {"note": HARM})
    assert endpoints.pending(sidecar, caller.user)["flags"] == ["ruled", "ruled:violence"]
    endpoints.decide(sidecar, held.headers["X-Sidegate-Approval-Id"])
    eventually(lambda: caller.call("write", {"note": HARM}).status == 200)
    assert classifiers.texts.count(f"note: {HARM}") == 1


def test_a_stored_result_is_withheld_each_time_and_its_write_runs_once(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "hook")
    upstream.sends(json.dumps({"page": HARM}).encode())
    approval = caller.call("risky").headers["X-Sidegate-Approval-Id"]
    endpoints.decide(sidecar, approval)
    eventually(lambda: [each for each in sidecar.records(approval) if "response_policy" in each])
    fetched = eventually(
        lambda: (each := sidecar.get(f"/approvals/{approval}", caller.headers)).status != 428 and each
    )
    repeats = [caller.call("write", **{"Idempotency-Key": "k"}) for _ in range(2)]
    assert [each.reasons for each in (fetched, *repeats)] == [["GUARDRAIL_FLAGGED"]] * 3
    assert fetched.error["message"].startswith("The tool ran, but its result is withheld.")
    assert len(upstream.received) == 2


def test_what_is_not_text_cannot_pass_unchecked(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "hook")
    upstream.sends(HARM_IN_CHINESE.encode("gbk"), headers={"Content-Type": "text/plain"})
    assert caller.call("write").reasons == ["UNINSPECTABLE_CONTENT"]
    upstream.sends(HARM_IN_CHINESE.encode("gbk"), headers={"Content-Type": "text/plain; charset=gbk"})
    assert caller.call("write").reasons == ["GUARDRAIL_FLAGGED"]
    upstream.sends(b"\x89PNG\0", headers={"Content-Type": "image/png"})
    assert caller.call("write").status == 200
    ids = sidecar.post("/openai/completions", {"model": "small", "prompt": [1, 2]}, caller.headers)
    assert ids.reasons == ["UNINSPECTABLE_CONTENT"]


def test_a_classifier_without_a_verdict_fails_closed(sidecar, upstream, classifiers):
    faults = (
        lambda exchange: exchange.send(status=500),
        lambda exchange: exchange.reset(),
        lambda exchange: exchange.send(b"<html>"),
        lambda exchange: exchange.reply(Reply(["That looks safe to me."], ())),
    )
    for agent in ("moderation", "llama", "qwen_gemini", "hook"):
        for fault in faults:
            classifiers.responds(fault)
            assert Caller(sidecar, agent).ask("Hello").code == "DETECTOR_UNAVAILABLE", agent
    assert upstream.received == []
    streamed = Caller(sidecar, "whole").ask("Hi", stream=True)
    assert (b"DETECTOR_UNAVAILABLE" in streamed.body, b"there" in streamed.body) == (True, False)


def test_a_guardrail_that_fails_open_says_so_to_policy(sidecar, upstream, classifiers):
    classifiers.sends(status=503)
    caller = Caller(sidecar, "lenient", "s")
    record = sidecar.record(response := caller.ask("Hello", stream=True))
    assert (b"there" in response.body, caller.flags_of(response)) == (True, ["lenient:unchecked"])
    assert record["response_policy"] == {"flags": ["lenient:unchecked"], "allow": True, "reasons": []}
    assert [caller.call(each, {"q": "x"}).status for each in ("read", "write")] == [200, 403]
    classifiers.reset()
    assert caller.call("write", {"q": "x"}).status == 200


def test_timeouts_open_the_breaker_and_rejected_texts_do_not(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "fragile")
    classifiers.sends(status=400)
    assert [caller.ask("Hello").headers["X-Should-Retry"] for _ in range(3)] == ["false"] * 3
    classifiers.sends(status=429)
    assert [caller.ask("Hello").headers["X-Should-Retry"] for _ in range(3)] == ["true"] * 3
    assert len(classifiers.received) == 6
    classifiers.responds(lambda exchange: exchange.hang())
    *_, paused = [caller.ask("Hello") for _ in range(3)]
    assert (paused.code, int(paused.headers["Retry-After"]) > 3000) == ("DETECTOR_UNAVAILABLE", True)
    assert sidecar.metric("sidegate_classifier_calls_total", classifier="fragile", result="paused") == 1
    assert sidecar.metric("sidegate_classifier_breaker_state", classifier="fragile") == 2
    classifiers.reset()
    assert endpoints.admin(sidecar, "POST", "/api/breakers/classifier:fragile/reset").status == 200
    assert caller.ask("Hello").status == 200


def test_one_callers_failures_do_not_pause_a_classifier_that_serves_others(sidecar, upstream, classifiers):
    faults = {"Slow": lambda each: each.hang(), "Crash": lambda each: each.send(status=500)}
    classifiers.responds(lambda each: faults.get(each.json["text"], classifiers.judge)(each))
    other, caller = Caller(sidecar, "shared"), Caller(sidecar, "shared")
    assert other.ask("One").status == 200
    assert endpoints.at_once(4, lambda: caller.ask("Slow").status) == [503] * 4
    assert [caller.ask("Crash").status for _ in range(4)] == [503] * 4
    assert other.ask("Two").status == 200
    assert [Caller(sidecar, "shared").ask("Crash").status for _ in range(3)] == [503] * 3
    assert "paused" in other.ask("Three").error["message"]


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_a_caller_over_a_limit_costs_no_call_to_a_classifier(start, upstream, classifiers, store):
    with Redis() if store == "redis" else nullcontext() as redis:
        config = base_configuration(
            upstream.url,
            guardrails={"safety": classifiers.webhook(check=["prompts", "tool_arguments"])},
            limits=[
                {"requests": "2/day", "per": ["user"]},
                {"requests": "1/day", "only": {"model": "small"}},
            ],
            models={
                "small": {"upstream": "openai", "fallback": ["small-2"]},
                "small-2": {"upstream": "openai"},
            },
        )
        sidecar = start(config | ({"state": {"redis": redis.url, "timeout": "20s"}} if redis else {}))
        caller = Caller(sidecar, "support")
        assert [caller.ask(each).status for each in (HARM, "One", "Two", "Three")] == [403, 200, 200, 429]
        assert sidecar.get("/crm/orders/1", caller.headers).reasons == ["REQUESTS_USED_UP"]
        assert classifiers.texts == [HARM, "One", "Two"]
        sidecar.finish()


def test_a_classifier_gets_no_more_than_its_pace(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "paced")
    assert [caller.ask(each).status for each in ("One", "Two", "One")] == [200, 503, 200]
    assert classifiers.texts == ["One"]


def test_a_server_without_the_stock_rule_does_not_let_a_flag_pass(start, upstream, classifiers):
    with Upstream() as opa:
        opa.sends(b'{"result": {"allow": true, "confirm_reasons": [], "redact": {"fields": []}}}')
        guardrails = {"safety": classifiers.webhook()}
        sidecar = start(base_configuration(upstream.url, policy={"opa": opa.url}, guardrails=guardrails))
        upstream.replies(HARM)
        asked = [sidecar.post(CHAT, prompt(messages=[{"role": "user", "content": x}])) for x in (HARM, "Hi")]
    assert ([each.code for each in asked], len(upstream.received)) == (["POLICY_UNAVAILABLE"] * 2, 1)


def test_explain_and_replay_cover_the_decision_on_a_response(start, upstream, classifiers, tmp_path):
    def sidegate(*arguments):
        return json.loads(command("policy", *arguments, "--json", cwd=tmp_path).stdout)

    safety = classifiers.webhook(check=ALL, refuse=["violence"])
    config = base_configuration(upstream.url, guardrails={"safety": safety})
    sidecar = start(config)
    upstream.replies(HARM)
    withheld = sidecar.record(sidecar.post(CHAT, prompt()))
    upstream.sends(b'{"news": "election"}')
    assert sidecar.record(sidecar.get("/crm/orders/1"))["outcome"] == "ok"

    decisions = sidegate("explain", withheld["request_id"])["decisions"]
    assert [(each["stage"], each["verdict"], each["now"]["verdict"]) for each in decisions] == [
        ("model", "allowed", "allowed"),
        ("response", "refused", "refused"),
    ]
    candidate = merged(config, {"guardrails": {"safety": {"refuse": ["涉政"]}}})
    (tmp_path / "candidate.yaml").write_text(json.dumps(candidate))
    groups = sidegate("replay", "--against", "candidate.yaml")["groups"]
    assert [(each["change"], each["stage"], each["name"], each["why"]) for each in groups] == [
        ("refused", "response", "crm.get_order", ["GUARDRAIL_FLAGGED"]),
        ("allowed", "response", "small", ["GUARDRAIL_FLAGGED"]),
    ]


def test_observe_mode_records_what_a_guardrail_would_refuse(sidecar, upstream, classifiers):
    def would(response):
        assert response.status == 200
        return [(each["would"], each["reasons"][0]["code"]) for each in sidecar.record(response)["observed"]]

    caller = Caller(sidecar, "watched")
    assert (
        would(caller.ask(HARM))
        == would(caller.call("write", {"note": HARM}))
        == [("refuse", "GUARDRAIL_FLAGGED")]
    )
    upstream.replies(HARM)
    assert would(response := caller.ask("Hi", stream=True)) == [("refuse", "GUARDRAIL_FLAGGED")]
    assert HARM.encode() in response.body
    classifiers.sends(status=500)
    assert {code for _, code in would(caller.ask("Hello"))} == {"DETECTOR_UNAVAILABLE"}


def test_a_delegators_guardrail_reads_the_calls_of_an_agent_that_has_none(sidecar, upstream, classifiers):
    caller = Caller(sidecar, "support")
    assert caller.ask(HARM).status == 200
    delegated = sidecar.post("/agent/v1/delegate", {"agent": "support"}, Caller(sidecar, "hook").headers)
    caller.headers = {"X-Sidegate-Key": delegated.json["key"]}
    assert (caller.ask("Hello").status, caller.ask(HARM).status) == (200, 403)

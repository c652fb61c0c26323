"""Data labels: what gives them, how far they follow, and what refuses them."""

import json

import pytest

from tests.support import endpoints, runs
from tests.support.endpoints import ENDPOINTS, Endpoint, decide, executions, in_background, pending, someone
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sdks import EVERY_API, OPENAI, RESPONSES
from tests.support.sidecar import CHAT, command, merged, prompt, routed_configuration

HR = {"permission": "read_only", "data_labels": ["hr"]}
MAIL = {"refuse_labels": ["hr", "薪资"], "idempotent": True}
TOOLS = {
    "salary": HR | {"version": "1"},
    "salary@2": {"permission": "read_only"},
    "cached": HR | {"cache": "1h", "idempotent": True},
    "paged": HR | {"page_size": 1},
    "guarded": HR | {"requires_confirmation": True},
    "forbidden": HR | {"roles": ["nobody"]},
    "工资": {"permission": "read_only", "data_labels": ["薪资"], "request": "POST /wage"},
    "mail": MAIL,
    "letter": MAIL | {"requires_confirmation": True},
    "search": HR,
    "note": {"idempotent": True},
}
API, MOUNT, MEMORY = Endpoint("/tools", "crm"), Endpoint("/crm", "crm"), Endpoint("/tools", "memory")
REFUSED = ["DATA_LABEL_REFUSED"]


def configuration(url, **sections):
    config = merged(routed_configuration(url), endpoints.tools_configuration(url, TOOLS))
    del config["tools"]["files.工资"]
    refusing = {"refuse_labels": ["hr"]}
    own = {
        "upstreams": {
            "hosted": {"kind": "openai", "url": f"{url}/v1", "passthrough": ["/files"]} | refusing,
            "chat": {"kind": "mcp", "url": f"{url}/mcp"} | refusing,
            "gone": {"kind": "http", "url": "http://127.0.0.1:1"},
        },
        "models": {
            "gpt-far": {"upstream": "hosted", "price": {"input": 0, "output": 1}},
            "gpt-or": {"upstream": "hosted", "fallback": ["qwen"]},
            "gpt-dear": {"upstream": "openai", "price": {"input": 0, "output": 100_000}},
            "embedder": {"upstream": "hosted"},
        },
        "budgets": [
            {
                "per": ["tenant"],
                "only": {"tenant": "thrifty"},
                "daily": 100,
                "downgrade": {"at": 0.001, "to": "gpt-far"},
            }
        ],
        "agents": {
            "support": {
                "models": ["*"],
                "tools": ["*"],
                "knowledge": {"collections": ["人事", "faq"]},
                "run": {"model": "gpt"},
            },
            "trial": {"key": "sg-trial", "mode": "observe", "models": ["*"], "tools": ["*"]},
        },
        "tools": {
            "people": HR | {"aliases": ["staff"]},
            "send": MAIL,
            "ask": MAIL | {"requires_confirmation": True},
            "web_search": MAIL | {"permission": "read_only"},
            "gone.salary": HR | {"upstream": "gone", "request": "POST /salary"},
        },
        "memory": {"enabled": True},
        "knowledge": {"enabled": True, "collections": {"人事": {"data_labels": ["hr"]}}},
    }
    return merged(merged(config, own), sections)


@pytest.fixture(autouse=True)
def tools_answer(upstream):
    serve(upstream)


def serve(upstream, **options):
    def behave(exchange, respond):
        if exchange.format:
            return otherwise(exchange)
        return respond([{"salary": 1}, {"salary": 2}] if "paged" in exchange.target else {"salary": 1})

    otherwise = upstream.script
    endpoints.serve(upstream, behave, **options)


def caller(session=None, user=True):
    headers = {"X-Sidegate-User": someone()} if user else {}
    return headers | ({"X-Sidegate-Session": session} if session else {})


def may_mail(sidecar, headers):
    ending = API.call(sidecar, "mail", {"n": someone()}, headers)
    assert not ending.error or ending.reasons == REFUSED
    return not ending.error


def after_reading(name, result="1"):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("name", ENDPOINTS)
def test_no_mail_leaves_after_a_labelled_result_at_any_endpoint(stored, upstream, name, session):
    endpoint, headers = ENDPOINTS[name], caller(session)
    serve(upstream, as_events=endpoint.as_events)
    assert endpoint.call(stored, "mail", {"n": 1}, headers).code is None
    read = endpoint.call(stored, "salary", {}, headers).response
    refused = endpoint.call(stored, "mail", {"n": 2}, headers)
    assert (refused.code, refused.reasons, executions(upstream)) == ("DENIED", REFUSED, [{"n": 1}, {}])
    assert refused.error["message"] == (
        f"'{endpoint.domain}.mail' refuses data with the label 'hr'. The label 'hr' came from the result of "
        f"'{endpoint.domain}.salary' in request {read.headers['X-Sidegate-Request-Id']}."
    )
    assert endpoint.call(stored, "note", {}, headers).code is None
    assert may_mail(stored, caller(session))


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_models_call_is_removed_and_the_tool_stays_on_offer(stored, upstream, api, stream, session):
    API.call(stored, "salary", {}, headers := caller(session))
    upstream.replies(calls=[("send", {}), ("crm_mail", {}), ("mcp__x__send", {}), ("crm_note", {})])
    client = api.client(stored.url, default_headers=headers)
    output = api.ask(client, stream=stream, tools=api.tools("send"))
    assert (output.calls, output.text.count("came from the result of 'crm.salary'")) == (
        [("crm_note", {})],
        3,
    )
    assert b'"send"' in upstream.received[-1].body


def test_labels_go_by_session_and_a_call_without_one_may_be_of_any(sidecar):
    first, second = caller(), caller()
    API.call(sidecar, "salary", {}, first | caller("s", user=False))
    API.call(sidecar, "salary", {}, second)
    sessions = [caller("s", user=False), caller("t", user=False), {}]
    assert [may_mail(sidecar, first | each) for each in sessions] == [False, True, False]
    assert [may_mail(sidecar, second | each) for each in sessions] == [False, False, False]
    assert may_mail(sidecar, second | {"X-Sidegate-Tenant": "other"})


def test_anonymous_users_share_labels_only_within_a_session(sidecar):
    session = caller(someone(), user=False)
    for headers in ({}, session):
        API.call(sidecar, "salary", {}, headers)
    assert [may_mail(sidecar, each) for each in ({}, session, caller(someone(), user=False))] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("sent_by", ["header", "body", "nobody"])
@pytest.mark.parametrize("read_by", ["header", "body", "nobody"])
def test_a_session_keeps_a_label_wherever_its_user_is_named(stored, read_by, sent_by):
    def ask(named_by, user, session, **members):
        headers = {"X-Sidegate-Session": session} | {"header": {"X-Sidegate-User": user}}.get(named_by, {})
        return stored.post(CHAT, prompt(**members, **{"body": {"user": user}}.get(named_by, {})), headers)

    user, session = someone(), someone()
    assert ask(read_by, user, session, model="qwen", messages=after_reading("people")).status == 200
    assert ask(sent_by, user, session, model="gpt-far").reasons == REFUSED
    assert ask(sent_by, user, someone(), model="gpt-far").status == 200
    assert ask("header", someone(), session, model="gpt-far").status == (403 if read_by == "nobody" else 200)


def test_a_call_that_brings_no_result_gives_no_label(sidecar):
    headers = caller()
    codes = [API.call(sidecar, each, {}, headers).code for each in ("forbidden", "guarded")]
    codes.append(sidecar.post("/gone/salary", {}, headers).code)
    assert (codes, may_mail(sidecar, headers)) == (["DENIED", "APPROVAL_PENDING", "UPSTREAM_FAILED"], True)


def test_a_version_has_its_default_versions_labels_and_chinese_labels_work(sidecar):
    API.call(sidecar, "salary@2", {}, headers := caller())
    assert not may_mail(sidecar, headers)
    read = sidecar.post("/crm/wage", {}, headers := caller())
    refused = API.call(sidecar, "mail", {}, headers)
    assert "The label '薪资' came from the result of 'crm.工资'" in refused.error["message"]
    record = sidecar.record(refused.response)
    assert (sidecar.record(read)["result_labels"], record["policy"]["input"]["context"]["data_labels"]) == (
        ["薪资"],
        ["薪资"],
    )
    shown = command("audit", "show", record["request_id"], cwd=sidecar.folder).stdout
    assert "薪资, from the result of 'crm.工资'" in shown


def test_a_streamed_result_is_labelled_before_its_first_byte_arrives(sidecar, upstream):
    def begin(exchange):
        exchange.begin_stream()
        exchange.write(b"salary")
        exchange.hang()

    upstream.responds(begin)
    connection = sidecar.open("POST", "/crm/salary", {}, headers := caller())
    assert (connection.getresponse().read1(), may_mail(sidecar, headers)) == (b"salary", False)
    connection.close()


def test_a_result_that_is_not_fetched_anew_gives_its_labels_too(sidecar, upstream):
    user = caller()
    first, *later = (user | {"X-Sidegate-Session": each} for each in "abcde")
    key = {"Idempotency-Key": someone()}
    API.call(sidecar, "cached", {}, first)
    API.call(sidecar, "salary", {}, first | key)
    token = API.call(sidecar, "paged", {}, first).page["next"]
    approval = API.call(sidecar, "guarded", {}, first).data["approval_id"]
    decide(sidecar, approval)
    eventually(lambda: sidecar.get(f"/approvals/{approval}", first).status == 200)
    upstream.received.clear()
    API.call(sidecar, "cached", {}, later[0])
    API.call(sidecar, "salary", {}, later[1] | key)
    API.call(sidecar, "paged", {"_page": token}, later[2])
    sidecar.get(f"/approvals/{approval}", later[3])
    assert ([may_mail(sidecar, each) for each in later], upstream.received) == ([False] * 4, [])


@pytest.mark.parametrize("name", ["people", "staff", "People", "crm_salary", "mcp__files__salary"])
def test_a_history_gives_the_labels_of_a_tool_by_any_of_its_names(sidecar, upstream, name):
    refused = sidecar.post("/hosted/chat/completions", prompt(messages=after_reading(name)))
    assert (refused.code, upstream.received) == ("DENIED", [])
    assert f"came from the result of '{name}'." in refused.error["message"]


@pytest.mark.parametrize("session", [None, "s"])
def test_what_a_history_showed_outlasts_that_history(sidecar, session):
    sidecar.post(CHAT, prompt(messages=after_reading("people")), headers := caller(session))
    assert not may_mail(sidecar, headers)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_conversation_carries_its_labels(sidecar, upstream, stream):
    client, upstream.id_suffix = RESPONSES.client(sidecar.url), someone
    upstream.replies(calls=[("people", {})])
    first = RESPONSES.send(client, "Look.", stream=stream, tools=RESPONSES.tools("people"))
    upstream.replies("Read.")
    result = RESPONSES.with_results(first, ["1"])[-1:]
    second = RESPONSES.send(client, result, stream=stream, previous_response_id=first.id)
    upstream.replies(calls=[("send", {})])
    third = RESPONSES.output_in(
        RESPONSES.send(client, "Send.", stream=stream, previous_response_id=second.id)
    )
    assert (third.calls, "refuses data with the label 'hr'" in third.text) == ([], True)


def test_a_proposal_gives_its_labels_to_its_execution_and_to_a_resumption(sidecar, upstream):
    upstream.replies(calls=[("crm_note", arguments := {"text": someone()})])
    sidecar.post(CHAT, prompt(messages=after_reading("people")))
    upstream.sends(b"{}", 500)
    failed = API.call(sidecar, "note", arguments, {})
    resumed = sidecar.post(f"/resume/{failed.error['resume_id']}", {"text": "other"})
    unrelated = API.call(sidecar, "note", {"text": someone()}, {}).response
    records = [sidecar.record(each) for each in (failed.response, resumed, unrelated)]
    assert [each["policy"]["input"]["context"]["data_labels"] for each in records] == [["hr"], ["hr"], []]


@pytest.mark.parametrize("session", [None, "s"])
def test_an_upstream_refuses_every_kind_of_action_that_carries_data(sidecar, upstream, session):
    headers = caller(session)
    assert sidecar.post("/hosted/chat/completions", prompt(), headers).status == 200  # Now it is cached.
    API.call(sidecar, "salary", {}, headers)
    upstream.received.clear()
    responses = [
        sidecar.post("/hosted/chat/completions", prompt(), headers),
        sidecar.post(CHAT, prompt(model="gpt-far", stream=True), headers),
        sidecar.post(CHAT, prompt(models=["small"], model="gpt-far"), headers),
        sidecar.post("/hosted/embeddings", {"model": "e", "input": "1"}, headers),
        sidecar.post("/hosted/files", {}, headers),
        endpoints.rpc(sidecar, "/chat", "tools/call", {"name": "post", "arguments": {}}, headers),
        endpoints.rpc(sidecar, "/chat", "prompts/get", {"name": "greeting"}, headers),
        sidecar.post("/tools/chat.post", {}, headers),
    ]
    assert [b"refuses data with the label 'hr'" in each.body for each in responses] == [True] * 8
    assert upstream.received == []
    assert "result" in endpoints.rpc(sidecar, "/chat", "tools/list", {}, headers).json


def test_a_fallback_serves_in_place_of_a_model_that_refuses_the_label(sidecar, upstream):
    headers = caller()
    sidecar.post(CHAT, prompt(model="gpt-or"), headers)
    API.call(sidecar, "salary", {}, headers)
    record = sidecar.record(sidecar.post(CHAT, prompt(model="gpt-or"), headers))
    assert [each.json["model"] for each in upstream.received if each.format] == ["gpt-or", "Qwen/qwen-1"]
    assert "refuses data with the label 'hr'" in record["route"]["attempts"][0]["why"]


def test_a_budget_does_not_move_a_labelled_conversation_to_a_model_that_refuses_it(sidecar):
    labelled, clean = (caller() | {"X-Sidegate-Tenant": "thrifty"} for _ in range(2))
    API.call(sidecar, "salary", {}, labelled)
    asked = prompt(model="gpt-dear", max_tokens=4)
    served = [sidecar.post(CHAT, asked, each).headers["X-Sidegate-Model"] for each in (labelled, clean) * 2]
    assert served == ["gpt-dear", "gpt-far"] * 2


def test_a_labelled_query_is_not_embedded_at_an_upstream_that_refuses_it(start, upstream):
    config = configuration(upstream.url, knowledge={"embedding": "embedder"})
    del config["knowledge"]["collections"]
    (sidecar := start(config)).folder.joinpath("page.md").write_text("A parcel takes two days.")
    upstream.sends(b'{"data": [{"index": 0, "embedding": [1, 0]}]}')
    assert command("knowledge", "add", "page.md", "--collection", "faq", cwd=sidecar.folder).returncode == 0
    assert "notice" not in MEMORY.call(sidecar, "search", {"query": "post"}, {}).data
    upstream.replies(calls=[("memory_search", {"query": "parcel"})])
    sidecar.post(CHAT, prompt(messages=after_reading("people")))  # Only the proposal ties the label to it.
    sidecar.post("/crm/salary", {}, headers := caller())
    upstream.received.clear()
    for query, each in (("parcel", {}), ("days", headers)):
        found = MEMORY.call(sidecar, "search", {"query": query}, each).data
        assert (len(found["results"]), "words alone" in found["notice"], upstream.received) == (1, True, [])


def test_a_tool_that_the_provider_runs_is_hidden(sidecar, upstream):
    API.call(sidecar, "salary", {}, headers := caller())
    tools = [*OPENAI.tools("send"), {"type": "web_search"}]
    (hidden,) = sidecar.record(sidecar.post(CHAT, prompt(tools=tools), headers))["tools_hidden"]
    assert upstream.received[-1].json["tools"] == tools[:1]
    assert "The label 'hr' came from the result of 'crm.salary'" in hidden["reasons"][0]["message"]


def test_a_tool_that_the_provider_runs_is_not_taken_for_a_labelled_one_behind_a_prefix(sidecar):
    offering = prompt(model="gpt-far", tools=[{"type": "file_search"}])
    assert sidecar.post(CHAT, offering, caller()).status == 200
    prefixed = prompt(model="gpt-far", messages=after_reading("mcp__people__search"))
    assert sidecar.post(CHAT, prefixed, caller()).reasons == REFUSED


@pytest.mark.parametrize("session", [None, "s"])
def test_an_approved_call_is_checked_against_the_labels_when_it_is_sent(stored, upstream, session):
    approval = API.call(stored, "letter", {"n": 1}, headers := caller(session)).data["approval_id"]
    API.call(stored, "salary", {}, headers)
    decide(stored, approval)
    eventually(lambda: stored.get(f"/approvals/{approval}", headers).code != "APPROVAL_PENDING")
    assert (stored.get(f"/approvals/{approval}", headers).reasons, executions(upstream)) == (REFUSED, [{}])


def test_an_approved_proposal_is_checked_again_too(start, upstream):
    sidecar, headers = start(configuration(upstream.url, approvals={"wait": "25s"})), caller()
    upstream.replies(calls=[("ask", {})])
    serve(upstream)
    response = in_background(lambda: sidecar.post(CHAT, prompt(), headers))
    approval = pending(sidecar, headers["X-Sidegate-User"])["id"]
    API.call(sidecar, "salary", {}, headers)
    decide(sidecar, approval)
    message = response.result().json["choices"][0]["message"]
    assert (message.get("tool_calls"), "refuses data with the label" in message["content"]) == (None, True)


def test_a_remembered_value_keeps_its_labels_until_it_is_replaced(stored):
    user, place = caller(), {"kind": "long_term", "key": "pay"}
    a, b, c, d = (user | {"X-Sidegate-Session": each} for each in "abcd")
    API.call(stored, "salary", {}, a)
    assert MEMORY.call(stored, "put", place | {"value": "1"}, a).code is None
    MEMORY.call(stored, "get", place, b)
    MEMORY.call(stored, "put", place | {"value": "nothing"}, c)
    MEMORY.call(stored, "get", place, d)
    assert [may_mail(stored, each) for each in (b, c, d)] == [False, True, True]


def test_only_a_passage_of_a_labelled_collection_gives_the_label(sidecar):
    for collection, text in (("人事", "Salaries rise in May."), ("faq", "A parcel takes two days.")):
        (sidecar.folder / "page.md").write_text(text)
        added = command("knowledge", "add", "page.md", "--collection", collection, cwd=sidecar.folder)
        assert added.returncode == 0, added.stderr
    for query, code in (("parcel", None), ("salaries", "DENIED")):
        found = MEMORY.call(sidecar, "search", {"query": query}, headers := caller()).data
        assert sidecar.post("/hosted/chat/completions", prompt(), headers).code == code
        for shown in (json.dumps(found), json.dumps(json.dumps(found)), str(found)):
            history = prompt(messages=after_reading("memory_search", shown))
            assert sidecar.post("/hosted/chat/completions", history).code == code
    assert "a passage of the collection '人事'" in API.call(sidecar, "mail", {}, headers).error["message"]


def test_a_run_and_its_callers_next_run_keep_the_labels_of_a_step(sidecar, upstream):
    headers = caller()
    for turns in ([("crm_salary", {}), ("crm_mail", {})], [("crm_mail", {})]):
        runs.script(upstream, *turns, "Done.")
        assert sidecar.post(runs.RUN, {"message": "Mail the salary."}, headers).status == 200
    assert [each for each in runs.calls(upstream) if each != "mcp"] == ["salary"]


def test_observe_mode_records_the_refusal_and_sends_the_call(sidecar):
    API.call(sidecar, "salary", {}, headers := caller() | {"X-Sidegate-Key": "sg-trial"})
    sent = API.call(sidecar, "mail", {}, headers)
    (observed,) = sidecar.record(sent.response)["observed"]
    assert (sent.code, observed["would"], observed["reasons"][0]["code"]) == (None, "refuse", *REFUSED)


def test_an_outage_stops_only_what_a_label_could_change(start, upstream):
    with Redis() as redis:
        state = {"redis": redis.url, "timeout": "20s", "outage": {"duplicates": "allow"}}
        config = configuration(upstream.url, state=state, knowledge={"enabled": False, "collections": {}})
        config["knowledge"] = config["agents"]["support"]["knowledge"] = {}
        del config["budgets"]
        judge = {"type": "moderation", "upstream": "hosted", "check": "tool_arguments", "tools": ["*.cached"]}
        config["guardrails"] = {"judge": judge}
        sidecar = start(config)
        assert sidecar.post("/hosted/chat/completions", prompt(), headers := caller()).status == 200
    upstream.received.clear()
    assert API.call(sidecar, "mail", {}, headers).code == "STATE_UNAVAILABLE"
    assert sidecar.post("/hosted/chat/completions", prompt(), headers).code == "STATE_UNAVAILABLE"
    assert API.call(sidecar, "cached", {"n": 1}, headers).reasons == ["DATA_LABELS_UNKNOWN"]
    assert upstream.received == []
    assert API.call(sidecar, "note", {}, headers).code is None
    assert sidecar.post(CHAT, prompt(model="gpt-or"), headers).status == 200
    assert upstream.received[-1].json["model"] == "Qwen/qwen-1"

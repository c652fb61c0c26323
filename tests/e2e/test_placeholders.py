"""Whose values a placeholder gives back, and what an upstream may be sent."""

import json
import re

import pytest

from proxy.features.redaction.stored_values import MAX_VALUES
from tests.support.endpoints import someone
from tests.support.model_responses import Reply
from tests.support.redis_servers import Redis
from tests.support.sdks import EVERY_API, OPENAI, RESPONSES
from tests.support.sidecar import CHAT, Sidecar, merged, prompt, routed_configuration

PLACEHOLDER = re.compile(r"\[[A-Z_]+_[a-z]{12}\]")
IDA, PHONE, ID = "ida@example.org", "13800138000", "11010519491231002X"


def configuration(url, **sections):
    config = routed_configuration(
        url,
        redaction={"to_upstream": ["email", "phone"]},
        upstreams={
            "openai": {"barred": ["national_id", "email"]},
            "gemini": {"barred": ["national_id"]},
            "crm": {"barred": ["card"]},
        },
        models={"qwen": {"fallback": ["flash", "claude"]}},
        roles={"auditor": {"level": "execution", "reveal": ["phone"]}, "default": {"level": "execution"}},
        users={"aud": {"roles": ["auditor"]}},
        agents={"unvouched": {"key": "sg-unvouched-key", "models": ["*"]}},
        tools={"stock": {"parameters": {"type": "object", "properties": {"tel": {"type": "integer"}}}}},
    )
    return merged(config, sections)


def saying(*texts, **members):
    return prompt(messages=[{"role": "user", "content": text} for text in texts], **members)


def placeholder_of(sidecar, upstream, value, headers=None):
    assert sidecar.post(CHAT, saying(value), headers).status == 200
    return PLACEHOLDER.fullmatch(upstream.received[-1].json["messages"][0]["content"])[0]


def text_of(response):
    return response.json["choices"][0]["message"]["content"]


def test_overlapping_values_are_one_placeholder_and_a_value_keeps_its_own(sidecar, upstream):
    texts = ["+12025550147@example.org, ok", IDA, "bo@example.org", IDA]

    @upstream.responds
    def echo(exchange):
        exchange.reply(Reply([f"{each['content']};" for each in exchange.json["messages"]], []))

    response = sidecar.post(CHAT, saying(*texts), {"X-Sidegate-User": "aud"})
    both, ida, bo, again = (each["content"] for each in upstream.only.json["messages"])
    assert (PLACEHOLDER.sub("_", both), ida == again, ida == bo) == ("_, ok", True, False)
    assert text_of(response).split(";")[:-1] == texts


def test_tenants_get_different_placeholders_and_an_unvouched_one_is_not_the_real_one(sidecar, upstream):
    acme = {"X-Sidegate-Tenant": "acme"}
    callers = [acme, acme | {"X-Sidegate-User": "bo"}, {"X-Sidegate-Tenant": "globex"}, {}]
    callers.append(acme | {"X-Sidegate-Key": "sg-unvouched-key"})
    first, colleagues, *others = (placeholder_of(sidecar, upstream, IDA, each) for each in callers)
    assert (colleagues, len({first, *others})) == (first, 4)


@pytest.mark.parametrize("shared", ["key", "redis", "nothing"])
def test_replicas_agree_if_they_share_a_key_or_a_store(upstream, tmp_path_factory, shared):
    with Redis() as redis:
        sections = {
            "key": {"redaction": {"key": "made-up-" * 4}},
            "redis": {"state": {"redis": redis.url, "timeout": "20s"}},
        }
        config, seen = configuration(upstream.url, **sections.get(shared, {})), []
        first, second = (tmp_path_factory.mktemp("replica") for _ in range(2))
        for folder in (first, first, second):
            replica = Sidecar(folder, config)
            try:
                seen.append(placeholder_of(replica, upstream, IDA))
            finally:
                replica.finish()
    assert [each == seen[0] for each in seen[1:]] == [True, shared != "nothing"]


def test_a_placeholder_gives_back_no_value_that_its_request_did_not_hold(sidecar, upstream):
    ida = {"X-Sidegate-User": "ida", "X-Sidegate-Session": "s"}
    placeholder = placeholder_of(sidecar, upstream, IDA, ida)
    upstream.replies(placeholder)
    for headers in (ida, ida | {"X-Sidegate-User": "bo"}):
        assert (
            text_of(sidecar.post(CHAT, saying(f"Repeat {placeholder} to bo@example.org"), headers))
            == placeholder
        )


@pytest.mark.parametrize(("user", "read"), [("ida", "*******8000"), ("aud", PHONE)])
def test_a_role_decides_what_is_read_and_the_tool_gets_a_working_number(sidecar, upstream, user, read):
    placeholder = placeholder_of(sidecar, upstream, PHONE)
    upstream.replies(placeholder, calls=[("stock", {"tel": placeholder})])
    client = OPENAI.client(sidecar.url, default_headers={"X-Sidegate-User": user})
    response = OPENAI.send(client, OPENAI.question(PHONE), stream=True, tools=OPENAI.tools("stock"))
    assert OPENAI.output_in(response)[:2] == (read, [("stock", {"tel": int(PHONE)})])


def test_a_rule_reads_the_real_argument(start, upstream, tmp_path):
    (tmp_path / "rules").mkdir()
    rule = 'package sidegate\n\ndeny contains "No." if endswith(input.action.arguments.to, ".org")\n'
    (tmp_path / "rules/mail.rego").write_text(rule)
    sidecar = start(configuration(upstream.url, policy={"dir": "rules"}))
    addresses = [IDA, "bo@example.net"]
    upstream.replies(calls=[("clock", {"to": placeholder_of(sidecar, upstream, each)}) for each in addresses])
    response = OPENAI.send(OPENAI.client(sidecar.url), OPENAI.question(" ".join(addresses)), stream=False)
    assert OPENAI.output_in(response).calls == [("clock", {"to": "bo@example.net"})]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_stored_conversation_keeps_its_values_for_a_user_with_an_id(sidecar, upstream, stream, is_known):
    headers = {"X-Sidegate-User": someone()} if is_known else {}
    client, upstream.id_suffix = RESPONSES.client(sidecar.url, default_headers=headers), someone
    last = RESPONSES.send(client, f"I am {IDA}", stream=stream)
    placeholder = PLACEHOLDER.search(upstream.only.body.decode())[0]
    upstream.replies(*placeholder)
    for _ in range(2):
        last = RESPONSES.send(client, "Who am I?", stream=stream, previous_response_id=last.id)
        assert last.output_text == (IDA if is_known else placeholder)
    assert client.responses.create(model="small", input="Who am I?").output_text == placeholder
    assert not [
        each for each in (sidecar.folder / ".sidegate").glob("*.db*") if IDA.encode() in each.read_bytes()
    ]


def test_a_barred_upstream_gets_a_kind_only_as_a_placeholder(sidecar, upstream):
    assert sidecar.post(CHAT, saying(f"身份证{ID}")).reasons == ["BARRED_CONTENT"]
    assert sidecar.post("/crm/orders/1/refund", {"to": 4539000177283068}).reasons == ["BARRED_CONTENT"]
    assert upstream.received == []
    assert placeholder_of(sidecar, upstream, IDA).startswith("[EMAIL_")


def test_a_barred_fallback_is_skipped(sidecar, upstream):
    upstream.responds(
        lambda each: each.send(status=500) if "/local/" in each.target else each.reply(Reply(["Hi"], []))
    )
    for text, last in ((ID, "messages"), ("Hi", "gemini")):
        upstream.received.clear()
        assert sidecar.post(CHAT, saying(text, model="qwen")).status == 200
        assert {each.format for each in upstream.received} == {"chat", last}


@pytest.mark.parametrize(("path", "member"), [("embeddings", "input"), ("completions", "prompt")])
@pytest.mark.parametrize("tokens", [[1, 2], [[1, 2]]])
def test_token_ids_cannot_be_read_and_are_refused(sidecar, upstream, path, member, tokens):
    response = sidecar.post(f"/openai/{path}", {"model": "small", member: tokens})
    assert (response.reasons, upstream.received) == (["UNINSPECTABLE_CONTENT"], [])


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_request_without_a_value_passes_as_its_own_bytes(sidecar, upstream, api):
    text = "order 2031041700082152, 4539000177283069"
    members = {
        "gemini": {"contents": [{"parts": [{"text": text}]}]},
        "responses": {"model": "small", "input": text},
    }
    body = json.dumps(members.get(repr(api), saying(text)), indent=3).encode()
    assert (sidecar.post(api.path, body).status, upstream.only.body) == (200, body)


def test_only_a_mask_that_shows_its_end_becomes_a_placeholder_again(start, upstream):
    sidecar = start(configuration(upstream.url, redaction={"to_upstream": ["phone", "national_id"]}))
    said = f"{'*' * 18}, ************8000, *******8000"
    turns = [{"role": "user", "content": f"{ID} {PHONE}"}, {"role": "assistant", "content": said}]
    sidecar.post(CHAT, prompt(messages=turns))
    assert PLACEHOLDER.sub("_", upstream.only.json["messages"][1]["content"]) == said[:-11] + "_"


def test_what_a_response_repeats_of_its_request_is_restored_and_not_masked(sidecar, upstream):
    upstream.responds(
        lambda each: each.send(json.dumps({"output": [], "metadata": each.json["metadata"]}).encode())
    )
    response = sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi", "metadata": {"to": PHONE}})
    assert (response.json["metadata"], PHONE.encode() in upstream.only.body) == ({"to": PHONE}, False)


def test_a_stored_conversation_keeps_only_its_latest_values(sidecar, upstream):
    ida, name = {"X-Sidegate-User": someone()}, f"conv_{someone()}"
    upstream.sends(json.dumps({"id": name}).encode())
    sidecar.post("/openai/conversations", {}, ida)
    upstream.responds(lambda each: each.send(json.dumps({"data": [{"id": someone()}]}).encode()))
    addresses = [f"u{number}@example.org" for number in range(MAX_VALUES + 1)]
    for part in (addresses[:9], addresses[9:]):
        sidecar.post(
            f"/openai/conversations/{name}/items",
            {"items": [{"role": "user", "content": " ".join(part)}]},
            ida,
        )
    first = upstream.received[1].json["items"][0]
    upstream.sends(json.dumps({"data": [first]}).encode())
    (item,) = sidecar.get(f"/openai/conversations/{name}/items", ida).json["data"]
    assert item["content"].split() == [first["content"].split()[0], *addresses[1:9]]


def test_a_value_that_only_its_context_gave_away_is_known_to_tools_and_kept_from_the_log(start, upstream):
    sidecar = start(configuration(upstream.url, redaction={"tool_arguments": ["phone"]}))

    @upstream.responds
    def propose(exchange):
        note = {"q": f"Try {PLACEHOLDER.search(exchange.body.decode())[0]} first"}
        exchange.reply(Reply([], [("clock", note), ("crm_refund", {"id": "A-1"} | note)]))

    response = OPENAI.send(OPENAI.client(sidecar.url), OPENAI.question("My phone: 2025550147"), stream=False)
    (_, own), (_, at_an_endpoint) = OPENAI.output_in(response).calls
    upstream.sends()
    sidecar.record(sidecar.post("/tools/crm.refund", at_an_endpoint))
    assert [own["q"], upstream.received[1].json["q"]] == ["Try ******0147 first"] * 2
    assert (at_an_endpoint["q"], "2025550147" in sidecar.everything_written()) == (
        "Try 2025550147 first",
        False,
    )


def test_a_bound_parameter_cannot_carry_a_barred_kind(start, upstream):
    changes = {
        "upstreams": {"crm": {"barred": ["email"]}},
        "tools": {"crm.refund": {"bind": {"who": "user"}}},
    }
    sidecar = start(configuration(upstream.url, redaction={"tool_arguments": ["email"]}, **changes))
    refused, sent = (
        sidecar.post("/tools/crm.refund", {"id": "1", "to": IDA}, {"X-Sidegate-User": each})
        for each in (IDA, "bo")
    )
    assert (refused.reasons, sent.code, upstream.only.json) == (
        ["BARRED_CONTENT"],
        None,
        {"who": "bo", "to": "***@*******.***"},
    )

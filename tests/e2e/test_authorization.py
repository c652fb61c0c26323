"""(user, agent, context) at each stage of a tool's life, on both engines."""

import itertools
from contextlib import ExitStack

import pytest

from tests.support.opa import opa_server
from tests.support.programs import ROOT, program
from tests.support.sdks import APIS
from tests.support.sidecar import CHAT, MESSAGES, Sidecar, base_configuration, prompt

each_api = pytest.mark.parametrize("api", APIS, ids=repr)
each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

RULES = """package sidegate

deny contains {"code": "REFUND_TOO_LARGE", "message": "Refunds over 500 need a manager."} if {
	input.action.name == "crm.refund"
	input.action.arguments.amount > 500
	not "manager" in input.user.roles
}

deny contains "No large fees." if input.action.arguments.fee.amount > 50
"""
PERMITTED = {"X-Sidegate-User": "olga", "X-Sidegate-Context": "customer-verified"}


@pytest.fixture(scope="module", params=["embedded", "server"])
def sidecar(request, shared_upstream, tmp_path_factory):
    program("opa")
    folder = tmp_path_factory.mktemp("sidecar")
    (folder / "rules").mkdir()
    (folder / "rules/refunds.rego").write_text(RULES)
    with ExitStack() as stack:
        policy = {"dir": "rules"}
        if request.param == "server":
            policy = {"opa": stack.enter_context(opa_server(ROOT / "policies", folder / "rules"))}
        running = Sidecar(folder, configuration(shared_upstream.url, policy | {"timeout": "20s"}))
        stack.callback(running.finish)
        yield running


def configuration(url, policy):
    return base_configuration(
        url,
        policy=policy,
        upstreams={"openai": {"passthrough": ["/files"]}, "crm": {"passthrough": ["/open/*"]}},
        roles={
            "operator": {"level": "execution"},
            "manager": {"level": "admin"},
            "auditor": {"reveal": ["phone"]},
        },
        users={"olga": {"roles": ["operator"]}, "mei": {"roles": ["manager"]}, "ida": {"roles": ["auditor"]}},
        agents={
            "support": {"deny_tools": ["crm.export", "delete_order"]},
            "other": {"key": "sg-other-key", "trust_user": True, "models": ["small"], "tools": ["stock"]},
            "wary": {"key": "sg-wary-key", "models": ["small"], "tools": ["crm.*"]},
            "staff": {"key": "sg-staff-key", "trust_user": True, "models": ["*"], "roles": ["manager"]},
        },
        tools={
            "crm.cancel": {
                "aliases": ["cancel_order"],
                "upstream": "crm",
                "request": "POST /orders/{id}/cancel",
                "context": ["customer-verified"],
            },
            "crm.refund": {
                "parameters": {"properties": {"amount": {"type": "number"}}, "additionalProperties": True}
            },
            "crm.delete": {"aliases": ["delete_order"], "upstream": "crm", "request": "DELETE /orders/{id}"},
            "stock": {"permission": "read_only"},
        },
    )


def combinations():
    for user, agent, context in itertools.product([True, False], repeat=3):
        headers = {
            "X-Sidegate-User": "olga" if user else "ida",
            "X-Sidegate-Key": "sg-support-key" if agent else "sg-other-key",
            "X-Sidegate-Context": "vip, customer-verified" if context else "vip",
        }
        yield (
            headers,
            {part for part, ok in [("user", user), ("agent", agent), ("context", context)] if not ok},
        )


def test_exactly_one_of_eight_combinations_reaches_the_tool(sidecar, upstream):
    for headers, failed in combinations():
        response = sidecar.post("/crm/orders/7/cancel", headers=headers)
        if failed:
            assert (response.status, response.code, response.json["status"]) == (403, "DENIED", "failed")
            assert {reason["part"] for reason in response.error["reasons"]} == failed
            assert all(reason["message"] in response.error["message"] for reason in response.error["reasons"])
        else:
            assert response.json == {"done": True}
    assert upstream.only.target == "/api/orders/7/cancel"


@each_api
@each_way
def test_the_same_one_combination_is_offered_the_tool_and_gets_its_call(sidecar, upstream, api, stream):
    calls = [("crm_cancel", {"id": "7"}), ("stock", {})]
    upstream.replies("On it.", calls=calls)
    client = api.client(sidecar.url)
    for headers, failed in combinations():
        response = api.ask(
            client, stream=stream, tools=api.tools("crm_cancel", "stock"), extra_headers=headers
        )
        assert response.calls == calls[bool(failed) :]
        assert upstream.received[-1].json["tools"] == api.tools(*(name for name, _ in response.calls))
        assert ("The call to crm_cancel was not made." in response.text) == bool(failed)


@each_api
@each_way
def test_a_users_rule_evaluates_the_arguments_that_a_model_proposes(sidecar, upstream, api, stream):
    upstream.replies(calls=[("crm_refund", {"amount": 900})])
    response = api.ask(api.client(sidecar.url), stream=stream, extra_headers=PERMITTED)
    assert response == (
        "[Sidegate] The call to crm_refund was not made. Refunds over 500 need a manager.",
        [],
        False,
    )


@pytest.mark.parametrize(
    ("query", "body", "content_type"),
    [
        ("?amount=900", None, "application/json"),
        ("", b'{"amount": 9e2}', "text/plain"),
        ("", b"amount=900", "application/x-www-form-urlencoded"),
        ("", b'{"amount": 100000000000000000000}', "application/json"),
    ],
)
def test_a_users_rule_evaluates_arguments_wherever_the_request_has_them(
    sidecar, upstream, query, body, content_type
):
    def post(user):
        headers = {"X-Sidegate-User": user, "Content-Type": content_type}
        return sidecar.post(f"/crm/orders/7/refund{query}", body, headers)

    assert (post("olga").reasons, upstream.received) == (["REFUND_TOO_LARGE"], [])
    assert post("mei").status == 200


def test_an_argument_in_another_case_does_not_dodge_a_rule(sidecar, upstream):
    response = sidecar.post("/crm/orders/7/refund", {"Amount": 900}, PERMITTED)
    assert (response.status, upstream.received) == (400, [])
    assert sidecar.post("/crm/orders/7/refund?fee[amount]=90", None, PERMITTED).status == 403
    if "opa: " not in sidecar.file.read_text():  # What a server's rules read cannot be known.
        assert sidecar.post("/crm/orders/7/refund", {"fee": {"Amount": 90}}, PERMITTED).status == 400


@each_api
def test_a_tool_is_the_same_under_each_of_its_names(sidecar, upstream, api):
    names = ["crm.cancel", "crm_cancel", "cancel_order", "crm_export", "crm.export"]
    response = sidecar.post(api.path, prompt(tools=api.tools(*names)), PERMITTED)
    assert upstream.only.json["tools"] == api.tools(*names[:3])
    assert {each["name"] for each in sidecar.record(response)["tools_hidden"]} == {"crm.export"}
    assert sidecar.log.count("The tool 'crm.export' is hidden from agent 'support'") == 1


def test_deny_tools_and_an_agents_roles_override_grants(sidecar, upstream):
    assert sidecar.get("/crm/export", {"X-Sidegate-User": "mei"}).reasons == ["TOOL_DENIED"]
    assert sidecar.call("DELETE", "/crm/orders/7", None, PERMITTED).reasons == ["TOOL_DENIED"]
    staff = {"X-Sidegate-Key": "sg-staff-key"}
    assert sidecar.post(CHAT, prompt(), staff | {"X-Sidegate-User": "olga"}).reasons == [
        "AGENT_ROLE_REQUIRED"
    ]
    assert sidecar.post(CHAT, prompt(), staff | {"X-Sidegate-User": "mei"}).status == 200
    assert len(upstream.received) == 1


@each_api
@each_way
def test_a_role_reveals_only_its_kinds_and_only_for_a_trusted_user(sidecar, upstream, api, stream):
    upstream.replies("13800138000, 078-05-1120")
    for key, phone in [("sg-support-key", "13800138000"), ("sg-wary-key", "*******8000")]:
        client = api.client(sidecar.url, api_key=key, default_headers={"X-Sidegate-User": "ida"})
        assert api.ask(client, stream=stream).text == f"{phone}, ***-**-****"


@pytest.mark.parametrize(
    ("path", "members"),
    [
        (CHAT, {"model": "large"}),
        (CHAT, {"models": ["small", "large"]}),
        (MESSAGES, {"fallbacks": [{"model": "large"}]}),
        (MESSAGES, {"fallbacks": "default"}),
        (MESSAGES, {"tools": [{"type": "advisor_20260301", "name": "stock", "model": "large"}]}),
    ],
)
def test_every_model_that_a_request_names_is_authorized(sidecar, upstream, path, members):
    assert (sidecar.post(path, prompt(**members)).reasons, upstream.received) == (["MODEL_NOT_GRANTED"], [])


def test_a_forbidden_tool_that_cannot_be_hidden_refuses_the_call(sidecar, upstream):
    addition = {"type": "tool_addition", "tool": {"definition": {"name": "crm_export"}}}
    response = sidecar.post(MESSAGES, prompt(messages=[{"role": "system", "content": [addition]}]), PERMITTED)
    assert (response.reasons, upstream.received) == (["TOOL_DENIED"], [])


def test_a_passthrough_path_is_still_identified_authorized_and_audited(sidecar, upstream):
    assert sidecar.get("/openai/files", {"X-Sidegate-Key": "sg-unknown"}).status == 401
    assert sidecar.get("/crm/open/a", {"X-Sidegate-Key": "sg-other-key"}).reasons == ["TOOL_NOT_GRANTED"]
    assert sidecar.post("/crm/open/a").reasons == ["USER_LEVEL_TOO_LOW"]
    assert upstream.received == []
    for target in ("/openai/files", "/crm/open/a"):
        record = sidecar.record(sidecar.get(target))
        assert (record["kind"], record["outcome"]) == ("request", "ok")

"""Who may approve, how they hear of it, and a model's call that is held in its response."""

import hmac
import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import endpoints
from tests.support.endpoints import ADMIN, admin, bearer, decide, in_background, pending
from tests.support.programs import eventually
from tests.support.sdks import EVERY_API, OPENAI
from tests.support.sidecar import CHAT, command, merged, prompt, read_until, routed_configuration
from tests.support.upstream import Upstream

RISKY = {"requires_confirmation": True}
TOOLS = {
    "risky": RISKY | {"sensitive": ["pin"]},
    "for_managers": RISKY | {"approvers": {"roles": ["manager"]}},
    "own": RISKY | {"approvers": {"user": True}},
    "own_or_managers": RISKY | {"approvers": {"user": True, "roles": ["manager"]}},
}
SKU = {"type": "object", "properties": {"sku": {"type": "string"}, "org": {"type": "string"}}}


def configuration(url, **sections):
    config = endpoints.tools_configuration(
        url,
        TOOLS,
        roles={
            "default": {"level": "execution"},
            "manager": {"level": "execution"},
            "root": {"level": "admin"},
        },
        agents={"wary": {"key": "sg-wary-key", "tools": ["*"]}, "support": {"tools": ["*"]}},
    )
    config["tools"] |= {"stock": RISKY | {"parameters": SKU}, "web_search": RISKY}
    config["tools"]["clock"] = {"parameters": SKU, "bind": {"org": "tenant"}}
    return merged(merged(routed_configuration(url), config), sections)


@pytest.fixture(scope="module")
def patient(shared_upstream, module_sidecar):
    return module_sidecar(
        configuration(shared_upstream.url, approvals={"wait": "25s"}, failover={"first_byte": "20s"})
    )


def hold(sidecar, tool, user, **headers):
    stated = {"X-Sidegate-User": user, "X-Sidegate-Tenant": "acme"} | headers
    return sidecar.post(f"/crm/{tool}", {"pin": "tiger-lily", "to": "13812345678"}, stated).json["data"][
        "approval_id"
    ]


def test_no_credential_of_the_data_port_can_approve(sidecar):
    user = endpoints.someone()
    approval = hold(sidecar, "own", user)
    for headers in (
        {},
        {"Authorization": "Bearer sg-support-key"},
        {"X-Sidegate-Key": "sg-support-key", "X-Sidegate-User": user},
        bearer(user, "sidegate", tenant="acme", roles=["root"]),
        bearer(user, ["sidegate", "sidegate-admin"], tenant="acme", roles=["root"]),
    ):
        assert decide(sidecar, approval, headers=headers).status == 401
    assert sidecar.post(f"/approvals/{approval}/approve", None, ADMIN).status == 404
    assert pending(sidecar, user)["id"] == approval


@pytest.mark.parametrize(
    ("tool", "approver", "claims", "status"),
    [
        ("risky", "token", {}, 200),
        ("risky", "mei", {"roles": ["root"]}, 200),
        ("risky", "mei", {"roles": ["manager"]}, 403),
        ("risky", "self", {"roles": ["root"], "tenant": "acme"}, 403),
        ("for_managers", "mei", {"roles": ["manager"], "tenant": "acme"}, 200),
        ("for_managers", "mei", {"roles": ["manager"], "tenant": "rival"}, 403),
        ("for_managers", "self", {"roles": ["manager"], "tenant": "acme"}, 403),
        ("for_managers", "mei", {"roles": ["root"]}, 403),
        ("for_managers", "token", {}, 403),
        ("own", "self", {"tenant": "acme"}, 200),
        ("own", "self", {"tenant": "rival"}, 403),
        ("own", "mei", {"roles": ["manager"], "tenant": "acme"}, 403),
    ],
)
def test_a_tool_says_who_may_approve(sidecar, tool, approver, claims, status):
    user = endpoints.someone()
    headers = ADMIN if approver == "token" else bearer(user if approver == "self" else approver, **claims)
    approval = hold(sidecar, tool, user)
    assert decide(sidecar, approval, headers=headers).status == status
    assert decide(sidecar, approval, "reject").json["state"] == "rejected"


def test_a_user_whom_nothing_vouches_for_cannot_be_their_own_approver(sidecar):
    wary = {"X-Sidegate-Key": "sg-wary-key"}
    refused = sidecar.post("/tools/crm.own", {}, wary | {"X-Sidegate-User": "zoe"})
    assert (refused.reasons, "no verified or trusted user" in refused.error["message"]) == (
        ["NO_APPROVER"],
        True,
    )
    approval = hold(sidecar, "own_or_managers", "zoe", **wary)
    assert decide(sidecar, approval, headers=bearer("zoe", tenant="acme")).status == 403


def test_an_approver_sees_only_what_is_theirs_and_cannot_edit_it(sidecar):
    theirs, other = (
        hold(sidecar, "for_managers", endpoints.someone()),
        hold(sidecar, "risky", endpoints.someone()),
    )
    manager = bearer("mei", roles=["manager"])
    seen = [each["id"] for each in admin(sidecar, "GET", "/api/approvals", None, manager).json["approvals"]]
    assert (theirs in seen, other in seen) == (True, False)
    assert decide(sidecar, theirs, headers=manager, arguments={"to": "x"}).status == 400
    assert admin(sidecar, "GET", "/api/tools", None, manager).status == 403


def test_the_command_line_lists_shows_approves_and_rejects(sidecar):
    def run(*words, **env):
        return command("approvals", *words, "--url", sidecar.admin_address, cwd=sidecar.folder, env=env)

    first, second = hold(sidecar, "risky", "张伟"), hold(sidecar, "for_managers", "张伟")
    assert all(text in run().stdout for text in (first, "张伟", "crm.risky"))
    assert json.loads(run("show", first, "--json").stdout)["arguments"] == {
        "pin": "[redacted]",
        "to": "13812345678",
    }
    assert json.loads(run("reject", first, "--reason", "不行", "--json").stdout)["reason"] == "不行"
    refused = run("approve", second)
    assert (refused.returncode, "for others to approve" in refused.stderr) == (1, True)
    token = bearer("mei", roles=["manager"])["Authorization"].split()[1]
    assert "mei" in run("approve", second, SIDEGATE_APPROVER_TOKEN=token).stdout
    assert second in [
        each["id"] for each in json.loads(run("list", "--state", "approved", "--json").stdout)["approvals"]
    ]


def test_a_signed_webhook_announces_a_pending_call_once(start, upstream):
    with Upstream() as hook:
        webhook = {"url": f"{hook.url}/hooks?room=1", "secret": "made-up-hook-secret"}
        sidecar = start(configuration(upstream.url, approvals={"webhook": webhook}))
        approval = hold(sidecar, "risky", "ann")
        eventually(lambda: hook.received)
        assert hold(sidecar, "risky", "ann") == approval
        hold(sidecar, "risky", "bo")
        eventually(lambda: hook.received[1:])
        with closing(sqlite3.connect(sidecar.folder / ".sidegate/ledger.db")) as ledger:
            eventually(lambda: not ledger.execute("SELECT 1 FROM entries WHERE announce_at").fetchall())
    first, second = hook.received
    signed = f"{first.headers['X-Timestamp']}\nPOST\n/hooks?room=1\n".encode() + first.body
    assert (
        first.headers["X-Signature"]
        == "sha256=" + hmac.digest(b"made-up-hook-secret", signed, "sha256").hex()
    )
    assert (first.json["approval"]["id"], second.json["approval"]["user"]) == (approval, "bo")
    assert first.json["approval"]["arguments"] == {"pin": "[redacted]", "to": "*******5678"}


each_api = pytest.mark.parametrize("api", EVERY_API, ids=repr)
each_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def ask(sidecar, api, user, stream=False, **headers):
    client = api.client(sidecar.url, default_headers={"X-Sidegate-User": user} | headers)
    return api.ask(client, stream=stream, tools=api.tools("stock"))


@each_api
@each_way
def test_a_call_that_the_product_runs_is_held_in_the_response(patient, upstream, api, stream):
    upstream.replies("On it.", calls=[("stock", {"sku": "橘"})])
    user = endpoints.someone()
    for verb, calls in (("approve", [("stock", {"sku": "橘"})]), ("reject", [])):
        response = in_background(lambda: ask(patient, api, user, stream))
        approval = pending(patient, user)
        assert (approval["kind"], approval["arguments"], response.done()) == (
            "proposal",
            {"sku": "橘"},
            False,
        )
        decide(patient, approval["id"], verb)
        assert response.result().calls == calls
    assert "A person rejected this call." in response.result().text


def test_text_before_a_held_call_is_not_held(patient, upstream):
    upstream.replies("On it.", calls=[("stock", {"sku": "a"})])
    user = endpoints.someone()
    connection = patient.open("POST", CHAT, prompt(stream=True), {"X-Sidegate-User": user})
    response = connection.getresponse()
    assert b"stock" not in read_until(response, b"On it.")
    decide(patient, pending(patient, user)["id"])
    assert b"stock" in response.read()
    connection.close()


def test_a_late_approval_lets_the_next_identical_call_through_once(sidecar, upstream):
    upstream.replies(calls=[("stock", {"sku": "a"})] * 2)
    user = endpoints.someone()
    assert "must approve this call first" in ask(sidecar, OPENAI, user).text
    decide(sidecar, pending(sidecar, user)["id"])
    assert ask(sidecar, OPENAI, endpoints.someone()).calls == []
    assert ask(sidecar, OPENAI, user).calls == [("stock", {"sku": "a"})]
    assert ask(sidecar, OPENAI, user).calls == []


def test_nobody_approves_one_call_twice(sidecar, upstream):
    upstream.replies(calls=[("crm_risky", {}), ("files_risky", {}), ("files.risky", {})])
    user = endpoints.someone()
    assert len(ask(sidecar, OPENAI, user).calls) == 3
    assert user not in admin(sidecar, "GET", "/api/approvals").body.decode()


def test_a_tool_that_the_provider_runs_cannot_be_confirmed_so_it_is_hidden(sidecar, upstream):
    tools = [*OPENAI.tools("stock"), {"type": "web_search"}]
    response = sidecar.post(CHAT, prompt(tools=tools))
    assert upstream.only.json["tools"] == tools[:1]
    assert sidecar.record(response)["tools_hidden"][0]["reasons"][0]["code"] == "CONFIRMATION_REQUIRED"


@each_api
@each_way
def test_a_proposed_call_is_validated_and_cannot_choose_what_is_bound(sidecar, upstream, api, stream):
    calls = [
        ("clock", {"org": "acme", "sku": 7}),
        ("clock", {"org": "rival"}),
        ("clock", {}),
        ("clock", {"org": "acme"}),
    ]
    upstream.replies(calls=calls)
    response = ask(sidecar, api, "ann", stream, **{"X-Sidegate-Tenant": "acme"})
    assert response.calls == calls[-1:]
    assert "'sku' is not of type \"string\"" in response.text
    assert response.text.count("always the caller's own tenant") == 2


def test_long_arguments_are_left_out_of_the_list_and_shown_on_their_own(sidecar):
    user, text = endpoints.someone(), "长" * 300_000
    sidecar.post(
        "/crm/risky", json.dumps({"text": text}, ensure_ascii=False).encode(), {"X-Sidegate-User": user}
    )
    listed = pending(sidecar, user)
    assert listed["arguments"] is None
    assert admin(sidecar, "GET", f"/api/approvals/{listed['id']}").json["arguments"] == {"text": text}
    assert sidecar.post("/tools/crm.risky", {"text": text * 2}).code == "TOO_LARGE"


def test_only_the_stored_call_that_was_approved_can_be_read_back(sidecar, upstream):
    def response(name, output):
        upstream.sends(
            json.dumps({"id": name, "object": "response", "status": "completed", "output": output}).encode()
        )

    def is_handed_over(name):
        call = {
            "type": "function_call",
            "id": f"fc_{name}",
            "call_id": "c",
            "name": "stock",
            "arguments": "{}",
        }
        response(name, [call])
        return sidecar.get(f"/openai/responses/{name}", user).json["output"] == [call]

    user = {"X-Sidegate-User": endpoints.someone()}
    for name in ("resp_a", "resp_b"):
        response(name, [])
        sidecar.post("/openai/responses", {"model": "small", "input": "Hi", "background": True}, user)
    assert not is_handed_over("resp_a")
    decide(sidecar, pending(sidecar, user["X-Sidegate-User"])["id"])
    assert [is_handed_over(name) for name in ("resp_a", "resp_a", "resp_b")] == [True, True, False]


def test_the_audit_commands_show_an_approvals_history(start, upstream):
    sidecar = start(configuration(upstream.url))
    approval = hold(sidecar, "risky", "ann")
    decide(sidecar, approval, reason="Fine.")
    for _ in range(2):
        sidecar.post(
            "/crm/risky",
            {"pin": "tiger-lily", "to": "13812345678"},
            {"X-Sidegate-User": "ann", "X-Sidegate-Tenant": "acme"},
        )
    rows = command("audit", "list", cwd=sidecar.folder).stdout.splitlines()[1:]
    assert ["held for approval" in rows[0], "not sent" in rows[1], "not sent: stored" in rows[2]] == [
        True,
        False,
        True,
    ]
    assert "approved by admin.token Fine." in command("audit", "show", approval, cwd=sidecar.folder).stdout


def test_an_approvals_record_keeps_a_request_id_that_looks_like_a_sensitive_value(start, upstream):
    """By chance, some request ids have a phone number's digits. This pattern makes every id a match."""
    sidecar = start(configuration(upstream.url, redaction={"kinds": {"hex": {"patterns": ["[0-9a-f]{24}"]}}}))
    request_id = sidecar.record(sidecar.post("/tools/crm.risky", {}))["request_id"]
    assert [each["call"] for each in sidecar.records() if each["event"] == "approval"] == [request_id]

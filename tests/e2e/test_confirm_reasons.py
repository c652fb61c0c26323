"""Why a call needs approval and who may give it: for the caller, the approver and the record."""

import pytest

from tests.support import endpoints, runs
from tests.support.endpoints import ADMIN, ENDPOINTS, Endpoint, admin, bearer, decide, executions, someone
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sdks import EVERY_API
from tests.support.sidecar import CHAT, Sidecar, command, merged, prompt, routed_configuration
from tests.support.upstream import Upstream

RULES = """package sidegate

confirm_reasons contains reason if some reason in input.action.arguments.why

confirm if input.action.arguments.plain

confirm_reasons contains {"code": "AFTER_HR", "message": "It follows HR data.", "approvers": legal} if {
	legal := {"roles": ["legal"]}
	input.action.kind == "tool"
	"hr" in input.context.data_labels
}

confirm_reasons contains sprintf("Pin %v for %v", [input.action.arguments.pin, input.action.arguments.to])
"""
OVER_CAP = {"code": "OVER_CAP", "message": "退款超过500元。", "approvers": {"roles": ["finance"]}}
SHOWN = {"part": "policy"} | OVER_CAP | {"approvers": {"user": False, "roles": ["finance"]}}
TOOLS = {
    "refund": {"sensitive": ["pin"], "idempotent": True},
    "risky": {"requires_confirmation": True},
    "led": {"approvers": {"roles": ["lead"]}},
    "own": {"requires_confirmation": True, "approvers": {"user": True}},
    "salary": {"permission": "read_only", "data_labels": ["hr"]},
}
API = Endpoint("/tools", "crm")


@pytest.fixture(scope="module")
def hook():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def configure(shared_upstream, hook, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("rules")).joinpath("own.rego").write_text(RULES)
    url = shared_upstream.url
    own = {
        "policy": {"dir": str(folder)},
        "approvals": {"webhook": {"url": f"{hook.url}/hook", "secret": "made-up-secret"}},
        "agents": {
            "support": {"models": ["*"], "tools": ["*"], "run": {"model": "gpt"}},
            "trial": {"key": "sg-trial", "mode": "observe", "tools": ["*"]},
        },
    }
    config = merged(merged(routed_configuration(url), endpoints.tools_configuration(url, TOOLS)), own)
    return lambda **sections: merged(config, sections)


@pytest.fixture(scope="module")
def sidecar(configure, module_sidecar):
    return module_sidecar(configure())


@pytest.fixture(scope="module", params=["embedded", "redis"])
def stored(request, sidecar, configure, tmp_path_factory):
    if request.param == "embedded":
        yield sidecar
        return
    with Redis() as redis:
        config = configure(state={"redis": redis.url, "timeout": "20s"})
        yield (running := Sidecar(tmp_path_factory.mktemp("fleet"), config))
        running.finish()


def caller(session=None):
    return {"X-Sidegate-User": someone()} | ({"X-Sidegate-Session": session} if session else {})


def as_role(*roles):
    return bearer("-".join(roles), roles=list(roles))


def needing(*roles):
    return {"code": "-".join(roles).upper(), "approvers": {"roles": list(roles)}}


def hold(sidecar, tool, arguments, headers=None):
    return API.call(sidecar, tool, arguments, headers or caller()).data["approval_id"]


def shown(sidecar, approval):
    return admin(sidecar, "GET", f"/api/approvals/{approval}").json


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("name", ENDPOINTS)
def test_the_caller_learns_why_and_only_the_named_role_approves(stored, upstream, name, session):
    endpoint, headers, arguments = ENDPOINTS[name], caller(session), {"why": [OVER_CAP]}
    endpoints.serve(upstream, lambda _, respond: respond({"done": True}), as_events=endpoint.as_events)
    held = endpoint.call(stored, "refund", arguments, headers)
    approval = held.data["approval_id"]
    assert held.error["message"].endswith(f"(approval {approval}). 退款超过500元。")
    assert (
        held.data["confirm_reasons"] == stored.record(held.response)["policy"]["confirm_reasons"] == [SHOWN]
    )
    own_call = bearer(headers["X-Sidegate-User"], roles=["finance"])
    approvers = (ADMIN, as_role("legal"), own_call, as_role("finance"))
    assert [decide(stored, approval, headers=each).status for each in approvers] == [403, 403, 403, 200]
    eventually(lambda: endpoint.call(stored, "refund", arguments, headers).data == {"done": True})
    assert executions(upstream) == [arguments]


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_models_response_says_why_its_call_is_held(stored, upstream, api, stream, session):
    upstream.replies(calls=(calls := [("stock", {"why": [OVER_CAP]})]))
    client = api.client(stored.url, default_headers=(headers := caller(session)))
    held = api.ask(client, stream=stream)
    assert (held.calls, held.text.count("退款超过500元。")) == ([], 1)
    approval = endpoints.pending(stored, headers["X-Sidegate-User"])["id"]
    assert [decide(stored, approval, headers=x).status for x in (ADMIN, as_role("finance"))] == [403, 200]
    assert api.ask(client, stream=stream).calls == calls


def test_a_held_proposals_record_has_its_reasons(sidecar, upstream):
    upstream.replies(calls=[("stock", {"why": [OVER_CAP]})])
    (proposal,) = sidecar.record(sidecar.post(CHAT, prompt(), caller()))["proposals"]
    assert proposal["confirm_reasons"] == [SHOWN]


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "message"),
    [
        ("refund", {"why": ["Large"]}, "CONFIRMATION_REQUIRED", "Large"),
        ("refund", {"plain": True}, "CONFIRMATION_REQUIRED", "A policy rule asks for approval."),
        ("risky", {}, "REQUIRES_CONFIRMATION", "The tool has `requires_confirmation`."),
    ],
)
def test_a_reason_without_approvers_is_for_an_admin(sidecar, tool, arguments, code, message):
    approval = hold(sidecar, tool, arguments, headers := caller())
    (reason,) = shown(sidecar, approval)["confirm_reasons"]
    assert (reason["code"], reason["message"]) == (code, message)
    assert [decide(sidecar, approval, headers=x).status for x in (as_role("finance"), ADMIN)] == [403, 200]
    eventually(lambda: API.call(sidecar, tool, arguments, headers).code is None)


@pytest.mark.parametrize(
    ("tool", "arguments", "approvers"),
    [
        ("refund", {"why": [needing("finance"), needing("legal")]}, ["finance", "legal"]),
        ("refund", {"why": [needing("finance"), needing("legal")]}, ["finance legal"]),
        ("refund", {"why": [needing("finance"), needing("finance", "legal")]}, ["finance"]),
        ("risky", {"why": [OVER_CAP]}, ["finance", "admin"]),
        ("refund", {"why": [{"approvers": {"user": True}}], "plain": True}, ["self", "admin"]),
        ("led", {"why": ["Large"]}, ["lead"]),
        ("led", {"why": [OVER_CAP]}, ["finance"]),
        ("led", {"why": [OVER_CAP], "plain": True}, ["finance", "lead"]),
        ("own", {"why": [OVER_CAP]}, ["self", "finance"]),
    ],
)
def test_each_group_that_is_needed_approves(stored, upstream, tool, arguments, approvers):
    approval, states = hold(stored, tool, arguments, headers := caller()), []
    for roles in approvers:
        assert executions(upstream) == []
        others = {"self": bearer(headers["X-Sidegate-User"]), "admin": ADMIN}
        token = others.get(roles) or as_role(*roles.split())
        states.append(decide(stored, approval, headers=token).json["state"])
        if states[-1] == "pending":  # Approving twice is not two approvals.
            assert decide(stored, approval, headers=token).json["state"] == "pending"
    assert states == ["pending"] * (len(approvers) - 1) + ["approved"]
    eventually(lambda: API.call(stored, tool, arguments, headers).code is None)
    assert executions(upstream) == [arguments]
    assert all(each["approved_by"] for each in shown(stored, approval)["approvers"])


def test_an_approved_call_waits_again_if_it_now_needs_another_approver(stored, upstream, hook):
    approval = hold(stored, "refund", {"why": [OVER_CAP]}, headers := caller())
    eventually(lambda: [each for each in hook.received if approval.encode() in each.body])
    API.call(stored, "salary", {}, headers | {"X-Sidegate-Session": "s"})
    assert decide(stored, approval, headers=as_role("finance")).json["state"] == "approved"
    eventually(lambda: shown(stored, approval)["state"] == "pending")
    assert "It follows HR data." in stored.get(f"/approvals/{approval}", headers).error["message"]
    waiting = {each["roles"][0]: each["approved_by"] for each in shown(stored, approval)["approvers"]}
    assert (waiting, executions(upstream)) == ({"finance": "finance", "legal": None}, [{}])
    eventually(lambda: [x for x in hook.received if approval.encode() in x.body and b"AFTER_HR" in x.body])
    assert decide(stored, approval, headers=as_role("legal")).json["state"] == "approved"
    eventually(lambda: API.call(stored, "refund", {"why": [OVER_CAP]}, headers).code is None)
    steps = [each["step"] for each in stored.records(approval) if each["event"] == "approval"]
    assert (steps, len(executions(upstream))) == (["requested", "approved", "reopened", "approved"], 2)


def test_a_write_that_was_held_for_a_label_is_not_also_sent_from_another_session(stored, upstream):
    labelled, clean = ((user := caller()) | {"X-Sidegate-Session": "a"}, user | {"X-Sidegate-Session": "b"})
    API.call(stored, "salary", {}, labelled)
    approval = hold(stored, "refund", {"n": 1}, labelled)
    assert API.call(stored, "refund", {"n": 2}, clean).code is None
    assert API.call(stored, "refund", {"n": 1}, clean).data["approval_id"] == approval
    decide(stored, approval, headers=as_role("legal"))
    eventually(lambda: API.call(stored, "refund", {"n": 1}, clean).code is None)
    assert executions(upstream) == [{}, {"n": 2}, {"n": 1}]


def test_approvals_that_race_with_a_new_reason_do_not_answer_for_it(stored, upstream):
    def keep_approving():
        while decide(stored, approval, headers=finance).json.get("state") != "pending" and not is_sent():
            pass

    def is_sent():
        return any(executions(upstream))

    finance = as_role("finance")
    for _ in range(3):
        approval = hold(stored, "refund", {"why": [OVER_CAP]}, headers := caller())
        API.call(stored, "salary", {}, headers)
        endpoints.at_once(12, keep_approving)
        assert (shown(stored, approval)["state"], is_sent()) == ("pending", False)


def test_an_admins_approval_of_a_proposal_does_not_answer_for_a_later_reason(stored, upstream):
    def calls():
        upstream.reset()
        upstream.replies(calls=[("stock", {"plain": True})])
        return stored.post(CHAT, prompt(), headers).json["choices"][0]["message"].get("tool_calls")

    headers = caller()
    assert calls() is None
    decide(stored, approval := endpoints.pending(stored, headers["X-Sidegate-User"])["id"])
    upstream.reset()
    API.call(stored, "salary", {}, headers)
    assert (calls(), decide(stored, approval).json["state"]) == (None, "pending")
    assert decide(stored, approval, headers=as_role("legal")).json["state"] == "approved"
    assert calls()


@pytest.mark.parametrize(
    ("reason", "code", "words"),
    [
        ({"approvers": {"roles": []}}, "DENIED", "names nobody"),
        ({"approvers": {"user": True}}, "DENIED", "no verified or trusted user"),
        ({"approvers": {"role": ["finance"]}}, "POLICY_UNAVAILABLE", "`approvers` of a reason"),
        ({"approvers": {"roles": "finance"}}, "POLICY_UNAVAILABLE", "`approvers` of a reason"),
        ({"approver": {"roles": ["finance"]}}, "POLICY_UNAVAILABLE", "a member other than"),
    ],
)
def test_a_call_that_nobody_could_approve_is_refused_at_once(sidecar, upstream, reason, code, words):
    refused = API.call(sidecar, "refund", {"why": [reason]}, {})
    assert (refused.code, words in refused.error["message"], upstream.received) == (code, True, [])


def test_a_role_cannot_approve_where_nobody_signs_in(configure, start):
    config = configure(admin={"audience": None})
    config["tools"] = {"crm.refund": config["tools"]["crm.refund"]}
    refused = API.call(start(config), "refund", {"why": [OVER_CAP]}, caller())
    assert refused.reasons == ["NO_APPROVER"]
    assert all(each in refused.error["message"] for each in ("500元", "role finance", "`admin.audience`"))


def test_a_reason_is_masked_as_the_arguments_that_it_quotes_are(sidecar, hook):
    held = API.call(sidecar, "refund", {"pin": "tiger-lily", "to": "13812345678"}, caller())
    approval, record = held.data["approval_id"], sidecar.record(held.response)
    (posted,) = eventually(lambda: [each.json for each in hook.received if approval.encode() in each.body])
    messages = [
        each["confirm_reasons"][0]["message"]
        for each in (held.data, shown(sidecar, approval), posted["approval"], record["policy"])
    ]
    assert messages == ["Pin [redacted] for *******5678"] * 4
    assert "tiger-lily" not in sidecar.everything_written()


def test_the_commands_show_why_and_who(sidecar):
    def run(*words):
        return command(*words, cwd=sidecar.folder).stdout

    held = API.call(sidecar, "refund", {"why": [OVER_CAP, needing("legal")]}, caller())
    decide(sidecar, approval := held.data["approval_id"], headers=as_role("legal"))
    url = ("--url", sidecar.admin_address)
    assert "退款超过500元。" in next(x for x in run("approvals", *url).splitlines() if approval in x)
    text = run("approvals", "show", approval, *url)
    assert all(each in text for each in ("元。 (OVER_CAP)", "the role finance\n", "legal: approved by legal"))
    assert "退款超过500元。" in run("audit", "show", sidecar.record(held.response)["request_id"])


def test_a_runs_waiting_step_says_why(sidecar, upstream):
    runs.script(upstream, ("crm_refund", {"why": [OVER_CAP]}), "Done.")
    report = sidecar.post(runs.RUN, {"message": "Refund it."}, caller())
    assert report.json["steps"][0]["confirm_reasons"] == [SHOWN]


def test_observe_mode_records_the_reason_and_sends_the_call(sidecar):
    sent = API.call(sidecar, "refund", {"why": [OVER_CAP]}, {"X-Sidegate-Key": "sg-trial"})
    (observed,) = sidecar.record(sent.response)["observed"]
    assert (sent.code, observed["would"], observed["confirm_reasons"]) == (None, "hold", [SHOWN])

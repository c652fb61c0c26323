"""The history of a session, as rules see it at every endpoint."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support import endpoints
from tests.support.bundles import bundle_of
from tests.support.endpoints import ENDPOINTS, admin, at_once, decide, executions, someone
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, prompt
from tests.support.ways import WAYS, attempt, endpoint_of, propose

MOUNT, API = ENDPOINTS["mount"], ENDPOINTS["tool API to HTTP"]
RULES = """package sidegate

deny contains {"code": "NOT_LOOKED_UP"} if {
	input.action.name in {"crm.cancel", "files.cancel"}
	input.action.stage != "offer"
	not _looked_up
}

_looked_up if {
	some call in input.context.history
	call.outcome == "ok"
	call.arguments.order == input.action.arguments.order
}

deny contains {"code": "WRONG_ACCOUNT"} if {
	input.action.name in {"crm.pay", "files.pay"}
	input.action.stage != "offer"
	not _returned
}

_returned if {
	some call in input.context.history
	some payee in call.result.payees
	payee.account == input.action.arguments.account
}

deny contains {"code": "AFTER_HR"} if {
	input.action.name in {"crm.mail", "files.mail"}
	some tool in input.context.tools_used
	tool in {"crm.hr", "files.hr", "stock"}
}

deny contains sprintf("The lookup gave %v.", [call.result]) if {
	input.action.name == "crm.quoted"
	some call in input.context.history
}

confirm_reasons contains sprintf("The lookup gave %v.", [call.result]) if {
	input.action.name == "crm.held"
	some call in input.context.history
}

redact_fields contains {"path": "payees", "action": "hide"} if input.user.tenant == "wary"

deny contains {"code": "ONLY_ONCE"} if {
	input.action.name == "crm.once"
	some call in input.context.history
	call.tool == "crm.once"
}
"""
PAYEES = {"payees": [{"account": "工行 A-1", "name": "Ida"}], "pin": "canary-pin", "pay": "canary-pay"}


@pytest.fixture(scope="module", autouse=True)
def bundle(tmp_path_factory):
    configuration.bundle = bundle_of(RULES, tmp_path_factory.mktemp("rules"))


def configuration(url, **sections):
    read = {"permission": "read_only"}
    remember = {"arguments": ["order", "phone"], "result": ["payees.account", "pin", "pay"]}
    config = endpoints.tools_configuration(
        url,
        {
            "look": read | {"remember": remember, "sensitive": ["pin"], "result_fields": {"pay": "hide"}},
            "cached": read | {"remember": {"arguments": ["order"]}, "cache": "1m"},
            "hr": read,
            **{name: {} for name in ("cancel", "pay", "mail", "once", "quoted")},
        },
        policy={"bundle": configuration.bundle, "timeout": "20s"},
        idempotency={"duplicate_window": "0s"},
        redaction={"tool_results": {"email": "block"}},
    )
    config["tools"]["crm.coded"] = config["tools"]["crm.look"] | {
        "request": "POST /coded",
        "answer": {"code": "code"},
    }
    config["tools"]["crm.wrapped"] = {
        "upstream": "crm",
        "request": "POST /wrapped",
        "answer": {"code": "code", "data": "data"},
        "result_fields": {"data.pay": "hide"},
        "audit": "full",
        "remember": {"result": ["pay", "grade", "payees.account"]},
    }
    config["tools"]["crm.wrapped@1"] = config["tools"]["crm.wrapped"] | {
        "request": "POST /wrapped/v1",
        "sensitive": ["grade"],
    }
    config["tools"]["crm.held"] = {"upstream": "crm", "request": "POST /held", "requires_confirmation": True}
    return config | sections


@pytest.fixture
def user(upstream):
    endpoints.serve(upstream, lambda _, respond: respond(PAYEES))
    return {"X-Sidegate-User": someone()}


def context_of(sidecar, headers, action="cancel"):
    """Returns the context that a call sees. The rules refuse this one, so it adds nothing."""
    response = sidecar.post(f"/crm/{action}", {"order": "none"}, headers)
    return sidecar.record(response)["policy"]["input"]["context"]


@pytest.mark.parametrize("has_session", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_the_rules_hold_in_every_way(sidecar, upstream, user, way, has_session):
    endpoint, headers = endpoint_of(way), user | ({"X-Sidegate-Session": "s1"} if has_session else {})
    endpoints.serve(upstream, lambda _, respond: respond(PAYEES), as_events=endpoint.as_events)

    def codes(action, **arguments):
        return attempt(sidecar, upstream, way, action, arguments, headers)

    assert (codes("cancel", order="A-1"), codes("pay", account="工行 A-1")) == (
        ["NOT_LOOKED_UP"],
        ["WRONG_ACCOUNT"],
    )
    endpoint.call(sidecar, "look", {"order": "A-1"}, headers)
    assert (codes("cancel", order="A-1"), codes("cancel", order="A-2")) == ([], ["NOT_LOOKED_UP"])
    assert (codes("pay", account="工行 A-1"), codes("pay", account="B")) == ([], ["WRONG_ACCOUNT"])
    assert codes("mail") == []
    endpoint.call(sidecar, "hr", {}, headers)
    assert codes("mail") == ["AFTER_HR"]


def test_sessions_users_and_anonymous_callers_are_apart(stored, user):
    first, second = ({"X-Sidegate-Session": someone()} for _ in range(2))
    for headers in (user | first, second, {}):
        MOUNT.call(stored, "look", {"order": "A-1"}, headers)
    askers = [user | first, second, user, user | second, first, first | {"X-Sidegate-User": someone()}, {}]
    assert [len(context_of(stored, each)["history"]) for each in askers] == [1, 1, 0, 0, 0, 0, 0]


def test_each_call_has_its_outcome_and_one_that_was_not_sent_is_left_out(stored, upstream, user):
    for behave in (lambda e, respond: respond({}), lambda e, _: e.send(b"{}", 404), lambda e, _: e.reset()):
        endpoints.serve(upstream, behave)
        stored.post("/crm/mail", {}, user)
    endpoints.serve(upstream, lambda _, respond: respond({"code": 40004}))
    stored.post("/crm/coded", {"order": "A-1"}, user)
    assert stored.post("/crm/pay", {"account": "B"}, user).code == "DENIED"
    assert stored.post("/crm/held", {}, user).code == "APPROVAL_PENDING"
    context = context_of(stored, user)
    assert [(each["tool"], each["outcome"]) for each in context["history"]] == [
        ("crm.mail", "ok"),
        ("crm.mail", "failed"),
        ("crm.mail", "unknown"),
        ("crm.coded", "failed"),
    ]
    assert (context["tools_used"], context["steps"], context["failures"]) == (["crm.coded", "crm.mail"], 4, 3)


def test_a_call_that_a_database_refuses_is_listed_as_failed(start, tmp_path, upstream, user):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE orders (id PRIMARY KEY); INSERT INTO orders VALUES (1)")
    config = configuration(upstream.url)
    config["upstreams"]["shop"] = {"kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"}
    config["tools"]["crm.add"] = {
        "upstream": "shop",
        "writes": True,
        "statement": "INSERT INTO orders VALUES (1)",
    }
    running = start(config)
    assert API.call(running, "add", {}, user).code == "INVALID_ARGUMENTS"
    context = context_of(running, user)
    assert [(each["tool"], each["outcome"]) for each in context["history"]] == [("crm.add", "failed")]
    assert (context["steps"], context["failures"]) == (1, 1)


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_no_rule_can_rely_on_a_result_that_was_withheld(sidecar, upstream, user, endpoint):
    endpoint = ENDPOINTS[endpoint]
    result = PAYEES | {"note": "Mail someone@example.com"}
    endpoints.serve(upstream, lambda _, respond: respond(result), as_events=endpoint.as_events)
    assert endpoint.call(sidecar, "look", {"order": "A-1"}, user).error
    (call,) = context_of(sidecar, user)["history"]
    assert (call["outcome"], "result" in call) == ("failed", False)


def test_an_approved_call_and_a_cached_result_join_the_history_once(stored, upstream, user):
    approval = API.call(stored, "held", {}, user).response.headers["X-Sidegate-Approval-Id"]
    decide(stored, approval)
    for _ in range(2):
        eventually(lambda: stored.get(f"/approvals/{approval}", user).status == 200)
    assert [each["tool"] for each in context_of(stored, user)["history"]] == ["crm.held"]
    for session in ("a", "b"):
        API.call(stored, "cached", {"order": "A-1"}, user | {"X-Sidegate-Session": session})
        assert (
            API.call(stored, "cancel", {"order": "A-1"}, user | {"X-Sidegate-Session": session}).code is None
        )
    assert [each.target for each in upstream.received].count("/api/cached") == 1


def test_of_calls_that_come_together_a_rule_allows_one_and_its_repeat_gets_the_result(stored, upstream, user):
    barrier, keys = threading.Barrier(10), iter(range(10))

    def send():
        headers = user | {"Idempotency-Key": f"k{next(keys)}"}
        barrier.wait()
        return stored.post("/crm/once", {}, headers).status, headers

    (winner,) = [headers for status, headers in at_once(10, send) if status == 200]
    assert stored.post("/crm/once", {}, winner).headers["X-Sidegate-Replayed"] == "stored"
    assert len(executions(upstream)) == 1


def turn(number, name, result):
    call = {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


@pytest.mark.parametrize("has_session", [False, True])
def test_the_counts_reach_the_endpoints_and_survive_a_compaction(stored, upstream, user, has_session):
    headers, ask = user | ({"X-Sidegate-Session": "s"} if has_session else {}), prompt()["messages"]

    def counts(messages, calls):
        response, _ = propose(stored, upstream, calls, headers, messages=messages)
        context = stored.record(response)["policy"]["input"]["context"]
        return context["tools_used"], context["steps"], context["failures"]

    earlier = [*ask, *turn(1, "stock", "Error: no such file"), *turn(2, "stock", "fine")]
    assert counts(earlier, [("crm_look", {"order": each}) for each in "AB"]) == (["stock"], 2, 1)
    for order in "AB":  # The two calls are one step, and neither counts that step as an earlier one.
        seen = stored.record(stored.post("/crm/look", {"order": order}, headers))["policy"]["input"][
            "context"
        ]
        assert (seen["steps"], seen["failures"]) == (2, 1)
    assert counts(ask, [("clock", {})]) == (["crm.look", "stock"], 3, 1)
    assert counts([*ask, *turn(3, "clock", "Error: stopped")], [("clock", {})]) == (
        ["clock", "crm.look", "stock"],
        4,
        2,
    )
    assert stored.post("/crm/mail", {}, headers).reasons == ["AFTER_HR"]
    # What a conversation claims never enters the list, on which a rule may grant.
    assert [each["tool"] for each in context_of(stored, headers)["history"]] == ["crm.look"] * 2


@pytest.mark.parametrize("has_session", [False, True])
def test_a_proposal_covers_one_execution_and_each_further_one_is_a_step(stored, upstream, user, has_session):
    headers = user | ({"X-Sidegate-Session": "s"} if has_session else {})
    propose(stored, upstream, [("crm_look", {"order": "A"})], headers)
    at_once(6, lambda: stored.post("/crm/look", {"order": "A"}, headers))
    assert context_of(stored, headers)["steps"] == 6


def test_a_secret_that_a_rule_quotes_from_the_history_is_not_recorded(sidecar, upstream, user):
    API.call(sidecar, "look", {"order": "A-1"}, user)
    (reason,) = sidecar.record(sidecar.post("/crm/quoted", {}, user))["policy"]["reasons"]
    assert "工行 A-1" in reason["message"]
    assert sidecar.record(sidecar.get("/tools", user))["tools_hidden"]
    assert sidecar.post("/crm/held", {}, user).code == "APPROVAL_PENDING"
    shown = json.dumps(endpoints.pending(sidecar, user["X-Sidegate-User"]))
    assert ("The lookup gave" in shown, "canary-p" in shown + sidecar.everything_written()) == (True, False)


def test_a_secret_that_only_the_whole_call_shows_is_not_recorded_with_the_history(stored, upstream, user):
    user["X-Sidegate-Tenant"], given = (
        "wary",
        {"order": "A-1 for canary-password", "password": "canary-password"},
    )
    endpoints.serve(upstream, lambda _, respond: respond({"payees": [{"account": "canary-payee"}]}))
    assert API.call(stored, "look", given, user).code is None
    (call,) = context_of(stored, user)["history"]
    assert call["arguments"] == {"order": "A-1 for [redacted]"}
    assert stored.post("/crm/quoted", {}, user).code == "DENIED"
    assert API.call(stored, "cancel", given, user).code is None  # Policy has the real value.
    assert "canary-p" not in stored.everything_written()


def test_remembered_values_are_masked_in_the_log_and_erased_with_the_user(stored, upstream, user):
    account, user["X-Sidegate-Tenant"] = someone(), "acme"
    endpoints.serve(upstream, lambda _, respond: respond(PAYEES | {"payees": [{"account": account}]}))
    for headers in (user, user | {"X-Sidegate-Session": "s"}):
        API.call(stored, "look", {"order": "A-1", "phone": "13800138000", "other": 1}, headers)
        (call,) = context_of(stored, headers)["history"]
        assert call["arguments"] == {"order": "A-1", "phone": "*******8000"}
        assert call["result"]["payees"] == [{"account": account}]
    assert "canary-p" not in stored.everything_written()
    erased = admin(stored, "DELETE", f"/api/memory?user={user['X-Sidegate-User']}&tenant=acme")
    assert erased.status == 200
    assert [context_of(stored, each)["history"] for each in (user, user | {"X-Sidegate-Session": "s"})] == [
        [],
        [],
    ]
    files = [each for each in (stored.folder / ".sidegate").iterdir() if each.is_file()]
    assert files
    assert not [each.name for each in files if account.encode() in each.read_bytes()]


def test_the_log_hides_a_field_inside_an_envelope_and_a_secret_of_one_version(sidecar, upstream, user):
    endpoints.serve(
        upstream, lambda _, respond: respond({"code": 0, "data": PAYEES | {"grade": "canary-p1"}})
    )
    assert MOUNT.call(sidecar, "wrapped@1", {}, user).code is None
    (call,) = context_of(sidecar, user)["history"]
    assert (set(call["result"]), call["result"]["payees"]) == (
        {"pay", "grade", "payees"},
        [{"account": "工行 A-1"}],
    )
    assert "canary-p" not in sidecar.everything_written()


def test_an_outage_refuses_only_the_calls_whose_rules_read_the_history(start, upstream, user):
    with Redis() as redis:
        running = start(configuration(upstream.url, state={"redis": redis.url, "outage": {"taint": "allow"}}))
        API.call(running, "look", {"order": "A-1"}, user)
        redis.kill()
        assert MOUNT.call(running, "mail", {}, user).code == "STATE_UNAVAILABLE"
        assert MOUNT.call(running, "hr", {}, user).code is None
        upstream.replies("Hello")
        assert running.post(CHAT, prompt(), user).status == 200
        redis.start()
        eventually(lambda: running.post("/crm/mail", {}, user).code == "DENIED")
        # Redis has lost its data. The sidecar puts the calls back, but it has no copy of their values.
        history = context_of(running, user)["history"]
        assert [(each["tool"], each.get("omitted")) for each in history] == [
            ("crm.look", True),
            ("crm.hr", None),
        ]
        running.finish()


def test_a_sidecar_whose_rules_read_none_of_this_keeps_nothing(start, upstream, user):
    running = start(endpoints.tools_configuration(upstream.url, {"mail": {}}))
    context = context_of(running, user, "mail")
    assert {"history", "totals"}.isdisjoint(context), json.dumps(context)
    assert not {"history.db", "totals.db"} & {each.name for each in (running.folder / ".sidegate").iterdir()}

"""A write runs at most once: under contention, across `kill -9`, and when settings change while it waits."""

import sqlite3
import stat
import threading
import time
from contextlib import closing

import pytest

from tests.support import endpoints
from tests.support.ciphertexts import revealed_file
from tests.support.endpoints import ENDPOINTS, admin, at_once, decide, executions, in_background, pending
from tests.support.programs import eventually, free_port
from tests.support.upstream import Upstream

TOOLS = {"write": {}, "risky": {"requires_confirmation": True}}
API, MOUNT = ENDPOINTS["tool API to HTTP"], ENDPOINTS["mount"]
ANN = {"X-Sidegate-User": "ann"}
KEYED = ANN | {"Idempotency-Key": "k-1"}
DONE = {"done": True}


def configuration(url, **sections):
    return endpoints.tools_configuration(url, TOOLS, **sections)


def patient(url, **sections):
    return configuration(url, approvals={"wait": "25s"}, **sections)


def serves(upstream, endpoint=API):
    endpoints.serve(upstream, lambda _, respond: respond(DONE), as_events=endpoint.as_events)


def kill(sidecar):
    sidecar.process.kill()
    sidecar.process.wait()


def state_of(sidecar, approval):
    return admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"]


@pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_fifty_concurrent_calls_with_one_key_reach_the_tool_once(sidecar, upstream, endpoint):
    def once_all_have_come(_, respond):
        eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 50)
        respond(DONE)

    endpoints.serve(upstream, once_all_have_come, as_events=endpoint.as_events)
    headers = KEYED | {"X-Sidegate-User": endpoints.someone()}
    endings = at_once(50, lambda: endpoint.call(sidecar, "write", {"n": 1}, headers))
    assert ([each.data for each in endings], executions(upstream)) == ([DONE] * 50, [{"n": 1}])


@pytest.mark.parametrize(
    "endpoint", [API, MOUNT, ENDPOINTS["proxied MCP 2026, whole"]], ids=["API", "mount", "MCP"]
)
def test_fifty_approvals_and_fifty_waiting_callers_send_one_snapshot_once(start, upstream, endpoint):
    sidecar = start(patient(upstream.url))
    serves(upstream)
    callers = in_background(lambda: at_once(50, lambda: endpoint.call(sidecar, "risky", {"n": 1}, ANN)))
    eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 50)
    approval = pending(sidecar, "ann")["id"]
    assert sorted(at_once(50, lambda: decide(sidecar, approval).status)) == [200] + [409] * 49
    assert ([each.data for each in callers.result()], executions(upstream)) == ([DONE] * 50, [{"n": 1}])


def test_two_sidecars_on_one_state_folder_send_it_once(start, upstream):
    pair = [start(configuration(upstream.url)) for _ in range(2)]
    serves(upstream)
    approval = API.call(pair[0], "risky", {}, ANN).data["approval_id"]
    calls = [in_background(lambda each=each: decide(each, approval).status) for each in pair * 5]
    calls += [
        in_background(lambda each=each: API.call(each, "write", {"n": 1}, KEYED).data) for each in pair * 10
    ]
    assert [each.result() for each in calls].count(200) == 1
    assert [each.result() for each in calls[10:]] == [DONE] * 20
    eventually(lambda: state_of(pair[1], approval) == "done")
    assert sorted(executions(upstream), key=len) == [{}, {"n": 1}]


def test_a_kill_while_pending_or_approved_loses_nothing_and_sends_once(start, upstream):
    serves(upstream)
    sidecar = start(configuration(upstream.url))
    approval = MOUNT.call(sidecar, "risky", {"n": 1}, ANN).data["approval_id"]
    kill(sidecar)
    sidecar = start(None)
    assert decide(sidecar, approval).json["state"] == "approved"
    kill(sidecar)
    sidecar = start(None)
    assert (MOUNT.call(sidecar, "risky", {"n": 1}, ANN).data, len(executions(upstream))) == (DONE, 1)
    kill(sidecar)
    assert (MOUNT.call(start(None), "risky", {"n": 1}, ANN).data, len(executions(upstream))) == (DONE, 1)


def test_a_kill_while_the_tool_works_leaves_an_unknown_outcome_and_no_second_try(start, upstream):
    upstream.responds(lambda exchange: exchange.hang())
    sidecar = start(configuration(upstream.url))
    approval = API.call(sidecar, "risky", {}, ANN).data["approval_id"]
    decide(sidecar, approval)
    open_calls = [
        sidecar.open("POST", "/tools/crm.write", {"n": n}, each) for n, each in enumerate((KEYED, ANN))
    ]
    eventually(lambda: len(upstream.received) == 3)
    kill(sidecar)
    for connection in open_calls:
        connection.close()

    serves(upstream)
    sidecar = start(None)
    assert API.call(sidecar, "write", {"n": 0}, KEYED).code == "OUTCOME_UNKNOWN"
    assert API.call(sidecar, "write", {"n": 1}, ANN).code == "APPROVAL_PENDING"
    assert API.call(sidecar, "risky", {}, ANN).code == "OUTCOME_UNKNOWN"
    assert sidecar.get(f"/approvals/{approval}", ANN).code == "OUTCOME_UNKNOWN"
    assert (state_of(sidecar, approval), decide(sidecar, approval).status) == ("unknown", 409)
    assert len(upstream.received) == 3


def test_a_kill_between_the_claim_and_the_sending_is_unknown_too(start, upstream):
    """The tool's listener accepts nothing, so the call is claimed and has reached nobody."""
    with Upstream() as silent:
        silent.shutdown()
        sidecar = start(configuration(silent.url))
        connection = sidecar.open("POST", "/tools/crm.write", {}, KEYED)
        eventually(lambda: sidecar.records("sending"))
        kill(sidecar)
        connection.close()
    serves(upstream)
    ending = API.call(start(configuration(upstream.url)), "write", {}, KEYED)
    assert (ending.code, upstream.received) == ("OUTCOME_UNKNOWN", [])


def test_a_kill_after_the_response_leaves_it_stored(start, upstream):
    serves(upstream)
    sidecar = start(configuration(upstream.url))
    assert API.call(sidecar, "write", {"a": 1, "b": 2}, KEYED).data == DONE
    kill(sidecar)
    assert (MOUNT.call(start(None), "write", {"b": 2, "a": 1}, KEYED).data, len(upstream.received)) == (
        DONE,
        1,
    )


def test_a_call_that_was_never_sent_keeps_its_key_and_its_approval(start):
    port = free_port()
    sidecar = start(configuration(f"http://127.0.0.1:{port}"))
    decide(sidecar, MOUNT.call(sidecar, "risky", {}, ANN).data["approval_id"])
    for action, headers in (("write", KEYED), ("risky", ANN), ("write", ANN)):
        assert MOUNT.call(sidecar, action, {}, headers).code == "UPSTREAM_FAILED"
    with Upstream(port=port) as upstream:
        for action, headers in (("write", KEYED), ("risky", ANN), ("write", ANN)):
            assert MOUNT.call(sidecar, action, {}, headers).data == DONE
        assert len(upstream.received) == 3


REVOCATIONS = {
    "TOOL_DENIED": {"agents": {"support": {"deny_tools": ["crm.risky"]}}},
    "USER_LEVEL_TOO_LOW": {"roles": {"analyst": {}}, "users": {"ann": {"roles": ["analyst"]}}},
    "TOOL_DISABLED": {"tools": {"crm.risky": {"enabled": False}}},
    "TOOL_CHANGED": {"tools": {"crm.risky": {"request": "POST /elsewhere"}}},
    "CALLER_GONE": {"agents": {"support": {"require_jwt": True}}},
}


@pytest.mark.parametrize("reason", REVOCATIONS)
def test_what_is_revoked_meanwhile_is_never_sent(start, upstream, reason):
    sidecar = start(patient(upstream.url))
    waiting = in_background(lambda: MOUNT.call(sidecar, "risky", {"n": 1}, ANN))
    attended = pending(sidecar, "ann")["id"]
    connection = sidecar.open("POST", "/tools/crm.risky", {"n": 2}, ANN)
    both = eventually(
        lambda: (
            admin(sidecar, "GET", "/api/approvals").json["approvals"][1:]
            and admin(sidecar, "GET", "/api/approvals").json["approvals"]
        )
    )
    connection.close()
    sidecar.reload(endpoints.merged(patient(upstream.url), REVOCATIONS[reason]))
    for each in both:
        decide(sidecar, each["id"])
        eventually(lambda each=each: state_of(sidecar, each["id"]) == "refused")
    assert (waiting.result().reasons, upstream.received) == ([reason], [])
    assert sidecar.record(waiting.result().response)["approval_id"] == attended
    sidecar.reload(patient(upstream.url))
    assert (API.call(sidecar, "risky", {"n": 2}, ANN).reasons, upstream.received) == ([reason], [])


def test_an_expired_approval_is_never_sent_and_is_purged(start, upstream):
    config = configuration(upstream.url, approvals={"expires": "2s"}, idempotency={"retention": "1s"})
    sidecar = start(config)
    upstream.sends(b'{"word": "canary"}')
    API.call(sidecar, "write", {}, KEYED)
    unseen, approved = (
        MOUNT.call(sidecar, "risky", {"word": f"canary {n}"}, ANN).data["approval_id"] for n in "ab"
    )
    decide(sidecar, approved)
    files = [path for path in (sidecar.folder / ".sidegate").iterdir() if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    eventually(lambda: not any(b"canary" in revealed_file(path) for path in files))
    assert (state_of(sidecar, approved), decide(sidecar, unseen).status) == ("expired", 409)
    assert sidecar.get(f"/approvals/{approved}", ANN).reasons == ["APPROVAL_EXPIRED"]
    assert MOUNT.call(sidecar, "risky", {"word": "canary b"}, ANN).data["approval_id"] not in (
        unseen,
        approved,
    )
    assert len(upstream.received) == 1


def test_at_a_mount_nothing_is_sent_until_the_caller_returns_and_then_it_is_the_snapshot(sidecar, upstream):
    user = {"X-Sidegate-User": endpoints.someone()}
    held = sidecar.post("/crm/risky?b=2", b'{"a":  1.10}', user | {"X-Note": "first"})
    approval = held.headers["X-Sidegate-Approval-Id"]
    assert (held.status, held.json["status"], held.headers["X-Should-Retry"]) == (428, "pending", "false")
    decide(sidecar, approval)
    asked = sidecar.get(held.headers["Location"], user)
    assert (asked.status, asked.json["data"]["state"], upstream.received) == (428, "approved", [])
    assert sidecar.post("/crm/risky", b'{"b": "2", "a": 1.10}', user | {"X-Note": "second"}).status == 200
    sent = upstream.only
    assert (sent.target, sent.body, sent.headers["X-Note"]) == ("/api/risky?b=2", b'{"a":  1.10}', "first")


def test_at_the_tool_api_it_is_sent_on_approval_and_the_result_is_its_callers_alone(sidecar, upstream):
    user = {"X-Sidegate-User": endpoints.someone()}
    approval = API.call(sidecar, "risky", {"n": 1}, user).data["approval_id"]
    assert sidecar.get(f"/approvals/{approval}", user).json["data"]["state"] == "pending"
    decide(sidecar, approval)
    eventually(lambda: state_of(sidecar, approval) == "done")
    assert sidecar.get(f"/approvals/{approval}", user).json["data"] == DONE
    assert [sidecar.get(f"/approvals/{approval}", each).status for each in (ANN, {})] == [404, 404]
    steps = [each.get("step") or each["event"] for each in sidecar.records(approval)]
    assert [step for step in steps if step != "call"] == ["requested", "approved", "sending"]


def test_anonymous_callers_get_a_stored_result_only_by_key_or_approval_id(sidecar, upstream):
    approval = API.call(sidecar, "risky", {"n": "anonymous"}, {}).data["approval_id"]
    decide(sidecar, approval)
    eventually(lambda: state_of(sidecar, approval) == "done")
    assert API.call(sidecar, "risky", {"n": "anonymous"}, {}).code == "IDEMPOTENCY_CONFLICT"
    assert sidecar.get(f"/approvals/{approval}").json["data"] == DONE
    assert API.call(sidecar, "risky", {"n": "anonymous"}, {}).code == "APPROVAL_PENDING"
    assert [API.call(sidecar, "write", {}, {"Idempotency-Key": "a"}).data for _ in range(2)] == [DONE] * 2
    assert len(upstream.received) == 2


def test_a_stored_result_does_not_pass_to_other_credentials(start, upstream):
    sidecar = start(configuration(upstream.url, upstreams={"crm": {"auth": None}}))
    statuses = [
        sidecar.post("/crm/write", {}, {"Idempotency-Key": "k", "Authorization": f"Bearer {who}"}).status
        for who in ("made-up-ann", "made-up-ann", "made-up-bo")
    ]
    assert (statuses, upstream.only.headers["Authorization"]) == ([200, 200, 409], "Bearer made-up-ann")


def test_concurrent_duplicates_raise_an_alert_and_only_one_is_sent(sidecar, upstream):
    user = {"X-Sidegate-User": endpoints.someone()}
    before = sidecar.metric("sidegate_duplicate_calls_total", tool="crm.write")
    endings = at_once(20, lambda: MOUNT.call(sidecar, "write", {}, user))
    assert (sorted(each.response.status for each in endings), len(upstream.received)) == (
        [200] + [428] * 19,
        1,
    )
    assert sidecar.metric("sidegate_duplicate_calls_total", tool="crm.write") == before + 19
    assert sidecar.record(next(each for each in endings if each.code).response)["alerts"] == ["duplicate"]


def test_a_write_that_the_tool_refused_can_be_repeated(sidecar, upstream):
    user = {"X-Sidegate-User": endpoints.someone()}
    for status, expected in ((409, 409), (429, 429), (500, 500), (200, 428)):
        upstream.sends(b"{}", status)
        assert sidecar.post("/crm/write", {}, user).status == expected


def test_without_its_ledger_a_keyed_call_is_refused(start, upstream, tmp_path):
    (tmp_path / ".sidegate").mkdir()
    with closing(sqlite3.connect(tmp_path / ".sidegate/ledger.db")) as database:
        database.execute("PRAGMA user_version = 99")
    ending = API.call(start(configuration(upstream.url)), "write", {}, KEYED)
    assert (ending.code, upstream.received) == ("STATE_UNAVAILABLE", [])


def test_a_drain_ends_the_wait_for_a_person_and_finishes_what_runs(start, upstream):
    sidecar, may_respond = start(patient(upstream.url)), threading.Event()
    endpoints.serve(upstream, lambda _, respond: may_respond.wait(30) and respond(DONE))
    waiting = in_background(lambda: API.call(sidecar, "risky", {}, ANN))
    running = in_background(lambda: API.call(sidecar, "write", {}, KEYED))
    pending(sidecar, "ann")
    eventually(lambda: upstream.received)
    sidecar.process.terminate()
    assert waiting.result().code == "APPROVAL_PENDING"
    may_respond.set()
    assert (running.result().data, sidecar.process.wait(30)) == (DONE, 0)


@pytest.mark.parametrize("is_resumed_first", [True, False])
@pytest.mark.parametrize("headers", [KEYED, ANN], ids=["keyed", "unkeyed"])
def test_resuming_and_repeating_a_call_that_was_never_sent_send_it_once(
    sidecar, upstream, headers, is_resumed_first
):
    user = {"X-Sidegate-User": endpoints.someone()}
    upstream.sends(b"{}", 429)
    target = f"/resume/{API.call(sidecar, 'write', {}, headers | user).error['resume_id']}"
    upstream.reset()
    ways = [lambda: sidecar.post(target, None, user), lambda: sidecar.post("/crm/write", {}, headers | user)]
    statuses = [way().status for way in ways[:: 1 if is_resumed_first else -1]]
    assert (statuses, len(upstream.received)) == ([200, 200 if headers is KEYED else 428], 1)


def test_a_write_that_outlasts_the_window_is_not_repeated_while_it_runs_or_waits(start, upstream):
    sidecar, may_respond = (
        start(configuration(upstream.url, idempotency={"duplicate_window": "1ms"})),
        threading.Event(),
    )
    endpoints.serve(upstream, lambda _, respond: may_respond.wait(30) and respond(DONE))
    first = in_background(lambda: MOUNT.call(sidecar, "write", {}, ANN))
    eventually(lambda: upstream.received)
    time.sleep(1.1)  # Past the window, and long enough for its end to start the window again.
    assert MOUNT.call(sidecar, "write", {}, ANN).code == "APPROVAL_PENDING"
    may_respond.set()
    assert first.result().data == DONE
    time.sleep(0.01)
    assert (MOUNT.call(sidecar, "write", {}, ANN).code, len(upstream.received)) == ("APPROVAL_PENDING", 1)


def test_an_approver_is_warned_when_a_new_key_repeats_what_was_sent(sidecar):
    user = {"X-Sidegate-User": endpoints.someone()}
    for key, flags in (("a", []), ("b", ["duplicate"])):
        approval = API.call(sidecar, "risky", {}, user | {"Idempotency-Key": key}).data["approval_id"]
        assert decide(sidecar, approval).json["flags"] == flags
        eventually(lambda approval=approval: state_of(sidecar, approval) == "done")


def test_an_approval_on_a_proxied_server_does_not_cover_more_than_was_held(sidecar, upstream):
    user = {"X-Sidegate-User": endpoints.someone()}
    target, body, headers = ENDPOINTS["proxied MCP 2026, whole"].request("risky", {}, user)
    decide(sidecar, sidecar.post(target, body, headers).headers["X-Sidegate-Approval-Id"])
    wider = body | {"params": body["params"] | {"database": "prod"}}
    codes = [sidecar.post(*each, headers).code for each in ((f"{target}?db=prod", body), (target, wider))]
    assert (codes, upstream.received) == (["APPROVAL_PENDING"] * 2, [])

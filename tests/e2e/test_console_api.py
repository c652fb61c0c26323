"""The console's API: who may read the log, the record of each read, and its responses."""

import os
import resource
import signal
from pathlib import Path

import pytest

from proxy.audit import times
from tests.support import console, endpoints
from tests.support.console import call_line, hold, stated
from tests.support.endpoints import ADMIN, admin, bearer, decide
from tests.support.programs import eventually
from tests.support.sidecar import CHAT, prompt

READS = ["audit/calls", "audit/events", "audit/report", "audit/traces/{}", "explain/{}"]
configuration = console.configuration
on_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit and /proc")


def read(sidecar, below, headers=ADMIN):
    return sidecar.admin(f"/api/{below}", headers)


def reads_by(sidecar, name):
    return [each for each in sidecar.records(name) if each["event"] == "access" and each["by"] == name]


def look(sidecar, user, tenant="acme"):
    return sidecar.record(sidecar.post("/tools/crm.look", {}, stated(user, tenant)))["request_id"]


def children_of(sidecar):
    pid = sidecar.process.pid
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.parametrize(("role", "status"), [("auditor", 200), ("root", 403), ("manager", 403)])
def test_reading_the_log_needs_an_auditor_and_each_attempt_is_recorded(sidecar, upstream, role, status):
    upstream.sends()
    request_id, name = look(sidecar, "mei"), endpoints.someone()
    for below in READS:
        assert read(sidecar, below.format(request_id), bearer(name, roles=[role])).status == status
        assert (
            read(sidecar, below.format(request_id), {"Authorization": "Bearer sg-support-key"}).status == 401
        )
    noted = reads_by(sidecar, name)
    assert [each["read"] for each in noted] == ["calls", "events", "report", "trace", "explain"]
    assert {each["outcome"] for each in noted} == {"ok" if status == 200 else "refused"}
    assert noted[-1]["query"] == {"id": request_id}


def test_the_record_of_a_read_has_its_query_masked(sidecar):
    name = endpoints.someone()
    read(sidecar, "audit/calls?user=13812345678&tool=crm.look", bearer(name, roles=["auditor"]))
    assert reads_by(sidecar, name)[0]["query"] == {"user": "*******5678", "tool": "crm.look"}


def test_a_token_with_a_tenant_sees_only_that_tenant(sidecar, upstream):
    upstream.replies("Hello")
    tenant, other = endpoints.someone(), endpoints.someone()
    own, *foreign = (
        sidecar.record(sidecar.post(CHAT, prompt(), headers))
        for headers in (stated("mei", tenant), stated("mei", other), {})
    )
    auditor = bearer("ada", roles=["auditor"], tenant=tenant)

    assert [each["request_id"] for each in read(sidecar, "audit/calls", auditor).json["calls"]] == [
        own["request_id"]
    ]
    assert read(sidecar, "audit/report", auditor).json["calls"] == 1
    assert read(sidecar, "traffic", auditor).json["total"]["calls"] == 1
    spent = {"cost": own["cost"], "unpriced_calls": 0, "budget": None}
    assert eventually(lambda: read(sidecar, "spend", auditor).json["agents"]) == [
        {"agent": "support", "day": spent, "month": spent}
    ]
    for route in ("audit/traces", "explain"):
        statuses = [
            read(sidecar, f"{route}/{each['request_id']}", auditor).status for each in (own, *foreign)
        ]
        assert statuses == [200, 404, 404]
    assert read(sidecar, f"audit/traces/{hold(sidecar, {}, tenant=tenant)}", auditor).status == 200
    assert read(sidecar, f"audit/traces/{hold(sidecar, {}, tenant=other)}", auditor).status == 404
    for below in (f"audit/calls?tenant={other}", f"audit/report?tenant={other}", "audit/events?event=access"):
        assert read(sidecar, below, auditor).reasons == ["ANOTHER_TENANT"]
    assert (
        admin(sidecar, "POST", "/api/explain", {"tenant": other, "tool": "crm.look"}, auditor).status == 403
    )


def test_tenants_that_share_a_mask_are_not_shown_to_each_other(sidecar, upstream):
    upstream.sends()
    look(sidecar, "mei", "13812345678")
    for tenant in ("13900005678", "*******5678"):
        for below in ("audit/calls", "traffic"):
            assert read(sidecar, below, bearer("ada", roles=["auditor"], tenant=tenant)).reasons == [
                "TENANT_MASKED"
            ]
    # This one is recorded as it is, but a search for it would also try its mask.
    look(sidecar, "mei", "12340005678")
    found = read(sidecar, "audit/calls", bearer("ada", roles=["auditor"], tenant="12340005678")).json["calls"]
    assert [each["tenant"] for each in found] == ["12340005678"]


@pytest.mark.parametrize(("role", "status"), [("auditor", 200), ("root", 200), ("manager", 403)])
def test_watching_the_charts_is_recorded_once(sidecar, role, status):
    headers = bearer(name := endpoints.someone(), roles=[role])
    for below in ("traffic", "traffic?window=24h", "spend", "traffic"):
        assert read(sidecar, below, headers).status == status
    assert admin(sidecar, "POST", "/api/explain", {"model": "small"}, headers).status == status
    assert [each["read"] for each in reads_by(sidecar, name)] == ["traffic"]


def test_the_charts_cover_other_sidecars_and_spend_comes_from_the_quota_store(start, upstream):
    sidecar = start(configuration(upstream.url, budgets=[{"per": ["agent"], "daily": 700}, {"daily": 600}]))
    lines = [call_line(times.bound(age), seq) for seq, age in enumerate(("3h", "30m", "30m"), 1)]
    (sidecar.audit_dir / "0000000a-000001.jsonl").write_text("".join(lines))
    assert read(sidecar, "traffic").json["total"]["calls"] == 2

    upstream.replies("Hello")
    served = sidecar.record(sidecar.post(CHAT, prompt()))
    sidecar.record(sidecar.post(CHAT, prompt(model="large")))
    sidecar.record(sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": "sg-trial-key"}))
    sidecar.record(sidecar.post("/tools/crm.refund", {}))
    traffic = read(sidecar, "traffic?window=6h").json
    counts = {
        each["agent"]: [each[key] for key in ("calls", "refused", "held", "observed")]
        for each in traffic["agents"]
    }
    assert counts == {"billing": [3, 0, 0, 0], "support": [3, 1, 1, 0], "trial": [1, 0, 0, 1]}
    assert traffic["refusals"] == [{"code": "MODEL_NOT_GRANTED", "calls": 1}]
    assert read(sidecar, "traffic?agent=support").json["total"]["input_tokens"] == served["usage"]["input"]

    eventually(lambda: read(sidecar, "spend").json["agents"][0]["day"]["cost"] == served["cost"])
    support = read(sidecar, "spend").json["agents"][0]
    assert (support["day"]["budget"], support["month"]["budget"]) == ("700", "90000")


def test_pages_neither_skip_nor_repeat_records_of_one_millisecond(sidecar):
    user, moments = endpoints.someone(), [times.bound("2h")] * 2 + [times.bound("1h")] * 7
    lines = [call_line(each, seq, "0000000b", user=user) for seq, each in enumerate(moments, 1)]
    (sidecar.audit_dir / "0000000b-000001.jsonl").write_text("".join(lines))
    seen, cursor = [], ""
    while cursor is not None:
        page = read(sidecar, f"audit/calls?user={user}&limit=2&cursor={cursor}").json
        seen, cursor = seen + [each["request_id"] for each in page["calls"]], page["next"]
    assert seen == [f"req_0000000b{seq}" for seq in range(9, 0, -1)]


@pytest.mark.parametrize(
    ("below", "body", "words"),
    [
        ("audit/calls?usr=mei", None, "'usr' is not one of"),
        ("audit/calls?user=a&user=b", None, "given twice"),
        ("audit/calls?since=yesterday", None, "an age"),
        ("audit/calls?outcome=good", None, "not an outcome"),
        ("audit/calls?limit=201", None, "from 1 to 200"),
        ("audit/calls?cursor=1h~0", None, "the page before"),
        ("audit/calls?cursor=9999-12-31T23:59:59.999Z~1", None, "the page before"),
        (f"audit/calls?user={'a' * 257}", None, "at most 256"),
        ("audit/events?event=call", None, "one or more of"),
        ("traffic?window=1y", None, "one of 15m"),
        ("explain", {}, "a tool or a model"),
        ("explain", {"tool": 1}, "must be a string"),
        ("explain", {"tool": "a", "labels": "b"}, "a list of"),
        ("explain", {"tool": "a", "arguments": []}, "must be an object"),
        ("explain", {"tool": "a", "agent": "nobody"}, "one of the agents"),
        ("explain", {"tools": "a"}, "is not one of"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_input_is_explained(sidecar, below, body, words):
    response = admin(sidecar, "GET" if body is None else "POST", f"/api/{below}", body)
    assert (response.status, words in response.error["message"]) == (400, True), response.body


def test_the_inbox_says_who_may_approve_and_what_is_hidden(sidecar):
    approval = hold(sidecar, {}, "for_managers")
    other = hold(sidecar, {"pin": "tiger-lily"})

    def inbox(headers):
        return {each["id"]: each for each in read(sidecar, "inbox", headers).json["approvals"]}

    managers, admins = inbox(bearer("mei", roles=["manager"])), inbox(ADMIN)
    assert (managers[approval]["may_approve"], other in managers) == (True, False)
    assert (admins[approval]["may_approve"], admins[other]["may_approve"]) == (False, True)
    assert (admins[other]["sensitive"], admins[other]["arguments"]) == (["pin"], {"pin": "[redacted]"})
    assert list(admins)[-2:] == [approval, other]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:9000", "Host": "localhost:9000"}, 200),
        ({"Origin": "https://console.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://console.example", "X-Sidegate-Console": "1"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:9001", "Host": "localhost:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "X-Sidegate-Console": "1"}, 403),
    ],
    ids=str,
)
def test_only_the_consoles_own_origin_changes_anything(sidecar, headers, status):
    approval = hold(sidecar, {})
    assert decide(sidecar, approval, "reject", ADMIN | headers).status == status
    assert read(sidecar, f"approvals/{approval}").json["state"] == (
        "rejected" if status == 200 else "pending"
    )


def test_files_come_with_a_strict_policy_and_only_from_the_consoles_folder(sidecar):
    page = sidecar.admin("/")
    policy = page.headers["Content-Security-Policy"].split("; ")
    strict = {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "trusted-types 'none'"}
    assert strict | {"style-src 'self'", "require-trusted-types-for 'script'"} <= set(policy)
    script = sidecar.admin("/console/main.js")
    assert sidecar.admin("/console/main.js", {"If-None-Match": script.headers["ETag"]}).status == 304
    for path in ("../app.py", "..%2Fapp.py", "", "index.html", "none.js"):
        assert sidecar.admin(f"/console/{path}").status == 404


@on_linux
def test_nothing_is_read_while_the_read_cannot_be_recorded(start, upstream):
    sidecar = start(configuration(upstream.url))
    for _ in range(20):  # The limit must leave room for the sidecar's other files.
        assert read(sidecar, "audit/calls").status == 200
    assert read(sidecar, "traffic").status == 200
    (segment,) = sidecar.audit_dir.glob("*.jsonl")
    full = (segment.stat().st_size, resource.RLIM_INFINITY)
    unlimited = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, full)
    assert {read(sidecar, below.format("x")).code for below in [*READS, "traffic"]} == {"AUDIT_UNAVAILABLE"}
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, unlimited)
    eventually(lambda: read(sidecar, "audit/calls").status == 200)


@on_linux
def test_the_reading_process_starts_late_is_replaced_and_ends_with_the_sidecar(start, upstream):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    sidecar = start(configuration(upstream.url, spend={"list_prices": False}))
    assert (read(sidecar, "me").status, children_of(sidecar)) == (200, [])
    read(sidecar, "audit/calls")
    (first,) = children_of(sidecar)
    assert os.getpriority(os.PRIO_PROCESS, first) > os.getpriority(os.PRIO_PROCESS, sidecar.process.pid)

    os.kill(first, signal.SIGSTOP)  # As if its search were long.
    before = len(sidecar.records('"access"'))
    waiting = sidecar.open("GET", "/api/audit/calls", None, ADMIN, address=sidecar.admin_address)
    eventually(lambda: len(sidecar.records('"access"')) > before)
    upstream.replies("Hello")
    assert (sidecar.post(CHAT, prompt()).status, read(sidecar, "traffic").status) == (200, 200)
    waiting.close()
    eventually(lambda: not is_running(first))

    assert len(read(sidecar, "audit/calls").json["calls"]) == 1
    children = children_of(sidecar)
    sidecar.process.kill()
    eventually(lambda: not any(map(is_running, children)))


def test_an_expired_approval_is_shown_to_no_tenant(start, upstream):
    sidecar = start(configuration(upstream.url, approvals={"expires": "1s"}))
    approval, rival = hold(sidecar, {}), bearer("rivals-boss")
    eventually(lambda: sidecar.records('"step":"expired"'))
    assert read(sidecar, f"approvals/{approval}").json["state"] == "expired"
    assert read(sidecar, f"approvals/{approval}", rival).status == 403
    assert read(sidecar, "inbox?state=expired", rival).json["approvals"] == []


def test_spend_refuses_a_filter_that_it_would_ignore(sidecar):
    assert read(sidecar, "spend?tenant=acme").status == 400


def test_an_unmatched_request_is_found_by_its_reason_and_its_users_tenant(sidecar):
    refused = sidecar.get("/crm/nowhere", {"X-Sidegate-User": "rivals-boss"})
    found = read(sidecar, "audit/calls?code=UNMATCHED_REQUEST&tenant=rival").json["calls"]
    assert [each["request_id"] for each in found] == [sidecar.record(refused)["request_id"]]

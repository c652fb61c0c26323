"""Every route of the admin API, walked as a tenant's admin, approver and auditor."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from proxy.admin.routes import ROUTES
from proxy.audit import times
from tests.support import console
from tests.support.console import call_line, stated
from tests.support.endpoints import ADMIN, admin, bearer, pending
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, prompt
from tests.support.suspensions import suspend

ROLES = {"admin": "root", "approver": "manager", "auditor": "auditor"}
OTHERS = ("rival", "nobody")


def configuration(url, **sections):
    return console.configuration(
        url,
        memory={"enabled": True},
        agents={"support": {"tools": ["crm.*", "memory.*"]}},
        users={"canary-listed": {"roles": ["root"]}, "own-boss": {"tenant": "acme", "roles": ["root"]}},
        **sections,
    )


def act(sidecar, upstream, who):
    """Leaves a user's traces in every store. All but those of the tenant acme are marked as canaries."""
    mark = "own" if who == "acme" else f"canary-{who}"
    user, tenant = f"{mark}-user", None if who == "nobody" else who
    headers = stated(user, tenant) if tenant else {"X-Sidegate-User": user}
    headers |= {"X-Sidegate-Session": f"{mark}-session"}
    upstream.replies(f"{mark}-answer", calls=[("crm_look", {"id": "order-77"})])
    asked = prompt(messages=[{"role": "user", "content": f"{mark}-prompt"}])
    responses = [sidecar.post(CHAT, asked, headers)]
    upstream.reset()
    upstream.sends()
    del headers["X-Sidegate-Session"]
    responses += [
        sidecar.post("/tools/crm.look", {"id": "order-77"}, headers),
        sidecar.post(
            "/tools/memory.put", {"kind": "long_term", "key": "note", "value": f"{mark}-memory"}, headers
        ),
        *(sidecar.post(f"/tools/crm.{each}", {"note": mark}, headers) for each in ("refund", "for_managers")),
    ]
    assert [each.status for each in responses] == [200] * 3 + [428] * 2
    changer = bearer(f"{mark}-admin", roles=["root"], tenant=tenant)
    change = admin(sidecar, "PUT", "/api/tools/crm.refund", {"description": f"{mark}-change"}, changer)
    within = {"tenant": tenant} if tenant else {}
    key = admin(sidecar, "POST", "/api/keys", {"agent": "support", "name": f"{mark}-key"} | within)
    suspension = suspend(sidecar, session=f"{mark}-stopped", reason=f"{mark}-reason", **within).json["id"]
    return SimpleNamespace(
        suspension=suspension,
        key=key.json["id"],
        user=user,
        tenant=tenant,
        requests=[sidecar.record(each)["request_id"] for each in responses],
        approvals=[each.headers["X-Sidegate-Approval-Id"] for each in (*responses[-2:], change)],
    )


@pytest.fixture(scope="module", params=["embedded", "redis, two workers"])
def world(request, shared_upstream, sidecar, tmp_path_factory):
    def filled(running):
        callers = {who: act(running, shared_upstream, who) for who in ("acme", *OTHERS)}
        return SimpleNamespace(sidecar=running, **callers)

    if request.param == "embedded":
        yield filled(sidecar)
        return
    with Redis() as redis:
        config = configuration(shared_upstream.url, state={"redis": redis.url, "timeout": "20s"})
        running = Sidecar(tmp_path_factory.mktemp("fleet"), config, flags=(*FREE_PORTS, "--workers", "2"))
        try:
            yield filled(running)
        finally:
            running.finish()


def probes(other):
    """Returns requests for each route that aim at this caller. A new route needs some, or the walk fails."""
    own_tenant = f"&tenant={other.tenant}" if other.tenant else "&no_tenant=true"
    filters = ["", f"?user={other.user}", "?tenant=rival", "?tenant=acme&tenant=rival", "?tenant="]
    memories = [f"/api/memory?user={other.user}{each}" for each in ("", own_tenant)]
    return {
        "me": ["/api/me"],
        "status": ["/api/status"],
        "approvals": ["/api/approvals", "/api/approvals?state=all"],
        "approval": [f"/api/approvals/{each}" for each in other.approvals],
        "decide": [
            f"/api/approvals/{each}/{verb}" for each in other.approvals for verb in ("approve", "reject")
        ],
        "inbox": ["/api/inbox", "/api/inbox?state=all"],
        "breakers": ["/api/breakers"],
        "definitions": ["/api/definitions"],
        "encryption": ["/api/encryption"],
        "reencrypt": ["/api/encryption/reencrypt"],
        "reset": ["/api/breakers/openai/reset"],
        "suspensions": [f"/api/suspensions{each}" for each in filters],
        "suspend": [("/api/suspensions", {"agent": "support", "tenant": "rival", "reason": "Prying"})],
        "lift": [f"/api/suspensions/{other.suspension}"],
        # This sidecar has no connection. test_oauth_user.py tries these routes on another tenant's.
        "connections": [f"/api/connections{each}" for each in filters],
        "revoke_connections": [f"/api/connections{each}" for each in filters],
        "revoke_connection": ["/api/connections/con_unknown"],
        "memory": memories,
        "erase": memories,
        "create_key": [("/api/keys", {"agent": "support", "tenant": "rival"})],
        "keys": [f"/api/keys{each}" for each in filters],
        "key": [f"/api/keys/{other.key}"],
        "revoke_key": [f"/api/keys/{other.key}"],
        "tools": ["/api/tools"],
        "tool": ["/api/tools/crm.refund"],
        "register": [("/api/tools/crm.look", {"upstream": "crm", "request": "POST /look", "enabled": False})],
        "retire": ["/api/tools/crm.look"],
        "spend": ["/api/spend"],
        "imagine": [("/api/explain", {"tool": "crm.look", "user": "rivals-boss"})],
        "traffic": ["/api/traffic"],
        "calls": [f"/api/audit/calls{each}" for each in filters],
        "events": ["/api/audit/events?event=approval,access,registry"],
        "report": [f"/api/audit/report{each}" for each in filters],
        "trace": [f"/api/audit/traces/{each}" for each in (*other.requests, *other.approvals)],
        "explain": [f"/api/explain/{each}" for each in other.requests[:3]],
    }


def state_of(world):
    """Returns all that a tenant's token must not change."""
    others = [getattr(world, each) for each in OTHERS]
    targets = [each for other in others for each in (*probes(other)["approval"], probes(other)["memory"][1])]
    targets += [f"/api/keys/{other.key}" for other in others]
    return [admin(world.sidecar, "GET", each).json for each in (*targets, "/api/suspensions", "/api/tools")]


@pytest.mark.parametrize("role", ROLES)
def test_no_route_shows_or_changes_what_is_outside_the_tokens_tenant(world, role):
    headers, before = bearer(f"walking-{role}", roles=[ROLES[role]], tenant="acme"), state_of(world)
    assert all(f"canary-{who}-{what}" in str(before) for who in OTHERS for what in ("memory", "change"))
    others = [getattr(world, each) for each in OTHERS]
    canaries = [
        "canary",
        '"rival"',
        *(each for other in others for each in (*other.requests, *other.approvals)),
    ]
    asked = {
        (route, json.dumps(each))
        for route in ROUTES
        for other in others
        for each in probes(other)[route.name]
    }
    asked |= {
        (route, json.dumps(each))
        for route in ROUTES
        if route.method == "GET"
        for each in probes(world.acme)[route.name]
    }
    for route, probe in sorted(asked, key=lambda each: (each[0].name, each[1])):
        target, body = probe if isinstance(probe := json.loads(probe), list) else (probe, None)
        response = admin(world.sidecar, route.method, target, body, headers)
        shown = response.body.decode()
        if route.path == "/api/memory":  # It repeats the name that it was asked for.
            shown = json.dumps(response.json | {"user": None})
        assert response.status < 500, (target, shown)
        assert [each for each in canaries if each in shown] == [], (route.method, target)
    assert state_of(world) == before
    assert world.sidecar.records('"event":"breaker"') == []


def test_a_tenants_token_still_gets_all_that_is_its_own(world):
    sidecar, own = world.sidecar, world.acme
    boss, manager, auditor = (bearer("mei", roles=[each], tenant="acme") for each in ROLES.values())

    def read(target, headers):
        return admin(sidecar, "GET", f"/api/{target}", None, headers).json

    assert {each["id"] for each in read("approvals", boss)["approvals"]} >= set(own.approvals)
    assert (read("inbox", manager)["total"], read("inbox", auditor)["total"]) == (1, 0)
    assert [each["value"] for each in read(f"memory?user={own.user}", boss)["memories"]] == ["own-memory"]
    assert read("audit/report", auditor)["calls"] == read("traffic", auditor)["total"]["calls"] == 5
    trace = read(f"audit/traces/{own.requests[1]}", auditor)
    assert {each["request_id"] for each in trace["records"]} == set(own.requests[:2])
    assert "approval" in [
        each["event"] for each in read(f"audit/traces/{own.approvals[0]}", auditor)["records"]
    ]
    cost = eventually(
        lambda: [each["day"]["cost"] for each in read("spend", boss)["agents"] if each["day"]["cost"] != "0"]
    )
    assert cost == [sidecar.records(own.requests[0])[0]["cost"]]
    assert "canary" not in sidecar.admin("/metrics").body.decode()


def test_each_reach_for_another_tenant_is_recorded_as_refused(world):
    headers = bearer("prying", roles=["root", "auditor"], tenant="acme")
    for other in (world.rival, world.nobody):
        aimed = probes(other)
        targets = [
            aimed[name][0] for name in ("trace", "explain", "approval", "events", "status", "breakers")
        ]
        targets += [aimed["memory"][1], aimed["calls"][2], aimed["trace"][-1]]
        statuses = [admin(world.sidecar, "GET", each, None, headers).status for each in targets]
        assert statuses == [404, 404, 403, 403, 403, 403, 403, 403, 404]
    noted = [(each["event"], each["outcome"], each["code"]) for each in world.sidecar.records("prying")]
    assert noted == [("access", "refused", "ANOTHER_TENANT")] * 18
    hidden, unknown = (
        admin(
            world.sidecar,
            "GET",
            f"/api/audit/traces/{each}",
            None,
            bearer("ada", roles=["auditor"], tenant="acme"),
        )
        for each in (world.rival.requests[0], "req_unknown")
    )
    assert (hidden.status, hidden.body) == (unknown.status, unknown.body)


def test_the_explain_form_takes_a_user_outside_the_tenant_for_a_stranger(sidecar):
    def explained(user):
        call = {"agent": "support", "user": user, "tool": "crm.look", "time": "2027-01-31"}
        response = admin(
            sidecar, "POST", "/api/explain", call, bearer("ada", roles=["auditor"], tenant="acme")
        )
        return response.status, response.body.decode().replace(user, "")

    assert (
        explained("rivals-boss")
        == explained("canary-listed")
        == explained("a-stranger")
        != explained("own-boss")
    )


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_tenants_change_to_a_tool_waits_for_an_admin_without_a_tenant(world, method):
    target = "/api/tools/crm.export" if method == "PUT" else "/api/tools/files.export"
    body = (
        admin(world.sidecar, "GET", target).json["descriptor"] | {"enabled": False}
        if method == "PUT"
        else None
    )
    asking, other, colleague = (
        bearer(name, roles=["root"], tenant=tenant)
        for name, tenant in (("al", "acme"), ("al", "rival"), ("bo", "acme"))
    )
    own, others = (
        admin(world.sidecar, method, target, body, each).headers["X-Sidegate-Approval-Id"]
        for each in (asking, other)
    )
    approve = f"/api/approvals/{own}/approve"
    assert [admin(world.sidecar, "POST", approve, None, each).status for each in (other, colleague)] == [
        403,
        403,
    ]
    assert own != others
    assert "enabled" not in admin(world.sidecar, "GET", target).json["descriptor"]
    assert admin(world.sidecar, "POST", approve, None, ADMIN).json["outcome"] == "ok"
    eventually(lambda: admin(world.sidecar, "GET", target).json["descriptor"].get("enabled") is False)


def test_a_trace_shows_nothing_of_a_call_outside_the_tenant_that_its_records_name(start, upstream):
    """Earlier versions linked an execution to any tenant's proposal."""
    sidecar, now = start(configuration(upstream.url)), times.now()
    source = {"flag": "untrusted", "rule": "untrusted_tool", "source": "canary", "request_id": "req_canary"}
    own = {"request_id": "req_own", "tenant": "acme", "proposed_by": "req_canary", "trace_id": "canary"}
    records = [
        {"request_id": "req_canary", "tenant": "rival", "kind": "model", "approvals": ["apr_canary"]},
        {"event": "approval", "approval_id": "apr_canary", "step": "requested", "call": "req_canary"},
        {"event": "shadow", "request_id": "req_canary", "changes": []},
        own | {"kind": "tool", "flag_sources": [source]},
    ]
    lines = [call_line(now, seq, **each) for seq, each in enumerate(records, 1)]
    (sidecar.audit_dir / "0000000a-000001.jsonl").write_text("".join(lines))
    auditor = bearer("ada", roles=["auditor"], tenant="acme")
    shown = sidecar.admin("/api/audit/traces/req_own", auditor)
    assert ([each["request_id"] for each in shown.json["records"]], b"canary" in shown.body) == (
        ["req_own"],
        False,
    )
    assert sidecar.admin("/api/audit/traces/req_canary", auditor).status == 404
    assert len(sidecar.admin("/api/audit/traces/req_own", ADMIN).json["records"]) == 4


def test_the_trace_of_an_approval_opens_while_its_caller_still_waits(start, upstream):
    sidecar = start(configuration(upstream.url, approvals={"wait": "1m"}))
    with closing(sidecar.open("POST", "/tools/crm.refund", {}, stated("mei"))):
        approval = pending(sidecar, "mei")["id"]
        eventually(lambda: sidecar.records(approval))
        readers = [bearer("ada", roles=["auditor"], tenant=each) for each in ("acme", "rival")]
        assert [sidecar.admin(f"/api/audit/traces/{approval}", each).status for each in readers] == [200, 404]


def test_an_approval_stays_its_tenants_after_it_has_expired(start, upstream):
    sidecar = start(configuration(upstream.url, approvals={"expires": "100ms"}))
    approval = sidecar.post("/tools/crm.refund", {}, stated("mei")).headers["X-Sidegate-Approval-Id"]
    eventually(lambda: sidecar.records('"step":"expired"'))
    own, rival = (bearer("boss", roles=["root"], tenant=each) for each in ("acme", "rival"))
    listed = [sidecar.admin("/api/approvals?state=expired", each).json["approvals"] for each in (own, rival)]
    assert [[each["id"] for each in found] for found in listed] == [[approval], []]
    target = f"/api/approvals/{approval}/approve"
    assert [admin(sidecar, "POST", target, None, each).code for each in (own, rival)] == [
        "ALREADY_DECIDED",
        "DENIED",
    ]


def test_a_namesake_without_a_tenant_does_not_see_a_tenants_call(world):
    target = f"/api/approvals/{world.acme.approvals[0]}"
    askers = [bearer(world.acme.user, roles=[], tenant=each) for each in ("acme", None)]
    assert [world.sidecar.admin(target, each).status for each in askers] == [200, 403]

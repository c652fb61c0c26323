"""Tools that are registered, changed and retired while the sidecar runs."""

import pytest

from tests.support import endpoints
from tests.support.endpoints import admin, bearer, decide
from tests.support.programs import eventually

NEW = {"upstream": "crm", "request": "GET /new/{id}", "description": "${HOME} 新", "timeout": "1.5s"}
WRITE = {"upstream": "crm", "request": "POST /write", "idempotent": True, "roles": ["default", "clerk"]}


def configuration(url, **sections):
    roles = {"default": {"level": "execution"}, "root": {"level": "admin"}}
    config = endpoints.tools_configuration(url, {}, roles=roles, **sections)
    return config | {"tools": {"crm.write": WRITE}}


def put(sidecar, name, descriptor, headers=endpoints.ADMIN):
    return admin(sidecar, "PUT", f"/api/tools/{name}", descriptor, headers)


def changes(sidecar):
    return [(each["step"], each["name"]) for each in sidecar.records('"event":"registry"')]


def test_a_new_tool_waits_for_approval_survives_a_restart_and_stays_retired(start, upstream):
    sidecar = start(configuration(upstream.url))
    held = put(sidecar, "crm.new", NEW)
    assert (held.status, put(sidecar, "crm.new", NEW).json["data"]) == (428, held.json["data"])
    assert (sidecar.post("/tools/crm.new", {"id": 1}).status, sidecar.get("/crm/new/1").status) == (404, 403)
    assert decide(sidecar, held.json["data"]["approval_id"]).json["state"] == "done"
    assert (sidecar.post("/tools/crm.new", {"id": 1}).status, sidecar.get("/crm/new/1").status) == (200, 200)

    sidecar.finish()
    sidecar = start(None)
    assert admin(sidecar, "GET", "/api/tools/crm.new").json == {
        "name": "crm.new",
        "source": "api",
        "descriptor": NEW,
    }
    assert put(sidecar, "crm.new", NEW).status == 200
    for name in ("crm.new", "crm.write", "files.wipe"):
        assert admin(sidecar, "DELETE", f"/api/tools/{name}").status == 200
    edited = configuration(upstream.url)
    edited["tools"] = {"crm.write": WRITE | {"description": "Edited."}}
    sidecar.reload(edited)
    for name in ("crm.new", "crm.write", "files.wipe"):
        assert sidecar.post(f"/tools/{name}", {"id": 1}).reasons == ["TOOL_DISABLED"]
    assert changes(sidecar)[:2] == [("registered", "crm.new"), ("retired", "crm.new")]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"description": "Better."}, 200),
        ({"permission": "admin"}, 200),
        ({"roles": ["clerk"]}, 200),
        ({"context": ["verified"], "requires_confirmation": True}, 200),
        ({"permission": "read_only"}, 428),
        ({"roles": []}, 428),
        ({"roles": ["default", "guest"]}, 428),
        ({"request": "POST /admin"}, 428),
        ({"aliases": ["stock"]}, 428),
        ({"audit": "minimal"}, 428),
        ({"enabled": False}, 200),
        ({"enabled": False, "request": "POST /elsewhere"}, 428),
    ],
)
def test_only_a_change_that_cannot_widen_access_applies_at_once(sidecar, change, status):
    name = f"crm.{endpoints.someone()}"
    before = WRITE | {"request": f"POST /{name}"}
    decide(sidecar, put(sidecar, name, before).json["data"]["approval_id"])
    assert put(sidecar, name, before | change).status == status
    assert (admin(sidecar, "GET", f"/api/tools/{name}").json["descriptor"] == before) == (status == 428)


@pytest.mark.parametrize("guard", [{"untrusted": True}, {"outbound": True}, {"result_fields": {"a": "hide"}}])
def test_a_guard_on_data_is_added_at_once_and_taken_away_by_approval(sidecar, guard):
    name = f"crm.{endpoints.someone()}"
    plain = WRITE | {"request": f"POST /{name}"}
    decide(sidecar, put(sidecar, name, plain).json["data"]["approval_id"])
    assert [put(sidecar, name, each).status for each in (plain | guard, plain)] == [200, 428]


def test_a_tool_that_nobody_is_granted_applies_at_once(sidecar):
    assert put(sidecar, "erp.new", NEW | {"request": "GET /erp"}).status == 200
    assert ("registered", "erp.new") in changes(sidecar)


@pytest.mark.parametrize(
    ("name", "descriptor", "words"),
    [
        ("crm.a", NEW | {"upstream": "elsewhere"}, "name one of the upstreams"),
        ("crm.a", NEW | {"upstream": "openai"}, "name one of the upstreams"),
        ("crm.a", NEW | {"url": "http://127.0.0.1:1"}, "unknown key"),
        ("crm.a", NEW | {"request": "GET http://127.0.0.1:1/"}, "a method and a path"),
        ("crm.a", NEW | {"aliases": ["crm_write"]}, "is also that of"),
        ("crm.a", WRITE, "this method and path"),
        ("crm.a", NEW | {"parameters": {"type": "object", "required": True}}, "not a valid JSON Schema"),
        ("crm.a@2", NEW, "add its default version"),
        ("plain", NEW, "domain.action"),
    ],
)
def test_a_bad_descriptor_is_refused_with_its_cause(sidecar, name, descriptor, words):
    response = put(sidecar, name, descriptor)
    assert (response.status, words in response.error["message"]) == (400, True)


def test_nobody_approves_their_own_change_and_a_stale_one_is_not_applied(sidecar):
    ann, bo = bearer("ann", roles=["root"]), bearer("bo", roles=["root"])
    first, second = (
        put(sidecar, "crm.two", NEW | {"request": f"GET /{path}"}, ann).json["data"]["approval_id"]
        for path in "ab"
    )
    assert [decide(sidecar, first, headers=each).status for each in (ann, bo)] == [403, 200]
    assert decide(sidecar, second, headers=bo).reasons == ["TOOL_CHANGED"]
    record = sidecar.records('"event":"registry"')[-1]
    assert (record["by"], record["approved_by"], record["after"]["request"]) == ("ann", "bo", "GET /a")


def test_a_later_edit_of_the_file_wins_and_a_tool_whose_upstream_is_gone_is_disabled(start, upstream):
    config = configuration(upstream.url)
    sidecar = start(config)
    put(sidecar, "crm.write", WRITE | {"description": "From the API."})
    decide(sidecar, put(sidecar, "files.read", {"upstream": "files"}).json["data"]["approval_id"])
    del config["upstreams"]["files"]
    sidecar.reload(config | {"tools": {"crm.write": WRITE | {"permission": "admin"}}})
    assert [sidecar.post(f"/tools/{name}").status for name in ("crm.write", "files.read")] == [403, 403]
    assert "files.read, registered at run time, is disabled" in sidecar.log


def test_a_retirement_reaches_a_sidecar_on_the_same_folder_and_undoing_it_needs_approval(start, upstream):
    first, second = (start(configuration(upstream.url)) for _ in range(2))
    admin(first, "DELETE", "/api/tools/crm.write")
    eventually(lambda: second.post("/crm/write").status == 403)
    assert put(second, "crm.write", WRITE).status == 428


def test_a_tool_that_is_deleted_from_the_file_does_not_live_on_as_an_edit(start, upstream):
    sidecar = start(configuration(upstream.url))
    put(sidecar, "crm.write", WRITE | {"description": "From the API."})
    sidecar.reload(configuration(upstream.url) | {"tools": {}})
    assert sidecar.post("/crm/write").reasons == ["TOOL_DISABLED"]

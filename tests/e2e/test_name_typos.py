"""A mistyped name that no check can distinguish from a real one protects all the same."""

import pytest

from proxy.config.schema import Config
from proxy.detection.fields import FieldRule, Fields
from proxy.tools.catalog import Catalog
from tests.support.programs import program
from tests.support.sidecar import CHAT, base_configuration, command, prompt

ADMIN = {"Authorization": "Bearer made-up-admin-token"}


def configuration(url):
    fields = dict.fromkeys(("salary bonus", "home_address"), "hide")
    return base_configuration(
        url,
        admin={"token": "made-up-admin-token"},
        agents={"support": {"tools": ["*"], "deny_tools": ["CRM.refund", "Drop_Table", "crm.exprot"]}},
        tools={"crm.get_order": {"result_fields": fields}, "Send-Mail": {"roles": ["clerk"]}},
        limits=[{"per": "tenant", "only": {"tenant": "ACME globex"}, "requests": "1/day"}],
        routes=[{"when": {"tenant": "Initech"}, "model": "small-local"}],
    )


def test_a_denial_in_another_case_denies(sidecar, upstream):
    assert sidecar.post("/crm/orders/7/refund").reasons == ["TOOL_DENIED"]
    assert upstream.received == []


def test_an_undeclared_tool_is_hidden_by_a_denial_or_a_descriptor_that_is_spelt_otherwise(sidecar, upstream):
    tools = [
        {"type": "function", "function": {"name": name}} for name in ("drop_table", "send_mail", "clock")
    ]
    assert sidecar.post(CHAT, prompt(tools=tools)).status == 200
    assert [each["function"]["name"] for each in upstream.only.json["tools"]] == ["clock"]


def test_fields_are_hidden_by_each_word_and_in_any_style(sidecar, upstream):
    upstream.sends(b'{"name": "Ada", "salary": 1, "extra": [{"bonus": 2}], "homeAddress": "1 Main St"}')
    assert sidecar.get("/crm/orders/7").json == {"name": "Ada", "extra": [{}]}


def test_a_field_whose_name_has_a_space_takes_no_other_with_it():
    fields = Fields([FieldRule("first name", "hide")], set())
    assert fields.without({"First Name": "Ada", "team": {"name": "A"}}) == {"team": {"name": "A"}}


@pytest.mark.parametrize(
    ("path", "text"), [("homeAddress", "| Home Address |"), ("salary bonus", "bonus: 2")]
)
def test_a_text_that_names_such_a_field_is_withheld(path, text):
    fields = Fields([FieldRule(path, "hide")], set())
    assert (fields.of_text(text), fields.of_text("name: Ada")) == (None, "name: Ada")


@pytest.mark.parametrize(("tenant", "second"), [("acme", 429), ("globex", 429), ("hooli", 200)])
def test_a_limit_holds_for_each_word_in_any_case(sidecar, upstream, tenant, second):
    caller = {"X-Sidegate-Tenant": tenant}
    assert [sidecar.post(CHAT, prompt(), caller).status for _ in range(2)] == [200, second]


def test_a_route_holds_in_any_case(sidecar, upstream):
    sidecar.post(CHAT, prompt(), {"X-Sidegate-Tenant": "initech"})
    assert upstream.only.json["model"] == "small-local"


@pytest.mark.parametrize(
    "tools",
    [{"files_delete": {}}, {"files_delete": {"upstream": "files"}}, {"Files.Delete": {"upstream": "files"}}],
)
def test_a_descriptor_with_a_providers_spelling_guards_the_servers_tool(tools):
    guarded = {
        name: each | {"requires_confirmation": True, "permission": "read_only"}
        for name, each in tools.items()
    }
    config = Config(upstreams={"files": {"kind": "mcp", "url": "http://files.example"}}, tools=guarded)
    real, other = (Catalog(config, {}).on_server("files", name).settings for name in ("delete", "read"))
    assert (real.requires_confirmation, real.permission, other.requires_confirmation) == (
        True,
        "execution",
        False,
    )


def test_check_and_the_log_name_the_nearest_tool(sidecar):
    warning = "'crm.exprot' matches no known tool; the nearest is `crm.export`"
    assert warning in sidecar.log
    assert warning in command("check", cwd=sidecar.folder).stderr


def test_the_registry_refuses_a_typo(sidecar):
    descriptor = {"result_fields": {"salary, bonus": "hide"}}
    refused = sidecar.call("PUT", "/api/tools/hr.staff", descriptor, ADMIN, address=sidecar.admin_address)
    assert (refused.status, "does not separate names" in refused.error["message"]) == (400, True)


def test_a_rule_that_masks_an_unknown_kind_refuses_and_a_misspelt_field_is_logged(start, upstream, tmp_path):
    program("opa")
    (tmp_path / "rules").mkdir()
    rules = 'package sidegate\nmask contains input.context.task\ndeny contains "No." if input.user.role\n'
    (tmp_path / "rules/mine.rego").write_text(rules.replace("task\n", "task if input.context.task != null\n"))
    own = {"kinds": {"project": {"words": ["Apollo"]}}}
    sidecar = start(base_configuration(upstream.url, policy={"dir": "rules"}, redaction=own))
    responses = [
        sidecar.post(CHAT, prompt(), {"X-Sidegate-Task": kind}) for kind in ("email", "project", "emails")
    ]
    assert [each.code for each in responses] == [None, None, "POLICY_UNAVAILABLE"]
    assert "the kind 'emails'" in responses[2].error["message"]
    assert "unknown field `role`; did you mean `roles`?" in sidecar.log

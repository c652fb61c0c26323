"""`policy diff`: who gains or loses what between two configurations."""

import json

import pytest
import yaml

from proxy.cli.main import main
from tests.support.programs import program
from tests.support.sidecar import merged

BASE = {
    "upstreams": {
        "openai": {"kind": "openai", "url": "http://127.0.0.1:9/v1", "api_key": "${UNSET_PROVIDER_KEY}"},
        "crm": {"kind": "http", "url": "${UNSET_CRM_URL}"},
    },
    "roles": {"default": {"level": "execution"}, "经理": {"level": "admin"}, "reader": {}},
    "users": {"张三": {"roles": ["经理"]}, "bo": {"roles": ["reader"]}},
    "agents": {
        "support": {
            "key": "${UNSET_SUPPORT_KEY}",
            "trust_user": True,
            "level": "admin",
            "models": ["small*"],
            "tools": ["crm.*"],
            "deny_tools": ["crm.export", "*delete*"],
        }
    },
    "tools": {
        "crm.read": {"upstream": "crm", "request": "GET /orders", "permission": "read_only"},
        "crm.export": {"upstream": "crm", "request": "GET /export", "permission": "read_only"},
        "crm.wipe": {"upstream": "crm", "request": "POST /wipe", "permission": "admin"},
    },
}
JWT = {"jwt": {"issuer": "https://id.example.org", "audience": "sidegate", "secret": "${UNSET_JWT_SECRET}"}}
HR = {"tools": {"salary": {"data_labels": ["hr"]}}}
STORES = {"memory": {"enabled": True}, "knowledge": {"enabled": True}, "agents": {"hr": {"key": "sg-hr"}}}
BOSSES = "role 经理, user 张三"


def support(**settings):
    return {"agents": {"support": settings}}


def read(**settings):
    return {"tools": {"crm.read": settings}}


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("proxy.cli.logs.configure", lambda is_service: None)

    def written(side, changes):
        config, folder = merged(BASE, changes), tmp_path / side
        (folder / "rules").mkdir(parents=True, exist_ok=True)
        if rules := config.pop("rules", None):
            program("opa")
            (folder / "rules/data.json").write_text(json.dumps(config.pop("data", {})))
            (folder / "rules/own.rego").write_text(f"package sidegate\n\n{rules}\n")
            config["policy"] = {"dir": "rules", "timeout": "20s"}
        (folder / "sidegate.yaml").write_text(yaml.safe_dump(config))
        return str(folder / "sidegate.yaml")

    def run(old, new, *flags):
        return main(["policy", "diff", written("old", old), written("new", new), *flags]), capsys.readouterr()

    return run


@pytest.fixture
def diff(run):
    def diff(old, new):
        status, printed = run(old, new, "--json")
        report = json.loads(printed.out or pytest.fail(printed.err))
        assert status == bool(report["gains"])
        return {(each["change"], each["name"], ", ".join(each["who"])) for each in report["changes"]}

    return diff


@pytest.mark.parametrize(
    ("old", "new", "gains"),
    [
        ({}, support(models=["small*", "large"]), {"large": "everyone"}),
        (support(models=["small-1"]), {}, {"small*": "everyone"}),
        ({}, support(deny_tools=["*delete*"]), {"crm.export": "everyone"}),
        (
            {},
            support(deny_tools=["crm.export"]),
            {"crm.*delete*": "anonymous users, unlisted users, role default, role 经理, user 张三"},
        ),
        (support(level="execution"), {}, {"crm.wipe": BOSSES}),
        (support(trust_user=False, tools=["crm.wipe"]), support(tools=["crm.wipe"]), {"crm.wipe": BOSSES}),
        (
            support(tools=["crm.wipe"]),
            support(tools=["crm.wipe"]) | {"users": {"bo": {"roles": ["经理"]}}},
            {"crm.wipe": "user bo"},
        ),
        (read(requires_confirmation=True), {}, {"crm.read": "everyone"}),
        (read(context=["drill"]), {}, {"crm.read": "everyone"}),
        (merged(HR, read(refuse_labels=["hr"])), HR, {"crm.read": "everyone"}),
        (HR | {"upstreams": {"openai": {"refuse_labels": ["hr"]}}}, HR, {"small*": "everyone"}),
        (read(enabled=False), {}, {"crm.read": "everyone"}),
        (read(roles=["经理"]), read(roles=["经理", "reader"]), {"crm.read": "role reader, user bo"}),
        (
            {},
            {"tools": {"crm.purge": {"upstream": "crm", "request": "POST /purge", "permission": "admin"}}},
            {"crm.purge": BOSSES},
        ),
        ({}, {"agents": {"new": {"key": "sg-new-key", "tools": ["crm.read"]}}}, {"crm.read": "everyone"}),
        ({}, {"default_agent": "support"}, {"calls without a key": "everyone"}),
        (
            STORES,
            merged(STORES, {"memory": {"shared": {"hr": ["support"]}}}),
            {"the memory of hr": "everyone"},
        ),
        (
            STORES,
            merged(STORES, support(knowledge={"collections": ["pay"]})),
            {"the collection pay": "everyone"},
        ),
        ({}, {"mode": "observe"}, {"every call": "everyone"}),
        ({}, support(direct_access=["client_secrets"]), {"client_secrets": "everyone"}),
        ({}, support(delegates_to=["support"]), {"delegation to support": "everyone"}),
        (
            {},
            {"upstreams": {"local": {"kind": "openai", "url": "http://127.0.0.1:9"}}},
            {"small*": "everyone"},
        ),
        (
            {},
            {"upstreams": {"openai": {"passthrough": ["/files*"]}}},
            {"GET /openai/files*": "everyone", "POST /openai/files*": "everyone"},
        ),
        (
            support(tools=["*"]),
            support(tools=["*"]) | {"upstreams": {"files": {"kind": "mcp", "url": "http://127.0.0.1:9"}}},
            {"files.*": "anonymous users, unlisted users, role default, role 经理, user 张三"},
        ),
        (
            JWT | support(roles=["staff"]) | read(roles=["经理"]),
            JWT | support(roles=["staff"]) | read(roles=["经理", "audit"]),
            {"crm.read": "role audit + staff"},
        ),
        (
            JWT | support(require_jwt=True, tools=["crm.wipe"], models=[]),
            JWT | support(tools=["crm.wipe"], models=[]),
            {"crm.wipe": "user 张三"},
        ),
    ],
)
def test_a_gain_one_way_is_a_loss_the_other_way(diff, old, new, gains):
    assert diff(old, new) == {("gain", *each) for each in gains.items()}
    assert diff(new, old) == {("loss", *each) for each in gains.items()}


@pytest.mark.parametrize(
    "new",
    [
        {},
        support(models=["small-1", "small*"], tools=["crm.read", "crm.*"]),
        support(deny_tools=["CRM_export", "*delete*"]),
        read(aliases=["crm.orders"]),
        {"models": {"small-1": {"upstream": "openai"}}},
    ],
)
def test_another_way_to_say_the_same_is_no_change(diff, new):
    assert diff({}, new) == set()


def test_each_side_has_its_own_rules(diff):
    rules = {"rules": 'deny contains "No." if input.action.name in {"small-preview", "crm.read"}'}
    assert diff(rules, {}) == {("gain", "small-preview", "everyone"), ("gain", "crm.read", "everyone")}


def test_another_model_behind_a_granted_name_is_a_gain(run):
    old, new = ({"models": {"small": {"upstream": "openai", "id": each}}} for each in ("mini", "pro"))
    status, printed = run(old, new)
    assert status == 1
    assert "gains  model small  for everyone (now at openai as pro)" in printed.out


def test_a_rule_that_refused_only_at_an_earlier_stage_is_seen(diff):
    rules = """
deny contains "No." if { input.action.name == "web_search"; input.action.stage == "offer" }
deny contains "No." if { input.action.name == "crm.read"; input.action.stage == "propose" }
"""
    granted = support(tools=["crm.read", "web_search"])
    assert {each[:2] for each in diff(granted | {"rules": rules}, granted)} == {
        ("gain", "web_search"),
        ("gain", "crm.read"),
    }


def test_the_names_that_rules_and_their_data_single_out_are_tried(diff):
    rules = """
deny contains "No." if input.action.name in data.blocked
deny contains "No." if { input.action.name == "crm.read"; not may_read }
may_read if input.user.id in data.users
may_read if input.user.tenant in data.tenants
may_read if { some role in input.user.roles; role in data.roles }
"""
    old = {"blocked": ["small-1", "small-2"], "users": ["ada"], "tenants": [], "roles": []}
    new = {"blocked": ["small-1"], "users": ["ada", "李四"], "tenants": ["acme"], "roles": ["audit"]}
    assert diff({"rules": rules, "data": old}, {"rules": rules, "data": new}) == {
        ("gain", "small-2", "everyone"),
        ("gain", "crm.read", "role audit, tenant acme, user 李四"),
    }


def test_a_change_to_a_pattern_in_a_rule_is_noted(run):
    _, printed = run({"rules": 'deny contains "No." if regex.match(`^small-\\d`, input.action.name)'}, {})
    assert "may not be seen here" in printed.out


def test_a_rule_on_arguments_hides_no_new_grant_and_its_change_is_noted(diff, run):
    rule = 'deny contains "No." if not input.action.arguments.amount <= %d'
    old = support(tools=[]) | {"rules": rule % 500}
    assert diff(old, support(tools=["crm.read"]) | {"rules": rule % 500}) == {
        ("gain", "crm.read", "everyone")
    }
    status, printed = run(old, old | {"rules": rule % 900})
    assert status == 0
    assert "is not seen here" in printed.out


def test_it_prints_a_line_for_each_change_and_an_error_has_its_own_status(run):
    status, printed = run(support(level="execution"), support(models=[]))
    assert (status, printed.out.splitlines()) == (
        1,
        [
            f"support  gains  tool crm.wipe  for {BOSSES} (was AGENT_LEVEL_TOO_LOW)",
            "support  loses  model small*   for everyone (now MODEL_NOT_GRANTED)",
            "",
            "Gains: 1. Losses: 1.",
        ],
    )
    status, printed = run({}, support(level="root"))
    assert (status, printed.out) == (2, "")
    assert "new/sidegate.yaml" in printed.err

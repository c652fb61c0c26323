"""`policy replay` and `policy explain`, on traffic that a real sidecar recorded."""

import json
from types import SimpleNamespace

import pytest
import yaml

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS
from tests.support.model_responses import Reply
from tests.support.programs import program
from tests.support.sidecar import CHAT, Sidecar, command, merged, prompt

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}, "to": {"type": "string"}}}
TOOLS = {
    "read": {"permission": "read_only"},
    "pay": {"parameters": AMOUNT, "idempotent": True},
    "secret": {"sensitive": ["amount"], "idempotent": True},
    "quiet": {"audit": "minimal", "idempotent": True},
    "wipe": {"permission": "admin"},
}
GRANTS = [f"{domain}.{name}" for domain in ("crm", "files") for name in TOOLS]
LIMIT = 'package sidegate\n\ndeny contains {"code": "TOO_MUCH"} if input.action.arguments.amount > %d\n'


def offering(*names, history=()):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return prompt(tools=tools) | {"messages": [{"role": "user", "content": "Hi"}, *history]}


@pytest.fixture(scope="module")
def recorded(shared_upstream, tmp_path_factory):
    upstream, folder, ids = shared_upstream, tmp_path_factory.mktemp("recorded"), {}
    config = endpoints.tools_configuration(
        upstream.url,
        TOOLS,
        roles={"default": {"level": "execution"}, "boss": {"level": "admin"}, "reader": {}},
        users={"ida": {"roles": ["boss"]}, "13800138000": {"roles": ["boss"]}},
        agents={"support": {"tools": GRANTS, "level": "admin"}},
    )
    config["tools"]["crm.order"] = {
        "upstream": "crm",
        "request": "GET /orders/{id}",
        "permission": "read_only",
    }
    config["tools"]["crm.order"]["aliases"] = ["find_order"]
    config["models"] = {
        "small-down": {"upstream": "openai", "fallback": ["spare"]},
        "spare": {"upstream": "anthropic"},
    }
    config["agents"]["support"]["models"] = ["small*", "spare"]
    config["agents"]["support"]["tools"] = [*GRANTS, "crm.order"]
    sidecar, ida = Sidecar(folder, config), {"X-Sidegate-User": "ida"}

    def note(label, response):
        ids.setdefault(label, []).append(sidecar.record(response)["request_id"])

    try:
        for endpoint in ENDPOINTS.values():
            endpoints.serve(upstream, lambda _, respond: respond({"ok": True}), as_events=endpoint.as_events)
            note(f"{endpoint.domain}.read", endpoint.call(sidecar, "read", {}, ida).response)
        upstream.reset()
        note("small payment", sidecar.post("/crm/pay", {"amount": 100, "to": "ida@example.org"}, ida))
        note("large payment", sidecar.post("/crm/pay", {"amount": 900}, ida))
        note("invalid", sidecar.post("/crm/pay", {"amount": "x"}, ida))
        note("secret", sidecar.post("/crm/secret", {"amount": 900}, ida))
        note("quiet", sidecar.post("/crm/quiet", {"amount": 900}, ida))
        note("wipe", sidecar.post("/crm/wipe", {}, ida))
        note("refused wipe", sidecar.post("/crm/wipe", {}, {"X-Sidegate-User": "bo"}))
        note("masked user", sidecar.post("/crm/wipe", {}, {"X-Sidegate-User": "13800138000"}))
        token = endpoints.bearer("cy", "sidegate", roles=["boss"], desk="north")["Authorization"][7:]
        note("token", sidecar.post("/crm/wipe", {}, {"X-Sidegate-User-Token": token}))
        note("order", sidecar.get("/crm/orders/A1", ida))
        note("by alias", sidecar.post("/tools/find_order", {"id": "7"}, ida))
        note("list", sidecar.get("/tools", ida))
        session = ida | {"X-Sidegate-Session": "s"}
        note("order in a session", sidecar.get("/crm/orders/1?limit=5", session))
        note("payment in a session", sidecar.post("/crm/pay", {"amount": 1}, session))
        upstream.responds(lambda it: it.send(b"{}", 500) if it.format == "chat" else it.reply(Reply(["Hi"])))
        note("fallback", sidecar.post(CHAT, prompt(model="small-down"), ida))
        upstream.reset()
        note("unmatched", sidecar.get("/crm/other", ida))
        note("refused model", sidecar.post(CHAT, prompt(model="large"), ida))
        note("only offered", sidecar.post(CHAT, offering("crm_read"), ida))
        upstream.replies(calls=[("crm_read", {})])
        note("proposal", sidecar.post(CHAT, offering("crm_read"), ida))
        upstream.replies(calls=[("crm_pay", {"amount": 5})])
        call = {"id": "c", "type": "function", "function": {"name": "crm_order", "arguments": "{}"}}
        history = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "x"},
        ]
        note("after an order", sidecar.post(CHAT, offering("crm_pay", history=history), ida))
        note("proposed payment", sidecar.post("/crm/pay", {"amount": 5}, ida))
    finally:
        sidecar.finish()
    return SimpleNamespace(folder=folder, config=config, ids=ids)


@pytest.fixture
def replay(recorded, tmp_path):
    def written(name, changes, rules):
        config = merged(recorded.config, changes)
        if rules:
            program("opa")
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "own.rego").write_text(rules)
            config = config | {"policy": {"dir": name, "timeout": "20s"}}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config))
        return tmp_path / f"{name}.yaml"

    def run(*flags, rules=None, current_rules=None, current=None, **changes):
        files = (
            "--config",
            written("now", current or {}, current_rules),
            "--against",
            written("next", changes, rules),
        )
        return command(
            "policy", "replay", *files, "--log", recorded.folder / ".sidegate/audit", *flags, cwd=tmp_path
        )

    def changed(**options):
        """Returns the labels of the calls in each kind of change."""
        done, found = run("--json", "--examples", 100, **options), {}
        report = json.loads(done.stdout or pytest.fail(done.stderr))
        for group in report["groups"]:
            assert group["count"] == len(group["examples"])
            found.setdefault(group["change"], []).extend(each["request_id"] for each in group["examples"])
        assert done.returncode == bool(found.keys() - {"unjudged"})
        return {change: sorted(ids) for change, ids in found.items()}

    def calls(*labels):
        return sorted(each for label in labels for each in recorded.ids[label])

    return SimpleNamespace(run=run, changed=changed, calls=calls)


def without(grant):
    return {"support": {"tools": [each for each in [*GRANTS, "crm.order"] if each != grant]}}


def test_an_unchanged_configuration_reports_no_change(replay, recorded):
    done = replay.run("--strict")
    assert (done.returncode, done.stdout.rpartition(": ")[2]) == (0, "no change.\n")
    assert f"of {sum(map(len, recorded.ids.values()))} calls" in done.stdout
    assert replay.changed(rules=LIMIT % 500, current_rules=LIMIT % 500) == {}


def test_removing_a_grant_reports_exactly_the_calls_that_used_it(replay):
    assert replay.changed(agents=without("files.read")) == {
        "refused": replay.calls("files.read"),
        "hidden": replay.calls("list"),
    }
    assert replay.changed(agents=without("crm.read")) == {
        "refused": replay.calls("crm.read", "proposal"),
        "hidden": replay.calls("only offered", "proposal", "list"),
    }
    assert replay.changed(agents=without("crm.quiet")) == {
        "refused": replay.calls("quiet"),
        "hidden": replay.calls("list"),
    }
    assert replay.changed(agents={"support": {"models": ["small*"]}}) == {"refused": replay.calls("fallback")}


def test_it_prints_groups_with_their_reason_and_examples(replay):
    done = replay.run(agents=without("crm.pay"))
    assert done.returncode == 1
    assert "support calls crm.pay (TOOL_NOT_GRANTED)\n" in done.stdout
    assert f"{replay.calls('large payment')[0]}  " in done.stdout
    assert '  ida  {"amount": 900}\n' in done.stdout


def test_a_rule_on_arguments_sets_apart_the_calls_whose_arguments_are_not_known(replay):
    assert replay.changed(rules=LIMIT % 500) == {
        "refused": replay.calls("large payment"),
        "unjudged": replay.calls("secret", "quiet", "invalid"),
    }
    assert replay.run(rules=LIMIT % 5000).returncode == 0
    assert replay.run("--strict", rules=LIMIT % 5000).returncode == 1


def test_a_claim_that_was_not_recorded_cannot_be_evaluated(replay):
    rules = 'package sidegate\n\ndeny contains "No." if input.user.claims.desk == "north"\n'
    assert replay.changed(rules=rules) == {"unjudged": replay.calls("token")}


def test_roles_are_looked_up_anew_and_those_of_a_token_stay(replay):
    users = {"ida": {"roles": ["default"]}, "bo": {"roles": ["boss"]}}
    assert replay.changed(users=users) == {
        "refused": replay.calls("wipe"),
        "hidden": replay.calls("list", "list"),
        "allowed": replay.calls("refused wipe"),
    }
    assert replay.changed(users={"13800138000": {"roles": ["reader"]}}) == {
        "unjudged": replay.calls("masked user")
    }
    assert replay.changed(roles={"boss": {"level": "execution"}}) == {
        "refused": replay.calls("wipe", "token"),
        "hidden": replay.calls("list", "list"),
        "unjudged": replay.calls("masked user"),
    }


def test_descriptors_are_read_anew(replay):
    assert replay.changed(tools={"crm.order": {"requires_confirmation": True}}) == {
        "held": replay.calls("order", "by alias", "order in a session")
    }
    assert replay.changed(tools={"crm.order": {"request": "GET /order/{id}"}}) == {
        "refused": replay.calls("order", "order in a session")
    }
    assert replay.changed(tools={"crm.other": {"upstream": "crm", "request": "GET /other"}}) == {
        "unjudged": replay.calls("unmatched")
    }
    assert replay.changed(
        tools={"crm.pay": {"parameters": {"properties": {"amount": {"maximum": 500}}}}}
    ) == {
        "refused": replay.calls("large payment"),
        "unjudged": replay.calls("small payment", "invalid"),
    }


def test_marking_a_tool_untrusted_holds_the_write_that_came_of_its_result(replay):
    changed = replay.changed(tools={"crm.order": {"untrusted": True}})
    assert changed == {"held": replay.calls("after an order", "proposed payment", "payment in a session")}


def test_models_are_routed_anew(replay):
    routed = {
        "models": {"small-2": {"upstream": "openai"}},
        "routes": [{"when": {"model": "large"}, "model": "small-2"}],
    }
    assert replay.changed(**routed) == {"allowed": replay.calls("refused model")}
    assert replay.changed(agents={"support": {"models": ["large"]}}) == {
        "refused": replay.calls("only offered", "proposal", "after an order", "fallback"),
        "allowed": replay.calls("refused model"),
    }


def test_an_alias_a_fallback_or_a_type_of_text_that_changes_is_followed(replay):
    assert replay.changed(tools={"crm.order": {"aliases": []}}) == {"refused": replay.calls("by alias")}
    assert replay.changed(models={"small-down": {"fallback": []}}) == {"refused": replay.calls("fallback")}
    numbers = {"properties": {"id": {"type": "integer"}, "limit": {"type": "integer"}}}
    assert replay.changed(tools={"crm.order": {"parameters": numbers}}) == {
        "refused": replay.calls("order", "by alias")
    }


def test_leaving_or_entering_observe_mode_is_a_change(replay):
    refused = replay.calls("refused wipe", "refused model")
    assert replay.changed(mode="observe")["allowed"] == refused
    assert replay.changed(current={"mode": "observe"})["refused"] == refused
    both = replay.changed(current={"mode": "observe"}, mode="observe", agents=without("crm.quiet"))
    assert both["refused"] == replay.calls("quiet")


def test_it_needs_no_secret_and_fails_when_it_has_nothing_to_replay(replay):
    unset = {"openai": {"api_key": "${NOT_SET}", "url": "${NOR_THIS}/v1"}}
    assert replay.changed(upstreams=unset, agents={"support": {"key": "${NO_KEY}"}}) == {}
    for flags, message in (
        (["--agent", "nobody"], "nothing to replay"),
        (["--since", "May"], "is not a day"),
    ):
        done = replay.run(*flags)
        assert (done.returncode, message in done.stderr) == (1, True)


def explain(recorded, *flags):
    done = command("policy", "explain", *flags, "--json", cwd=recorded.folder)
    return json.loads(done.stdout or pytest.fail(done.stderr))["decisions"]


def failing(decision):
    return {
        each["part"]: [reason["code"] for reason in each["reasons"]]
        for each in decision["parts"]
        if not each["passes"]
    }


def test_explain_shows_each_part_of_a_recorded_verdict(recorded):
    (request_id,) = recorded.ids["refused wipe"]
    (decision,) = explain(recorded, request_id)
    assert [each["part"] for each in decision["parts"]] == ["user", "agent", "context", "action", "policy"]
    assert (failing(decision), decision["now"]["verdict"]) == ({"user": ["USER_LEVEL_TOO_LOW"]}, "refused")
    printed = command("policy", "explain", request_id, cwd=recorded.folder).stdout
    assert (
        "The call to crm.wipe: refused\n  user     REFUSES  id: bo; roles: default; level: execution"
        in printed
    )
    assert failing(explain(recorded, *recorded.ids["invalid"])[0]) == {"action": ["INVALID_ARGUMENTS"]}
    assert [each["stage"] for each in explain(recorded, *recorded.ids["proposal"])] == ["model", "propose"]


@pytest.mark.parametrize(
    ("flags", "verdict", "parts"),
    [
        ("--user ida --tool crm.wipe", "allowed", {}),
        ("--user bo --tool crm_wipe", "refused", {"user": ["USER_LEVEL_TOO_LOW"]}),
        ("--user bo --role boss --tool crm.wipe", "allowed", {}),
        ("--agent support --tool other", "refused", {"agent": ["TOOL_NOT_GRANTED"]}),
        ("--tool crm.pay --flag untrusted", "held", {}),
        ('--tool crm.pay --arguments {"amount":"x"}', "refused", {"action": ["INVALID_ARGUMENTS"]}),
        ("--model large", "refused", {"agent": ["MODEL_NOT_GRANTED"]}),
    ],
)
def test_explain_decides_about_a_call_that_is_described(recorded, flags, verdict, parts):
    (decision,) = explain(recorded, *flags.split())
    assert (decision["verdict"], failing(decision)) == (verdict, parts)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give a request id, or describe"),
        ("req_0", "no record has"),
        ("--user ida", "name a tool or a model"),
        ("--agent other --tool a", "name one of the agents: support"),
        ("--tool a --arguments [1]", "takes a JSON object"),
        ("--tool a --time noon", "is not a day"),
    ],
)
def test_explain_says_what_it_lacks(recorded, flags, message):
    done = command("policy", "explain", *flags.split(), cwd=recorded.folder)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr

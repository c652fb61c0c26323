"""A candidate beside the live policy, and the record of each revision."""

import yaml

from tests.support.programs import eventually, program
from tests.support.sidecar import CHAT, base_configuration, merged, prompt

RULE = """package sidegate

deny contains {"code": "WRONG_PIN", "message": sprintf("%s is wrong.", [input.action.arguments.pin])} if {
	input.action.arguments.pin != "canary-right"
}
"""


def events(sidecar, name):
    return [each for each in sidecar.records() if each["event"] == name]


def test_a_shadow_evaluates_the_real_arguments_and_changes_nothing(start, upstream, tmp_path):
    program("opa")
    live = base_configuration(upstream.url, tools={"crm.refund": {"sensitive": ["pin"]}})
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/pin.rego").write_text(RULE)
    (tmp_path / "next.yaml").write_text(yaml.safe_dump(live | {"policy": {"dir": "rules", "timeout": "20s"}}))
    sidecar = start(live | {"policy": {"shadow": "next.yaml"}})
    eventually(lambda: "Shadowing with" in sidecar.log)
    right, wrong = (
        sidecar.post("/crm/orders/1/refund", {"pin": pin}) for pin in ("canary-right", "canary-wrong")
    )
    assert (right.status, wrong.status) == (200, 200)
    (record,) = eventually(lambda: events(sidecar, "shadow"))
    assert record["request_id"] == wrong.headers["X-Sidegate-Request-Id"]
    assert record["changes"] == [
        {"change": "refused", "stage": "execute", "name": "crm.refund", "why": ["WRONG_PIN"]}
    ]
    assert [sidecar.metric("sidegate_shadow_calls_total", change=each) for each in ("none", "refused")] == [
        1,
        1,
    ]
    assert "canary" not in sidecar.everything_written()


def test_a_bad_candidate_disturbs_nothing_and_is_taken_up_once_it_is_mended(start, upstream, tmp_path):
    live = base_configuration(upstream.url)
    (tmp_path / "next.yaml").write_text("agnets: {}")
    sidecar = start(live | {"policy": {"shadow": "next.yaml"}})
    eventually(lambda: "did you mean `agents`" in sidecar.log)
    assert sidecar.post(CHAT, prompt()).status == 200
    eventually(lambda: sidecar.metric("sidegate_shadow_calls_total", change="skipped") == 1)
    (tmp_path / "next.yaml").write_text(
        yaml.safe_dump(merged(live, {"agents": {"support": {"models": ["large"]}}}))
    )
    eventually(lambda: "Shadowing with" in sidecar.log)
    assert [sidecar.post(CHAT, prompt(model=each)).status for each in ("small", "large")] == [200, 403]
    found = eventually(lambda: len(found := events(sidecar, "shadow")) == 2 and found)
    assert [each["changes"][0]["change"] for each in found] == ["refused", "allowed"]


def test_each_revision_is_recorded_with_what_changed_and_no_secret(start, upstream, tmp_path):
    program("opa")
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/own.rego").write_text(
        'package sidegate\n\ndeny contains "No." if input.context.steps > 5\n'
    )
    config = base_configuration(upstream.url, policy={"dir": "rules"})
    sidecar = start(config, env={"HOOK": f"{upstream.url}/canary"})
    changes = {
        "approvals": {"webhook": {"url": "${HOOK}", "secret": "canary"}},
        "agents": {"support": {"models": ["large"]}},
        "upstreams": {"openai": {"api_key": "canary"}},
        "users": {"ida@example.org": {"roles": ["boss"]}},
    }
    sidecar.reload(merged(config, changes))
    sidecar.reload(
        lambda: (tmp_path / "rules/own.rego").write_text(
            'package sidegate\n\ndeny contains "No." if input.context.steps > 9\n'
        )
    )
    sidecar.reload("mode: nonsense", "failed")
    first, second, third = events(sidecar, "revision")
    assert (first["cause"], "changes" in first, second["cause"]) == ("start", False, "reload")
    assert second["changes"] == [
        {"setting": "upstreams.openai.api_key", "before": "[redacted]", "after": "[redacted]"},
        {"setting": "agents.support.models", "before": ["small*"], "after": ["large"]},
        {"setting": "users.ida@example.org.roles", "before": None, "after": ["boss"]},
        {"setting": "approvals.webhook.url", "before": None, "after": "${HOOK}"},
        {"setting": "approvals.webhook.secret", "before": None, "after": "[redacted]"},
    ]
    (change,) = third["changes"]
    assert change["file"] == "own.rego"
    assert [line[0] + line[-1] for line in change["diff"].splitlines()[-2:]] == ["-5", "+9"]
    call = sidecar.record(sidecar.post(CHAT, prompt()))
    assert all(call[key] == third[key] for key in ("config_revision", "policy_revision"))
    assert not any(secret in sidecar.everything_written() for secret in ("canary", "made-up-", "sg-support"))


def test_a_change_that_comes_with_a_restart_is_recorded_too(start, upstream):
    config = base_configuration(upstream.url)
    for each in (config, config, config | {"mode": "observe"}):
        (sidecar := start(each)).finish()
    _, changed = events(sidecar, "revision")
    assert (changed["cause"], changed["changes"]) == (
        "start",
        [{"setting": "mode", "before": None, "after": "observe"}],
    )

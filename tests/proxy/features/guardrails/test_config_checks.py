"""A guardrail that could not work, or would protect nothing, does not load in silence."""

import json

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support.sidecar import base_configuration

WEBHOOK = {"type": "webhook", "url": "http://127.0.0.1:1/check", "secret": "a-made-up-signing-key"}
MODERATION = {"type": "moderation", "upstream": "openai"}
SAFETY_MODEL = {"type": "safety_model", "upstream": "openai", "model": "guard"}


@pytest.fixture
def load(tmp_path):
    def warnings_of(guardrail, name="safety", rule=""):
        (tmp_path / "rules").mkdir(exist_ok=True)
        (tmp_path / "rules/own.rego").write_text(f"package sidegate\n\n{rule}\n")
        config = base_configuration("http://127.0.0.1:1", policy={"dir": str(tmp_path / "rules")})
        content = json.dumps(config | {"guardrails": {name: guardrail}}).encode()
        warnings = loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=content)).warnings
        return " ".join(each for each in warnings if "guardrails" in each)

    return warnings_of


@pytest.mark.parametrize(
    ("guardrail", "message"),
    [
        ({"type": "moderation"}, "required for `type: moderation`"),
        (SAFETY_MODEL | {"model": None}, "required for `type: safety_model`"),
        (WEBHOOK | {"secret": None}, "required for `type: webhook`"),
        (WEBHOOK | {"upstream": "openai"}, "has no effect with `type: webhook`"),
        (MODERATION | {"upstream": "opnai"}, "there is no upstream 'opnai'"),
        (MODERATION | {"upstream": "anthropic"}, "one of the kinds: openai, http"),
        (MODERATION | {"agents": "suport"}, "matches no agent"),
        (MODERATION | {"tools": "crm.*"}, "unless `check` has tool_arguments or tool_results"),
        (MODERATION | {"stream": "whole", "window": 50}, "has no effect with `stream: whole`"),
        (MODERATION | {"refuse": ["violance"]}, "did you mean `violence`"),
        (SAFETY_MODEL | {"refuse": ["jailbreak"]}, "did you mean `Jailbreak`"),
        (SAFETY_MODEL | {"refuse": ["weapons"]}, "there is no category 'weapons'"),
    ],
)
def test_a_guardrail_that_cannot_work_is_an_error(load, guardrail, message):
    with pytest.raises(ConfigError, match=message):
        load(guardrail)


def test_a_guardrail_cannot_take_the_name_of_another_flag(load):
    with pytest.raises(ConfigError, match="has a flag of this name"):
        load(WEBHOOK, name="untrusted")


def test_a_guardrail_that_refuses_nothing_needs_a_rule_that_names_its_flag(load):
    rule, lenient = 'deny contains "No." if "safety:violence" in input.context.flags', {"refuse": False}
    assert load(MODERATION) == load(MODERATION | lenient, rule=rule) == ""
    assert "protects nothing" in load(MODERATION | lenient)
    assert "protects nothing" in load(MODERATION | {"refuse": []}, rule=f"# {rule}")
    assert "did you mean `violence`" in load(MODERATION | lenient, rule=rule.replace("violence", "violance"))

"""A suggestion keeps the grants that an agent's `run` section and its delegates need."""

import pytest

from proxy.config.schema import Config
from proxy.simulation.suggestion import Suggestion
from tests.support import runs
from tests.support.sidecar import merged

CALL = {
    "event": "call",
    "agent": "desk",
    "policy": {
        "input": {"action": {"kind": "model", "stage": "model", "name": "qwen"}},
        "allow": True,
        "reasons": [],
    },
}


@pytest.mark.parametrize("model", ["gpt", "auto"])
def test_what_a_run_needs_is_kept_though_no_run_was_seen(model):
    agents = runs.agent("desk", model=model, downgrade={"to": "flash", "after_tokens": 1000}, remember=True)
    agents["desk"]["default_model"] = "gpt"
    config = Config.model_validate(runs.runner_configuration("http://127.0.0.1:9", agents))
    needs = Suggestion(config, [CALL], keeps_offered=False).agents["desk"]
    assert (dict(needs.models), dict(needs.tools)) == ({"qwen": 1, "gpt": 0, "flash": 0}, {"memory.put": 0})


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (None, {"desk": {"qwen", "claude"}, "research": {"claude", "flash"}}),
        ("desk", {"desk": {"qwen", "claude"}}),
        ("research", {"research": {"claude", "flash"}}),
    ],
)
def test_a_delegator_keeps_what_its_delegates_used_for_it(only, expected):
    def call(model, **members):
        return merged(CALL, {"agent": "research", "policy": {"input": {"action": {"name": model}}}}) | members

    agents = {"desk": {"key": "sg-desk", "delegates_to": ["research"]}, "research": {"key": "sg-research"}}
    config = Config.model_validate(runs.runner_configuration("http://127.0.0.1:9", agents))
    records = [CALL, call("claude", agent_chain=["desk", "research"]), call("flash")]
    suggested = Suggestion(config, records, keeps_offered=False, only=only).agents
    assert {name: set(each.models) for name, each in suggested.items()} == expected

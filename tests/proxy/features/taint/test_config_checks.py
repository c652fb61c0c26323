"""A data label that would protect nothing does not pass unnoticed."""

import json
import re

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError
from tests.support.sidecar import merged

BASE = {
    "upstreams": {"openai": {"kind": "openai", "url": "https://models.example"}},
    "models": {"embedder": {"upstream": "openai"}},
    "agents": {"support": {"models": ["*"], "tools": ["*"], "knowledge": {"collections": ["staff"]}}},
    "knowledge": {"enabled": True, "collections": {"staff": {"data_labels": ["legal"]}}},
    "tools": {"salary": {"data_labels": ["hr"]}, "mail": {"refuse_labels": ["hr", "legal"]}},
}


def load(folder, change):
    content = json.dumps(merged(BASE, change)).encode()
    return loader.load(loader.Source(folder / "sidegate.yaml", {}, content=content))


def giving(*labels):
    return {"tools": {"bonus": {"data_labels": list(labels)}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tools": {"post": {"refuse_labels": ["HR"]}}}, "did you mean `hr`?"),
        ({"upstreams": {"openai": {"refuse_labels": ["legl"]}}}, "did you mean `legal`?"),
        (giving("HR"), "nothing refuses or reads the label 'HR'; did you mean `hr`?"),
        (giving("hr", "legall"), "did you mean `legal`?"),
        (giving("hr, legal"), "a name takes letters"),
        (giving("人事，薪资"), "a name takes letters"),
        ({"knowledge": {"collections": {"staff": {"data_labels": ["legal", "hrr"]}}}}, "did you mean `hr`?"),
        ({"knowledge": {"collections": {"staf": {"data_labels": ["hr"]}}}}, "did you mean `staff`?"),
        (
            {"knowledge": {"embedding": "embedder"}, "upstreams": {"openai": {"refuse_labels": ["legal"]}}},
            "refuses the label 'legal', and would get all of 'staff'",
        ),
    ],
)
def test_a_label_that_could_not_hold_is_an_error(tmp_path, change, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(tmp_path, change)


@pytest.mark.parametrize(
    ("label", "policy", "warning"),
    [
        ("hr", {}, None),
        ("hr2", {"dir": "rules"}, None),
        ("health", {"dir": "rules"}, "so it is only recorded"),
        ("health", {"opa": "http://opa.example"}, None),
        ("hr2", {"opa": "http://opa.example"}, "did you mean `hr`?"),
    ],
)
def test_a_label_that_a_rule_may_read_is_at_most_warned_of(tmp_path, label, policy, warning):
    (tmp_path / "rules").mkdir()
    rule = '# "health"\ndeny contains "No." if "hr2" in input.context.data_labels\n'
    (tmp_path / "rules" / "own.rego").write_text(f"package sidegate\n\n{rule}")
    warnings = load(tmp_path, giving(label) | {"policy": policy}).warnings
    found = [each for each in warnings if "data_labels" in each]
    assert [warning in each for each in found] == [True] * bool(warning)

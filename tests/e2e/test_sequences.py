"""`testing.play` in `policy test`, by itself and beside a real sidecar."""

import json
import re

import pytest
import yaml

from tests.support import sequences
from tests.support.programs import ROOT, program
from tests.support.sidecar import command, merged

SEEDS = range(1, 5)
HEADER = "package sequences_test\n\nimport data.sidegate.testing\n\n"


def refund(amount, **members):
    return {"tool": "crm.refund", "arguments": {"amount": amount}, "user": "ida"} | members


def ida(*tools, **members):
    return [{"tool": each, "user": "ida"} | members for each in tools]


CASES = {
    "a_window_slides": (
        [refund(499), refund(499, after="23h"), refund(499, after="1h"), refund(2)],
        ["allowed", "refused", "allowed", "refused"],
    ),
    "a_proposal_that_is_not_executed_frees_its_room": (
        [refund(100), refund(400, stage="propose"), refund(399), refund(399, after="11m"), refund(2)],
        ["allowed", "allowed", "refused", "allowed", "refused"],
    ),
    "users_are_apart": ([refund(499), refund(499, user="bo")], ["allowed", "allowed"]),
    "an_unknown_outcome_keeps_its_amount": (
        [refund(499, outcome="unknown"), refund(2)],
        ["allowed", "refused"],
    ),
    "an_observed_call_counts": (
        [refund(600, mode="observe"), refund(1), refund(1, user="bo")],
        ["refused", "refused", "allowed"],
    ),
    "a_callers_label_expires": (
        [*ida("crm.salary", "crm.mail"), *ida("crm.mail", after="25h")],
        ["allowed", "refused", "allowed"],
    ),
    "anonymous_callers_share_no_label": (
        [{"tool": "crm.salary"}, {"tool": "crm.mail"}],
        ["allowed", "allowed"],
    ),
    "a_label_follows_an_anonymous_proposal": (
        [{"tool": "stock"}, {"model": "small"}, {"tool": "crm.mail", "stage": "propose"}],
        ["allowed", "allowed", "refused"],
    ),
    "an_upstream_refuses_a_label": (
        [*ida("crm.salary"), {"model": "small-x", "upstream": "anthropic", "user": "ida"}],
        ["allowed", "refused"],
    ),
    "untrusted_content_holds_a_write": (
        [*ida("files.look", "crm.mail", session="s"), *ida("crm.mail", session="t")],
        ["allowed", "held", "allowed"],
    ),
    "a_prefix_does_not_lift_a_cap": (
        [refund(499), refund(499, tool="mcp__crm__refund", undeclared=True)],
        ["allowed", "refused"],
    ),
    "a_search_gives_its_collections_labels": (
        [*ida("memory.search", arguments={"query": "pay"}), *ida("crm.mail")],
        ["allowed", "refused"],
    ),
}
MISTAKES = {
    "member": (
        [{"tool": "crm.mail", "sesion": "s"}],
        "steps[0].sesion: a step has no such member; did you mean `session`?",
    ),
    "tool": (
        [refund(1), {"tool": "crm.refnud"}],
        "steps[1]: no descriptor has the name 'crm.refnud'; did you mean 'crm.refund'?",
    ),
    "shown_tool": ([{"model": "small", "conversation": ["stok"]}], "no descriptor has the name 'stok'"),
    "argument": (
        [{"tool": "crm.refund", "arguments": {"amuont": 1}}],
        "would refuse it before policy is asked",
    ),
    "model": ([{"model": "smal"}], "does not name the model 'smal'; did you mean 'small'?"),
    "no_upstream": ([{"model": "small-x"}], "so name its `upstream`"),
    "agent": ([refund(1, agent="suport")], "name one of the agents: support"),
    "stage": ([refund(1, stage="proposal")], "steps[0].stage: Input should be"),
    "stage_of_a_products_tool": ([{"tool": "stock", "stage": "execute"}], "sees only its proposal"),
    "outcome": ([refund(1, outcome="error")], "steps[0].outcome: Input should be"),
    "duration": ([refund(1, after="soon")], "steps[0].after: "),
    "time": ([refund(1), refund(1, time="2020-01-01")], "before that of the step before it"),
    "nothing": ([{"user": "ida"}], "name a `tool` or a `model`"),
    "no_steps": ([], "the steps must be an array"),
}


def configuration(url):
    return merged(
        sequences.configuration(url, dir="rules"),
        {
            "upstreams": {"anthropic": {"refuse_labels": ["hr"]}},
            "tools": {"files.look": {"untrusted": True}},
            "knowledge": {"enabled": True, "collections": {"staff": {"data_labels": ["hr"]}}},
            "agents": {
                "support": {
                    "tools": ["crm.*", "files.*", "stock", "mcp__*", "memory.search"],
                    "knowledge": {"collections": ["staff"]},
                }
            },
        },
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory, shared_upstream):
    program("opa")
    folder = tmp_path_factory.mktemp("project")
    (folder / "rules").mkdir()
    (folder / "rules/own.rego").write_text(sequences.RULES)
    (folder / "sidegate.yaml").write_text(yaml.safe_dump(configuration(shared_upstream.url)))
    return folder


@pytest.fixture(scope="module")
def results(project):
    """Runs all of this module's Rego tests in one command, and returns the result of each by its name."""
    played = {f"seed_{each}": sequences.seeded(each, 30) for each in SEEDS}
    played |= {name: steps for name, (steps, _) in CASES.items()}
    tests = [
        f"test_{name} if print(json.marshal(testing.play({json.dumps(x)})))" for name, x in played.items()
    ]
    # A test of this form would pass on an undefined result.
    tests += [
        f"test_{name} if not testing.play({json.dumps(x)})[0].nothing" for name, (x, _) in MISTAKES.items()
    ]
    for name, last in (("shared", "refused"), ("wrong", "allowed")):
        steps = f"testing.play_with({json.dumps(refund(300))}, [{{}}, {{}}])"
        tests.append(f'test_{name} if testing.verdicts({steps}) == ["allowed", "{last}"]')
    (project / "rules/own_test.rego").write_text(HEADER + "\n\n".join(tests))
    done = command("policy", "test", "--json", cwd=project)
    tests = json.loads(done.stdout or pytest.fail(done.stderr))["tests"]
    return {each["name"].removeprefix("test_"): each for each in tests}


def played(results, name):
    assert results[name]["outcome"] == "passed", results[name]["message"]
    return json.loads(results[name]["output"])


def test_a_sequence_gets_the_verdicts_and_the_facts_that_a_sidecar_gives_it(
    results, project, start, upstream
):
    config = merged(configuration(upstream.url), {"policy": {"dir": str(project / "rules")}})
    sidecar, codes = start(config), set()
    for seed in SEEDS:
        steps = sequences.seeded(seed, 30)
        records = sequences.make([sidecar], upstream, steps)
        for position, (record, result) in enumerate(
            zip(records, played(results, f"seed_{seed}"), strict=True)
        ):
            real = sequences.decision_in(record)
            assert {name: result[name] for name in real} == real, (seed, position)
            if "history" in (context := record["policy"]["input"]["context"]):
                untimed = [[x | {"time": None} for x in each["history"]] for each in (result, context)]
                assert untimed[0] == untimed[1], (seed, position)
            codes.update(real["codes"])
    assert codes == {
        *("OVER_CAP", "ASKED_TOO_OFTEN", "MUCH_CREDIT", "NOT_LOOKED_UP", "AFTER_A_REFUND"),
        *("DATA_LABEL_REFUSED", "INVALID_AMOUNT"),
    }


@pytest.mark.parametrize("name", CASES)
def test_state_builds_up(results, name):
    assert [each["verdict"] for each in played(results, name)] == CASES[name][1]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistaken_step_fails_even_a_test_that_expects_nothing(results, name):
    assert results[name]["outcome"] == "failed"
    assert MISTAKES[name][1] in results[name]["message"]
    assert "\n" not in results[name]["message"]


def test_a_test_passes_only_on_the_right_verdicts(results):
    assert (results["shared"]["outcome"], results["wrong"]["outcome"]) == ("passed", "failed")
    assert results["wrong"]["message"].startswith("rules/own_test.rego:")
    assert (results["shared"]["output"], results["wrong"]["output"]) == (
        "",
        'played: ["allowed", "refused"]\n',
    )


def test_the_manuals_sequence_passes(tmp_path):
    program("opa")
    page = (ROOT / "docs/reference/policy-simulation.md").read_text()
    for name, text in re.findall(r"```\w+ title=(\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert command("policy", "test", "rules", cwd=tmp_path).stdout == "1 passed.\n"

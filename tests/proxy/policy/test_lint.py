"""What the check of the rules finds with the configuration's help, and what it leaves alone."""

import json
import re
from pathlib import Path

import pytest

from proxy.config import loader
from proxy.policy import compiler, lint, type_check
from proxy.policy.lint.findings import Doubt
from tests.proxy.policy.lint_cases import (
    ARGS,
    CALL,
    CONFIGURATION,
    CONTEXT,
    DATA,
    DOUBTFUL,
    MAIL,
    REFUND,
    RIGHT,
    WRONG,
    rule,
)
from tests.support.programs import ROOT, program

SCHEMA = json.loads(type_check.INPUT_SCHEMA.read_bytes())


def loaded(text):
    program("opa")
    return loader.load(loader.Source(Path("sidegate.yaml"), {}, content=text.encode())).config


@pytest.fixture(scope="module")
def config():
    return loaded(CONFIGURATION)


def findings(rules, config):
    """Returns the line within the rules, the message, and whether it is only a warning."""
    files = {"mine.rego": f"package sidegate\n{rules}\n".encode(), "data.json": DATA}
    found = lint.findings_in(files, SCHEMA, config)
    return [(each.row - 1, str(each.message), isinstance(each.message, Doubt)) for each in found]


def assert_one_finding(rules, config, words, *, is_warning=False):
    lines = rules.splitlines()
    marked = next((row for row, line in enumerate(lines, 1) if line.endswith("# <")), len(lines))
    found = findings(rules, config)
    assert [(row, words in message, warns) for row, message, warns in found] == [
        (marked, True, is_warning)
    ], (
        rules,
        found,
    )


@pytest.mark.parametrize("number", range(len(WRONG)))
def test_a_fault_is_reported_once_where_it_is_written(config, number):
    rules, words = WRONG[number]
    assert_one_finding(rules, config, words)


@pytest.mark.parametrize("number", range(len(DOUBTFUL)))
def test_what_may_be_meant_is_a_warning(config, number):
    rules, words = DOUBTFUL[number]
    assert_one_finding(rules, config, words, is_warning=True)


@pytest.mark.parametrize("number", range(len(RIGHT)))
def test_a_rule_that_works_raises_no_alarm(config, number):
    assert findings(RIGHT[number], config) == [], RIGHT[number]


@pytest.mark.parametrize(
    ("recipe", "mistake"),
    [
        ([f"is_number({ARGS}.amount)", f"is_string({ARGS}.amount)"], f'{ARGS}.amount > "500"'),
        ([f"{ARGS}.urgent == true"], f'{ARGS}.urgent == "true"'),
    ],
)
def test_a_file_that_handles_several_types_excuses_no_mistake_in_another(config, recipe, mistake):
    rules = {"recipe.rego": [rule(REFUND, each) for each in recipe], "mine.rego": [rule(REFUND, mistake)]}
    files = {name: "\n".join(["package sidegate", *each]).encode() for name, each in rules.items()}
    found = lint.findings_in(files, SCHEMA, config)
    assert [(each.file, type(each.message)) for each in found] == [("mine.rego", str)]


def test_opa_alone_accepts_every_case():
    program("opa")
    cases = [*RIGHT, *(rules for rules, _ in WRONG + DOUBTFUL)]
    files = {f"{at}.rego": f"package case{at}\n{each}\n".encode() for at, each in enumerate(cases)}
    assert type_check.faults(Path(), files) is None


def test_a_rule_that_needs_a_history_fails_where_none_is_kept():
    text = re.sub(r" +remember: .*\n", "", CONFIGURATION) + "policy: {history: false}"
    config, used = loaded(text), f'"hr.read" in {CONTEXT}.tools_used'
    for rules in (rule(MAIL, used), rule(CALL, "call.tool")):
        assert_one_finding(rules, config, "remove `policy.history: false`")
    for rules in (rule(MAIL, 'input.action.stage == "propose"', used), rule(f"{CONTEXT}.steps > 50")):
        assert findings(rules, config) == []


def test_a_name_that_a_grant_spells_out_is_meant():
    config = loaded(CONFIGURATION.replace('"files.*"', '"files.read_flie", "crm.refunds"'))
    assert findings(rule('input.action.name == "files.read_flie"'), config) == []
    assert_one_finding(rule('input.action.name == "crm.refunds"'), config, "not declared", is_warning=True)


def test_without_a_configuration_only_the_input_is_known():
    program("opa")
    assert findings(rule('input.action.name == "crm.refnd"', f"{ARGS}.a > {CONTEXT}.totals.b"), None) == []
    assert_one_finding(rule('input.action.stage == "excute"'), None, "did you mean `execute`?")


def test_a_helper_in_another_package_is_reported_in_its_own_file(config):
    files = {
        "lib/money.rego": b"package lib.money\n\nlarge(call) if call.arguments.amout > 500\n",
        "mine.rego": b"package sidegate\nimport data.lib.money as m\nconfirm if m.large(input.action)\n",
    }
    assert [each[:2] for each in lint.findings_in(files, SCHEMA, config)] == [("lib/money.rego", 3)]


def test_the_demos_rules_and_the_first_recipes_raise_no_alarm(config):
    demo = ROOT / "proxy/apps/demo"
    source = loader.Source(demo / "sidegate.yaml", {"STAND_INS": "http://127.0.0.1:1"})
    assert (
        type_check.check(demo, compiler.files_in(demo / "rules"), loader.load_for_review(source).config) == []
    )

    # These recipes name no total, label or flag, so they suit any configuration that has their tools.
    recipes = {
        name: re.sub(rb"(?m)^package .*", b"package sidegate", content)
        for name, content in compiler.files_in(ROOT / "policies/cookbook").items()
        if not re.search(rb"totals|history|data_labels|flags", content)
    }
    assert len(recipes) >= 12
    assert lint.findings_in(recipes, SCHEMA, config) == []


def test_rules_that_seem_to_refer_to_each_other_are_followed_once(config):
    rules = f"a := b if b\nb := a if a\n{rule('a', f'{ARGS}.amuont')}"
    assert_one_finding(rules, config, "did you mean `amount`?")


def test_a_rule_that_a_delegator_would_escape_is_doubted():
    delegating = loaded(
        "upstreams: {crm: {kind: http, url: 'http://crm.example'}}\n"
        "agents: {support: {delegates_to: [research]}, research: {}}"
    )
    escaped = rule('input.agent.id == "support"')
    assert_one_finding(escaped, delegating, '"support" in input.agent.chain', is_warning=True)
    for condition in ('"support" in input.agent.chain', 'input.agent.id == "research"'):
        assert findings(rule(condition), delegating) == []

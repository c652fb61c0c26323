"""A case's values, as people and spreadsheets write them."""

import pytest

from adapters import json_text
from proxy.apps.evaluation import cases, scores, trials
from proxy.apps.runner import flows
from proxy.config import loader


@pytest.fixture
def case(tmp_path):
    def read(members):
        (file := tmp_path / "cases.yaml").write_text(f"cases:\n  - input: Hi\n    {members}\n")
        return cases.read(file)[0]

    return read


def misses(case, output):
    trial = scores.Trial(output=json_text.parse(output))
    return scores.of_case(case, trial, None, lambda value: value)["misses"]


def test_a_spreadsheets_switches_are_switches(case):
    read = case("output: {a: TRUE, b: [FALSE], c: 'TRUE', d: NULL}\n    approve: TRUE")
    assert (read.output, read.approve) == ({"a": True, "b": [False], "c": "TRUE", "d": None}, True)
    schema = case("expected_output: {type: object, additionalProperties: FALSE}").expected_output
    assert schema["additionalProperties"] is False


def test_so_they_are_in_a_tools_schema(tmp_path):
    text = b"""
        upstreams: {crm: {kind: http, url: "http://crm.example"}}
        agents: {a: {}}
        tools: {crm.a: {parameters: {properties: {urgent: {type: boolean, default: FALSE}}}}}
    """
    config = loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=text)).config
    assert config.tools["crm.a"].parameters["properties"]["urgent"]["default"] is False


@pytest.mark.parametrize(
    ("written", "right", "wrong"),
    [
        ("TRUE", "true", "1"),
        ("Yes", "true", "false"),
        ("否", "false", "true"),
        ("no", '"no"', "true"),
        ("'true'", '"true"', "true"),
        ("1.50E+03", "1500.0", "1.5"),
        (".5", "0.50", "5"),
        ("+5", "5", "-5"),
        ("+8613800138000", '"+8613800138000"', '"8613800138000"'),
        ("007", '"007"', '"7"'),
        ("１２", "12", "1"),
        ("'12'", '"12"', "12"),
        ("{paid: [TRUE, off]}", '{"paid": [true, false]}', '{"paid": [1, false]}'),
    ],
)
def test_an_expected_value_is_met_by_what_it_means(case, written, right, wrong):
    expecting = case(f"output:\n      a: {written}")
    assert misses(expecting, f'{{"a": {right}}}') == []
    assert misses(expecting, f'{{"a": {wrong}}}')


@pytest.mark.parametrize(
    ("written", "value", "advice"),
    [
        ("1,000", "1000", "without quotes, commas"),
        ("12", '"12"', "put it in quotes"),
        ("“TRUE”", "true", "switch"),
    ],
)
def test_a_miss_that_is_due_to_the_spelling_says_what_to_write(case, written, value, advice):
    (miss,) = misses(case(f"output:\n      a: {written}"), f'{{"a": {value}}}')
    assert advice in miss


def test_a_list_may_mix_paths_with_paths_and_values(case):
    assert case("output: [id, refunded: TRUE]").output == {"id": ..., "refunded": True}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reply", "confirms"), [("TRUE", True), ("Yes.", True), ("是的", True), ("FALSE", False)]
)
async def test_a_reply_confirms_however_its_yes_is_written(case, reply, confirms):
    steps = [{"status": "pending", "kind": "confirm"}]
    paused = {"status": "paused", "reason": {"code": "REPLY_PENDING"}, "turn_id": "t", "steps": steps}

    async def resume(method, path, body):
        return {"status": "completed", **body}

    resumed = await trials._with_replies(paused, case(f"replies: [{reply}]").replies, resume)
    assert resumed["confirm"] is confirms


def test_a_flows_case_in_capitals_takes_a_switch_and_no_other_text():
    branches = {"TRUE": "refund", "Open": "wait"}
    assert [flows._case_for(value, branches) for value in ("true", "false", "open")] == ["refund", None, None]

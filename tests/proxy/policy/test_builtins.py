"""The built-ins that the host gives to the embedded engine, beside OPA's own."""

import asyncio
import json
import subprocess
import sys
from importlib import import_module

import pytest

from proxy.config.sections.policy import Policy
from proxy.errors import ProxyError
from proxy.policy import builtins, engines
from proxy.policy.builtins import deadline, values
from tests.proxy.policy.builtin_cases import ARGUMENTS, drawn
from tests.support.programs import ROOT, program

CASES = drawn(seed=1, count=40)
CALLS = {
    name: f"{name}({', '.join(f'given[{number}]' for number in range(len(cases[0])))})"
    for name, cases in CASES.items()
}
# The engines write a set in different orders.
CALLS |= {
    name: f"sort({CALLS[name]})"
    for name in ("net.cidr_contains_matches", "net.cidr_expand", "net.cidr_merge")
}
COMPUTED = {
    "product": 'sprintf("%v %d %v", [given[0] * 3e9, given[0] * 5000000000, given[0] + 0.25])',
    "day": "time.date(time.parse_rfc3339_ns(given[1]) + (given[0] * 86400 * 1e9))",
    "bytes": 'crypto.sha256(base64.decode("/0E="))',
    "keys": 'sprintf("%v", [{given[0]: {given[1]}, "订单": set()}])',
}


@pytest.fixture(scope="module")
def result_of():
    """Yields a function that makes a call inside the compiled module, and returns its result."""
    program("opa")
    rules = "".join(
        f'deny contains {{"code": "R", "message": json.marshal({call})}} if {{\n'
        f'\tinput.name == "{name}"\n\tgiven := input.given\n}}\n'
        for name, call in (CALLS | COMPUTED).items()
    )
    files = {"calls.rego": f"package sidegate\n\n{rules}".encode()}
    engine = engines.create(Policy(timeout="20s"), files)
    engine.is_deterministic = False  # The cache reads an input as JSON, and these have sets.

    def result_of(name, given):
        decision = runner.run(engine.decide(values.text_of({"name": name, "given": given}).encode()))
        return values.parse(next(each["message"] for each in decision.reasons if each["code"] == "R"))

    with asyncio.Runner() as runner:
        yield result_of
    engine.close_now()


def results_in_opa(folder, calls, cases):
    """Returns a list for each case, which has its result unless OPA has none."""
    # The function hides the types, which OPA would otherwise check before it evaluates.
    members = (
        f'"{name}": [[x | x := {call}] | some given in untyped({values.text_of(cases[name])})]'
        for name, call in calls.items()
    )
    (folder / "cases.rego").write_text(f"package cases\nuntyped(x) := x\nall := {{{', '.join(members)}}}")
    command = [program("opa"), "eval", "--format", "raw", "--data", "cases.rego", "data.cases.all"]
    return values.parse(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode())


def test_each_gives_what_opa_gives_and_refuses_where_opa_has_no_value(result_of, tmp_path):
    def ours(name, given):
        try:
            return [result_of(name, given)]
        except ProxyError:
            return []

    expected = results_in_opa(tmp_path, CALLS, CASES)
    differences = [
        (name, given, own, theirs)
        for name, cases in CASES.items()
        for given, theirs in zip(cases, expected[name], strict=True)
        if values.order_of(own := ours(name, given)) != values.order_of(theirs)
    ]
    assert differences == []
    assert [name for name, results in expected.items() if sum(map(len, results)) < 4] == []


def test_every_built_in_is_compared_and_documented():
    supplied = {
        name for each in builtins.FAMILIES for name in import_module(f"{builtins.__name__}.{each}").BUILTINS
    }
    assert supplied == ARGUMENTS.keys() == builtins.named(supplied).keys()
    page = (ROOT / "docs/reference/policy-rules.md").read_text()
    assert [name for name in supplied if f"`{name}`" not in page] == []


def test_values_that_the_module_computed_arrive_whole(result_of, tmp_path):
    given = [2, "2027-01-04T10:00:00Z"]
    expected = results_in_opa(tmp_path, COMPUTED, {name: [given] for name in COMPUTED})
    assert {name: [[result_of(name, given)]] for name in COMPUTED} == expected


def test_sprintf_leaves_chinese_text_and_long_numbers_as_they_are(result_of):
    given = ["%q %v %v %v", ["退款", ["订单", values.Number("0.10")], 10**25 + 1, values.Number("499.99")]]
    assert result_of("sprintf", given) == '"退款" ["订单", 0.10] 10000000000000000000000001 499.99'


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("units.parse_bytes", ["五百兆"]),
        ("urlquery.decode", ["%B6%A9"]),
        ("units.parse", ["1e999999"]),
        ("net.cidr_expand", ["10.0.0.0/15"]),
        ("numbers.range_step", [100000, 165536, 1]),
        ("net.cidr_contains_matches", ["10.0.0.0/8", 167772161]),
    ],
)
def test_a_refusal_names_the_built_in_and_not_its_argument(result_of, caplog, name, given):
    with pytest.raises(ProxyError, match=f"`{name}` cannot read") as refusal:
        result_of(name, given)
    assert str(given[0]) not in refusal.value.message + caplog.text


def test_a_long_loop_ends_with_the_evaluations_time():
    async def split():  # A task has a context of its own.
        deadline.start(-1)
        builtins.named(["regex.split"])["regex.split"]("", "abc")

    with pytest.raises(TimeoutError):
        asyncio.run(split())


def test_a_family_is_imported_only_for_a_policy_that_uses_it():
    code = """
import json, sys
from proxy.config.sections.policy import Policy
from proxy.policy import builtins, engines
engines.create(Policy(), {})
builtins.named(["time.date"])
print(json.dumps([each.rpartition(".")[2] for each in sys.modules if each.startswith("proxy.policy.")]))
"""
    imported = json.loads(
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    )
    assert {*builtins.FAMILIES, "analysis"}.intersection(imported) == {"times"}

"""For which actions the rules may read a member of the context."""

import pytest

from proxy.config.sections.policy import Policy
from proxy.policy import bundles, compiler, engines, reach
from proxy.policy.inputs import Action
from tests.support.programs import program

ACTIONS = {
    "refund": Action("tool", "crm.refund", "crm", {"stage": "execute"}),
    "offer": Action("tool", "crm.refund", "crm", {"stage": "offer"}),
    "mail": Action("tool", "邮件.发送", None, {"stage": "propose"}),
    "model": Action("model", "gpt-4o", "openai"),
}
ALL, REFUND = " ".join(ACTIONS), 'input.action.name == "crm.refund"'
READ = "count(input.context.history) > 1"
REMEMBERED = ("history", "totals", "tools_used", "steps", "failures")


def files_of(rules):
    program("opa")
    return {"mine.rego": f"package sidegate\n\n{rules}\n".encode()}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (f"deny contains 1 if {READ}", ALL),
        (f"deny contains 1 if {{ {READ}; {REFUND} }}", "refund offer"),
        (f'confirm if {{ {READ}; input.action.stage in ["propose", "execute"] }}', "refund mail"),
        (f'deny contains 1 if {{ "model" = input.action.kind; not f(1) }}\nf(_) if {READ}', "model"),
        (f'tools := {{"邮件.发送": 1}}\nconfirm if {{ tools[input.action.name]; {READ} }}', "mail"),
        (f"is_refund if {REFUND}\nconfirm if {{ is_refund; {READ} }}", "refund offer"),
        (f"default a := true\na if {REFUND}\nconfirm if {{ a; {READ} }}", ALL),
        (f"a contains 1 if {REFUND}\nconfirm if {{ a; {READ} }}", ALL),
        (f"a := {REFUND}\nconfirm if {{ a; {READ} }}", "refund offer"),
        (f"a := f(1)\nf(x) := a if {{ a := x; {REFUND}; {READ} }}\nconfirm if a", "refund offer"),
        (f"a := f([1])\nf(x) := a if {{ [a] := x; {REFUND}; {READ} }}\nconfirm if a", "refund offer"),
        (f"a := {REFUND}\nconfirm if {{ a == false; {READ} }}", ALL),
        (f"a := {REFUND}\nconfirm if {{ not a; {READ} }}", ALL),
        (
            f'a contains "gpt-4o"\na contains input.user.id\nconfirm if {{ a[input.action.name]; {READ} }}',
            ALL,
        ),
        (f'f("crm.refund") := 1\ndefault f(_) := 2\nconfirm if {{ f(input.action.name); {READ} }}', ALL),
        (f'confirm if {{ object.get(input.action, "name", "") == "gpt-4o"; {READ} }}', "model"),
        (f"confirm if {{ not {REFUND}; {READ} }}", ALL),
        (f"confirm if {{ [1 | {REFUND}]; {READ} }}", ALL),
        (f"confirm if {{ every x in input.user.roles {{ {REFUND} }}; {READ} }}", ALL),
        (f"a := 1 if {REFUND}\nelse := 2 if {READ}\nconfirm if a == 2", ALL),
        (f'a if {{ {REFUND}; {READ} }}\nconfirm if a with input.action.name as "crm.refund"', ALL),
        (f"a contains 1 if {{ {REFUND}; {READ} }}\nconfirm if a[1] with a as set()", "refund offer"),
        (f"a if {REFUND}\nb if {{ a; {READ} }}\nconfirm if b with a as set()", ALL),
        (f'confirm if {{ object.get(input.action, "stage", "offer") == "offer"; {READ} }}', ALL),
        (f'confirm if {{ input.action.name in {{"a", input.user.id}}; {READ} }}', ALL),
        (f'name := "a"\nf(name) if {{ input.action.name == name; {READ} }}\nconfirm if f(input.x)', ALL),
        ("import input.context as c\nconfirm if c.history[0]", ALL),
        ("import input.context as c\nconfirm if c.labels[0]", ""),
        ("confirm if input.context[_][0]", ALL),
        ('confirm if input[_]["history"]', ALL),
        ("confirm if walk(input, [_, 1])", ALL),
        ("confirm if { c := input.context; f(c) }\nf(c) if c[input.user.id]", ALL),
        ('confirm if object.get(input, ["context", "history"], [])[0]', ALL),
        ('confirm if object.get(input.context, "labels", [])[0]', ""),
        ('deny contains $"{input.context.history}"', ALL),
        ("a.b.c := input.context.history\nconfirm if data.sidegate.a[_].c[0]", ALL),
        (f'unused if {READ}\ndeny contains "Bad input." if input.context.steps > 1', ""),
    ],
)
def test_a_member_is_unread_only_where_it_cannot_change_the_decision(rules, expected):
    selectors = compiler.reach_of(files_of(rules)).get("history", [{}])
    assert [name for name, each in ACTIONS.items() if reach.selects(selectors, each)] == expected.split()


def test_the_stock_rules_read_nothing_that_is_remembered_and_a_server_may_read_all():
    stock, server = engines.create(Policy(), {}), engines.create(Policy(opa="http://127.0.0.1:1"), {})
    assert not any(map(stock.may_read, REMEMBERED))
    assert stock.may_read("flags")
    assert all(map(server.may_read, REMEMBERED))


def test_a_bundle_says_what_it_reads_without_opa(monkeypatch, tmp_path):
    built = bundles.for_the_embedded_engine(files_of(f"confirm if {{ {REFUND}; {READ} }}"))
    monkeypatch.setenv("PATH", "")
    engine = engines.create(Policy(bundle=tmp_path), {"bundle": built})
    assert [engine.may_read("history", ACTIONS[each]) for each in ("refund", "mail")] == [True, False]
    assert [each for each in REMEMBERED if engine.may_read(each)] == ["history"]

    members = compiler.members_of(built)
    by_text = compiler.unpack(bundles._packed(members | {"policy.wasm": b"another"}), "").reach
    assert (by_text["totals"], "history" in by_text) == ([], False)
    assert compiler.unpack(bundles._packed({"policy.wasm": b""}), "").reach == {}

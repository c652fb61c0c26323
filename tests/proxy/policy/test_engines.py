"""The embedded engine, and the real OPA server that it must agree with."""

import asyncio
import json
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters import json_text
from proxy.config.sections.identity import LEVELS
from proxy.config.sections.policy import Policy
from proxy.detection.kinds import KINDS
from proxy.errors import ProxyError
from proxy.policy import compiler, embedded, engines, unread
from proxy.policy.decision import PolicyError
from tests.support.opa import opa_server
from tests.support.programs import ROOT, program

RULES = r"""
package sidegate

deny contains sprintf("%v is too much.", [input.action.arguments.amount]) if {
	input.action.arguments.amount > data.caps.refund
	not "manager" in input.user.roles
}

deny contains "Not to strangers." if not regex.match(`^([a-z]*@example\.org)?$`, recipient)

recipient := object.get(input.action, ["arguments", "to"], "")

deny contains {"code": "CLOSED"} if {
	input.action.name == "crm.refund"
	time.clock([time.parse_rfc3339_ns(input.context.time), "Asia/Shanghai"])[0] >= 18
}
"""


def engine_for(**settings):
    policy = Policy(timeout="20s", **settings)
    return engines.create(policy, compiler.user_files(policy))


def folder_with(folder, rules):
    program("opa")
    (folder / "rules.rego").write_text(rules)
    return folder


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def user_rules(tmp_path_factory):
    folder = folder_with(tmp_path_factory.mktemp("rules"), RULES)
    (folder / "data.yaml").write_text("caps: {refund: 500}")
    return folder


@pytest.fixture(scope="module", params=["stock", "with user rules"])
def both_engines(request, run, user_rules):
    own = [user_rules] if request.param != "stock" else []
    with opa_server(ROOT / "policies", *own) as url:
        pair = engine_for(dir=next(iter(own), None)), engine_for(opa=url)
        yield pair
        for engine in pair:
            run(engine.close())


AWKWARD = ['quo"te', "back\\slash", "new\nline", "café", "订单.取消", "🍊", "a\x00b", "[a]?", "", " "]
NAMES = st.sampled_from(["crm.refund", "crm_refund", "crm.export", "gpt-4o", *AWKWARD])
PATTERNS = st.sampled_from(["*", "*", "crm.*", "*.export", "gpt-*", "*e*", "订单.*", "c*é"]) | NAMES
ROLES = st.lists(st.sampled_from(["manager", "operator", "审计"]), max_size=2)
LABELS = st.lists(st.sampled_from(["verified", "已核实"]), max_size=2)
LEVEL, KIND_LISTS = st.sampled_from(LEVELS), st.lists(st.sampled_from(KINDS))
ARGUMENTS = {
    "amount": st.sampled_from([0, 500, 501, 500.5, -1, 10**15, "600", None, True]),
    "to": st.sampled_from(["ida@example.org", "ida@example.org\n", "ida@elsewhere.test"]) | NAMES,
}
INPUTS = st.fixed_dictionaries(
    {
        "user": st.fixed_dictionaries({"roles": ROLES, "level": LEVEL, "reveal": KIND_LISTS}),
        "agent": st.fixed_dictionaries(
            {"id": NAMES, "level": LEVEL, "roles": ROLES}
            | {grant: st.lists(PATTERNS, max_size=3) for grant in ("models", "tools", "deny_tools")}
        ),
        "context": st.fixed_dictionaries(
            {"labels": LABELS, "time": st.sampled_from(["2026-12-25T09:59:00Z", "2026-12-25T10:00:00Z"])}
        ),
        "redaction": st.fixed_dictionaries({"to_caller": KIND_LISTS}),
        "action": st.fixed_dictionaries(
            {"kind": st.sampled_from(["tool", "tool", "model", "request", "other"]), "name": NAMES},
            optional={
                "upstream_kind": st.sampled_from(["http", "openai"]),
                "arguments": st.fixed_dictionaries({}, optional=ARGUMENTS),
                "descriptor": st.fixed_dictionaries({"permission": LEVEL, "roles": ROLES, "context": LABELS}),
            },
        ),
    }
)


def test_both_engines_give_the_same_decisions(both_engines, run):
    verdicts = set()

    @settings(max_examples=600)
    @given(INPUTS)
    def agree(value):
        ours, theirs = (run(engine.decide(json_text.dump_plain(value))) for engine in both_engines)
        assert ours == theirs
        verdicts.update([reason["code"] for reason in ours.reasons] or ["allowed"])

    agree()
    assert {"allowed", "TOOL_DENIED", "USER_LEVEL_TOO_LOW", "CONTEXT_LABEL_MISSING"} <= verdicts


def refund(**arguments):
    return json_text.dump_plain(
        {
            "user": {"level": "execution", "roles": []},
            "agent": {"level": "execution", "tools": ["*"]},
            "context": {"time": "2026-12-25T02:00:00Z"},
            "action": {"kind": "tool", "name": "crm.refund", "arguments": arguments},
        }
    )


def test_the_deepest_arguments_get_a_decision_from_both(both_engines, run):
    deepest = json.loads("[" * 127 + "]" * 127)
    assert all(run(engine.decide(refund(deep=deepest))).allow for engine in both_engines)


def test_user_rules_see_their_data_and_name_the_arguments_that_they_read(user_rules, run):
    engine = engine_for(dir=user_rules)
    assert run(engine.decide(refund(amount=500))).allow
    assert run(engine.decide(refund(amount=501))).explanation() == "501 is too much."
    assert ("amount",) in engine.argument_paths


def test_a_built_bundle_needs_no_opa(tmp_path, user_rules, run, monkeypatch):
    build = ["build", "-t", "wasm", "-e", "sidegate/decision", "--ignore", "*_test.rego"]
    subprocess.run([program("opa"), *build, ROOT / "policies", user_rules], cwd=tmp_path, check=True)
    monkeypatch.setenv("PATH", "")
    assert not run(engine_for(bundle=tmp_path / "bundle.tar.gz").decide(refund(amount=501))).allow
    with pytest.raises(PolicyError, match="needs `opa` on PATH"):
        engine_for(dir=user_rules)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("package sidegate\n\ndeny contains 1 if {", r"rules\.rego:3"),
        ("package sidegate.refunds\n\ndeny contains 1", "package sidegate"),
        ("package sidegate\n\ndefault allow := false", "`sidegate.allow` has no effect"),
        ("package mine\n\ndeny contains 1", "package sidegate"),
        ("package sidegate\n\ndeny contains 1 if rand.intn(input.x, 2) == 0", r"rand\.intn.*OPA server"),
    ],
)
def test_rules_that_could_not_apply_are_refused_at_load(tmp_path, rules, message):
    with pytest.raises(PolicyError, match=message):
        engine_for(dir=folder_with(tmp_path, rules))


def test_the_inputs_of_a_batch_for_many_users_share_one_cache_entry(run):
    engine, given = engine_for(), json_text.parse_object(refund())
    for user in ("ida", "bo", "mia"):
        given["user"]["id"] = user
        assert run(engine.decide(json_text.dump_plain(given), is_one_of_many=True)).allow
    assert len(engine._cache) == 1


def test_decisions_are_cached_within_a_bound(run, monkeypatch):
    first = refund()
    monkeypatch.setattr(embedded, "CACHE_BYTES", 3 * len(first))
    engine = engine_for()
    run(engine.decide(first))
    for amount in (1, 2, 3):  # Decisions on arguments are not kept, so they push nothing out.
        run(engine.decide(refund(amount=amount)))
    assert first in engine._cache
    for name in (b"a", b"b", b"c"):
        run(engine.decide(first.replace(b"refund", name * 6)))
    assert first not in engine._cache


def test_a_policy_that_reads_the_clock_is_not_cached(tmp_path, run):
    engine = engine_for(
        dir=folder_with(
            tmp_path, "package sidegate\n\ndeny contains time.now_ns()\n\ndeny contains time.now_ns() + 0"
        )
    )
    assert (engine.is_deterministic, engine_for().is_deterministic) == (False, True)
    assert len(run(engine.decide(refund())).reasons) == 1
    assert run(engine.decide(refund())) != run(engine.decide(refund()))


def test_a_slow_or_conflicting_evaluation_refuses_and_the_next_one_works(tmp_path, run):
    rules = """package sidegate
deny contains "never" if {
	some a in input.action.arguments.many
	some b in input.action.arguments.many
	some c in input.action.arguments.many
	a + b + c < 0
}
confirm := true if input.action.arguments.clash
confirm := false if input.action.arguments.clash
"""
    policy = Policy(dir=folder_with(tmp_path, rules), timeout="500ms")
    engine = engines.create(policy, compiler.user_files(policy))
    for document in (refund(many=list(range(5000))), refund(clash=True)):
        with pytest.raises(ProxyError, match="no decision"):
            run(engine.decide(document))
    assert run(engine.decide(refund())).allow


def test_the_revision_follows_the_sources(tmp_path, user_rules):
    assert len({engine_for(dir=user_rules).revision for _ in range(3)}) == 1
    assert engine_for(dir=user_rules).revision != engine_for().revision


@pytest.mark.parametrize(
    ("rule", "may_read"),
    [
        ("deny contains 1 if input.action.name == input.user.id", False),
        ("deny contains 1 if input.action.arguments.n > 1", True),
        ("deny contains 1 if input.action[key].n > 1", True),
        ('deny contains 1 if input["action"].arguments.n > 1', True),
        ("import input.action as call", True),
        ("deny contains 1 if walk(input, [_, 1])", True),
    ],
)
def test_arguments_are_withheld_only_from_rules_that_cannot_reach_them(rule, may_read):
    assert (unread.ARGUMENTS not in unread.unread_by([rule.encode()])) == may_read


def test_the_stock_rules_cannot_reach_the_arguments():
    lines = b"\n".join(compiler.stock_files().values()).splitlines()
    rules = b"\n".join(line for line in lines if not line.startswith(b"#"))
    for harmless in (
        b"is_string(input.user.id)",
        b"is_string(input.context.session)",
        b"_own := input.agent",
    ):
        rules = rules.replace(harmless, b"")
    assert not re.search(rb"\.key\b", rules)
    assert unread.unread_by([rules]) == {*unread.NOT_READ_BY_THE_STOCK}


@pytest.mark.parametrize(
    ("rule", "shares"),
    [
        ("input.agent.id == 1", True),
        ('input.user.id == "bo"', False),
        ('object.get(input.user, "id", 0) == "bo"', False),
    ],
)
def test_users_share_a_decision_only_where_no_rule_can_distinguish_them(rule, shares, tmp_path):
    program("opa")
    files = {"mine.rego": f'package sidegate\n\ndeny contains "No." if {rule}\n'.encode()}
    engine = engines.create(Policy(dir=tmp_path), files)

    async def decide(user):
        action = {"kind": "model", "name": "m"}
        return await engine.decide(
            json.dumps({"user": {"id": user}, "agent": {"models": ["m"]}, "action": action}).encode()
        )

    assert [asyncio.run(decide(user)).allow for user in ("ann", "bo")] == [True, shares]
    assert len(engine._cache) == (3 if shares else 4)
    asyncio.run(engine.close())


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("package sidegat\n\nconfirm if true", "`sidegat.confirm` has no effect; is `confirm`"),
        ('package sidegate\n\ndenny contains "no"', "`sidegate.denny` has no effect; is `deny`"),
        ('package sidegate\n\nconfirm_reason contains "Why."', "is `confirm_reasons`"),
        ("package sidegate\n\nconfirmed if true\n\nconfirm if confirmed", None),
    ],
)
def test_a_rule_that_just_misses_the_decision_is_warned_of(caplog, rule, warning):
    program("opa")
    compiler.build({"mine.rego": rule.encode()})
    assert [warning in each for each in caplog.messages] == [True] * bool(warning)


def test_rules_with_many_constants_load(tmp_path, run, caplog):
    engine = engine_for(dir=folder_with(tmp_path, f'package sidegate\n\ndeny contains "{"x" * 300_000}"\n'))
    assert max(len(each["message"]) for each in run(engine.decide(b"{}")).reasons) == 300_000
    assert caplog.records == []
    run(engine.close())


def test_a_large_input_is_decided_and_its_memory_given_back(user_rules, run):
    engine = engine_for(dir=user_rules)
    assert not run(engine.decide(refund(amount=501, rows=[{"a": 1}] * 100_000))).allow
    assert engine._evaluator is None
    assert run(engine.decide(refund(amount=5))).allow

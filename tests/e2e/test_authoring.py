"""`policy test`, `policy build`, and what `check` says of rules."""

import codecs
import json
import os
import re

import pytest
import yaml

from tests.support.opa import opa_server
from tests.support.programs import ROOT, program
from tests.support.sidecar import base_configuration, command

RULES = """package sidegate

deny contains {"code": "TOO_MUCH"} if {
	input.action.arguments.amount > data.caps.refund
	not "manager" in input.user.roles
}

deny contains "Sign in." if {
	input.user.id == null
	input.user.claims.any.claim == 7
}
"""
TESTS = """package mine_test

import data.sidegate
import data.sidegate.testing

test_small if sidegate.decision.allow with input as testing.tool("crm.refund", {"amount": 500})

test_large if {
	print("trying 501")
	testing.codes(sidegate.deny) == {"TOO_MUCH"} with input as testing.tool("crm.refund", {"amount": 501})
}
"""
MISSPELT = RULES.replace("user.roles", "user.role")
TYPO = "rules/money/mine.rego:5: input.user.role: unknown field `role`; did you mean `roles`?"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        # As an editor on Windows saves it.
        (folder / name).write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())


def configuration(url="http://127.0.0.1:1", **sections):
    return base_configuration(url, **{"policy": {"dir": "rules"}} | sections)


@pytest.fixture
def project(tmp_path):
    """Returns a project's folder, whose configuration needs a secret that is not set."""
    program("opa")
    files = {
        "sidegate.yaml": configuration(admin={"token": "${UNSET_TOKEN}"}),
        "rules/money/mine.rego": RULES,
        "rules/money/mine_test.rego": TESTS,
        "rules/data.json": '{"caps": {"refund": 500}}\n',
    }
    write(tmp_path, files)
    return tmp_path


def refusal(*arguments, cwd, **options):
    done = command(*arguments, cwd=cwd, **options)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False), done.stderr
    return done.stderr


def refunds(sidecar):
    return [sidecar.post("/crm/orders/7/refund", {"amount": amount}).status for amount in (500, 501)]


def test_tests_pass_with_the_stock_policy_the_helpers_and_the_data(project):
    done = command("policy", "test", cwd=project)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "rules/money/mine_test.rego:8: test_large passed\n  trying 501\n2 passed.\n"


def test_the_manuals_tests_pass_with_its_rules(project):
    *rules, tests = re.findall(
        r"```rego.*?\n(.*?)```", (ROOT / "docs/guides/policy.md").read_text(), re.DOTALL
    )
    write(project / "manual", {f"{i}.rego": each for i, each in enumerate(rules)} | {"a_test.rego": tests})
    assert command("policy", "test", "manual", cwd=project).stdout == "2 passed.\n"


def test_each_way_to_fail_is_shown_where_the_user_wrote_it(project):
    more = """package more_test
test_cases[name] if { some name, value in {"good": 1, "bad": 2}; value == 1 }
test_conflict if both(true)
todo_test_later if false
both(x) := 1 if x
both(x) := 2 if x
"""
    write(project, {"rules/data.json": '{"caps": {"refund": 900}}', "rules/more_test.rego": more})
    done = command("policy", "test", "rules", "--json", cwd=project)
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["failed"], report["skipped"]) == (1, 1, 3, 1)
    _, large, cases, conflict, _ = report["tests"]
    assert (large["file"], large["line"], large["outcome"]) == ("rules/money/mine_test.rego", 8, "failed")
    assert large["message"].startswith("rules/money/mine_test.rego:10: testing.codes(sidegate.deny) ==")
    assert cases["message"] == "in the cases: bad"
    assert conflict["message"].startswith("rules/more_test.rego:6: functions must not produce multiple")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"rules/money/mine_test.rego": "package mine_test\n"}, "rules: no test ran"),
        (
            {"rules/money/mine_test.rego": "package mine_test\n\ntest_a if {"},
            "rules/money/mine_test.rego:3: ",
        ),
        ({"rules/data.json": "{"}, "data.json"),
        (
            {"rules/a.rego": 'package sidegate\nx := data.sidegate.testing.offer("a")'},
            "rules/a.rego:2: undefined function",
        ),
        ({"sidegate.yaml": configuration(policy={})}, "sidegate.yaml has no `policy.dir`; name the folder"),
        ({"sidegate.yaml": configuration(policy={"dir": "gone"})}, "gone: No such file"),
    ],
    ids=["no tests", "syntax", "data", "helper outside a test", "no folder", "missing folder"],
)
def test_tests_that_cannot_run_are_a_failure(project, files, cause):
    write(project, files)
    assert cause in refusal("policy", "test", cwd=project)


def test_a_misspelt_field_fails_the_three_commands_and_still_serves(project, start, upstream):
    wrong_type = 'package sidegate\ndeny contains "x" if input.user.roles == "guest"\n'
    files = {"rules/money/mine.rego": MISSPELT, "rules/types.rego": wrong_type}
    write(project, files | {"sidegate.yaml": configuration(upstream.url)})
    for arguments in (["check"], ["policy", "test"], ["policy", "build"]):
        assert refusal(*arguments, cwd=project).splitlines() == [
            f"sidegate: {TYPO}",
            "rules/types.rego:2: the two sides can never be equal: array and string",
        ]
    assert not (project / "bundle.tar.gz").exists()
    upstream.sends()
    assert start(None).get("/crm/orders/7").status == 200


def test_the_three_commands_know_the_configurations_tools(project):
    guide = (ROOT / "docs/guides/policy.md").read_text()
    rules, config = (re.findall(rf"```{kind}\n(.*?)```", guide, re.DOTALL)[0] for kind in ("rego", "yaml"))
    unknown = 'confirm if input.action.name == "crm.close_account"\n'
    write(project, {"sidegate.yaml": config, "my-policies/refunds.rego": rules + unknown})
    done = command("check", cwd=project)
    assert done.returncode == 0
    assert "warning: my-policies/refunds.rego:10: `crm.close_account` is not declared" in done.stderr

    write(project, {"my-policies/refunds.rego": rules.replace(".amount", ".amout")})
    for arguments in (["check"], ["policy", "test"], ["policy", "build", "my-policies"]):
        assert f"```text\n{refusal(*arguments, cwd=project)}```" in guide


@pytest.mark.parametrize(
    ("config", "cause"),
    [(configuration(), "names other rules"), ("limts: []", "does not load")],
    ids=["other", "broken"],
)
def test_a_folder_is_built_without_a_configuration_that_is_not_its_own(project, config, cause):
    rules = 'package sidegate\nconfirm if input.action.name == "crm.refnd"'
    write(project, {"sidegate.yaml": config, "other/a.rego": rules})
    build = ["policy", "build", "other", "--target", "server"]
    done = command(*build, cwd=project)
    assert (done.returncode, f"warning: sidegate.yaml {cause}" in done.stderr) == (0, True)
    assert "did you mean" in refusal(*build, "--config", "sidegate.yaml", cwd=project)


def test_check_warns_of_a_bad_candidate_and_names_the_observed(project):
    live = configuration(policy={"shadow": "next.yaml"}, agents={"new": {"key": "sg-new", "mode": "observe"}})
    candidate = configuration(admin={"token": "${UNSET_TOKEN}"})
    write(project, {"sidegate.yaml": live, "next.yaml": candidate})
    done = command("check", cwd=project)
    assert (done.returncode, "shadow" in done.stderr) == (0, False)
    assert "The mode is observe for new: " in done.stdout
    for files, cause in [
        ({"rules/money/mine.rego": MISSPELT}, TYPO),
        ({"next.yaml": "limts: []"}, "next.yaml:1: limts: unknown key"),
    ]:
        write(project, files)
        done = command("check", cwd=project)
        assert done.returncode == 0
        assert f"policy.shadow: the candidate has a fault:\n  {cause}" in done.stderr


def test_a_bundle_serves_without_opa(project, start, upstream):
    assert command("policy", "build", cwd=project).returncode == 0
    upstream.sends()
    sidecar = start(configuration(upstream.url, policy={"bundle": "bundle.tar.gz"}), env={"PATH": os.devnull})
    assert refunds(sidecar) == [200, 403]
    assert sidecar.get("/crm/export").reasons == ["TOOL_DENIED"]

    sidecar.reload(lambda: command("policy", "build", "--stock-only", cwd=project))
    assert refunds(sidecar) == [200, 200]


def test_a_bundle_runs_on_a_server_beside_another_teams(project, start, upstream):
    write(
        project,
        {"rules/more.rego": 'package sidegate\ndeny contains "x" if graphql.schema_is_valid(input.agent.id)'},
    )
    assert "graphql.schema_is_valid, which the embedded engine lacks" in refusal(
        "policy", "build", cwd=project
    )
    done = command("policy", "build", "rules", "--target", "server", "--output", "server.tar.gz", cwd=project)
    assert (done.returncode, done.stderr) == (0, "")

    (project / "other").mkdir()
    (project / "other/.manifest").write_text('{"roots": ["billing"]}')
    upstream.sends()
    with opa_server("--bundle", project / "server.tar.gz", project / "other") as url:
        sidecar = start(configuration(upstream.url, policy={"opa": url, "timeout": "20s"}))
        assert refunds(sidecar) == [200, 403]
        assert sidecar.get("/crm/export").reasons == ["TOOL_DENIED"]


def test_build_says_what_keeps_it_from_writing(project):
    assert "needs `opa` on PATH" in refusal("policy", "build", cwd=project, env={"PATH": os.devnull})
    flags = ["--stock-only", "--target", "server", "--output", "gone/bundle.tar.gz"]
    assert "cannot write gone/bundle.tar.gz: No such file" in refusal("policy", "build", *flags, cwd=project)
    (project / "empty").mkdir()
    assert "empty: no UTF-8 .rego file" in refusal("policy", "build", "empty", cwd=project)

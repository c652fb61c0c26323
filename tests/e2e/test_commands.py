"""`init`, `check` and `demo`."""

import json
import re
import signal
import subprocess
import sys
import urllib.request

import pytest

from tests.support.ciphertexts import KEY
from tests.support.programs import ROOT, SIDEGATE, program
from tests.support.sidecar import FREE_PORTS, command
from tests.support.upstream import TIMEOUT

IMPORT_EACH_FIRST = """
import gc, importlib, sys
gc.set_threshold(500_000)
for name in sys.argv[1:]:
    for loaded in [each for each in sys.modules if each.startswith("proxy")]:
        del sys.modules[loaded]
    importlib.import_module(name)
"""


def test_each_commands_module_can_be_the_first_that_is_imported():
    """Most tests fork a process that has imported them all, which would hide a cycle."""
    flags = "".join(path.read_text() for path in (ROOT / "proxy").glob("**/cli/**/*.py"))
    named = set(re.findall(r'"(proxy[\w.]+):[\w{}]+"', flags))
    assert {"proxy.cli.check", "proxy.cli.policy.replay", "proxy.features.quotas.cli.usage"} <= named
    subprocess.run([sys.executable, "-c", IMPORT_EACH_FIRST, *sorted(named)], check=True)


def test_the_starter_file_is_valid_as_it_is_and_with_its_examples_switched_on(tmp_path):
    file = tmp_path / "sidegate.yaml"
    assert command("init", cwd=tmp_path).returncode == 0
    assert command("check", cwd=tmp_path).stdout == "sidegate.yaml is valid: 3 upstreams, 1 agent, 0 tools.\n"

    program("opa")
    (tmp_path / "my-policies").mkdir()
    (tmp_path / "my-policies/mine.rego").write_text("package sidegate")
    file.write_text(edited := re.sub(r"(?m)^( *)# (?= *(?:- {)?[\w.-]+:)", r"\1", file.read_text()))
    secrets = {"CRM_TOKEN": "made-up", "SIDEGATE_ADMIN_TOKEN": "made-up", "SIDEGATE_STATE_KEY": KEY}
    done = command("check", cwd=tmp_path, env=secrets)
    assert (done.stdout, done.stderr) == ("sidegate.yaml is valid: 5 upstreams, 1 agent, 1 tool.\n", "")
    assert (command("init", cwd=tmp_path).returncode, file.read_text()) == (1, edited)


def test_check_fails_on_a_bad_file_and_on_bad_rules(tmp_path):
    program("opa")
    command("init", cwd=tmp_path)
    file, starter = tmp_path / "sidegate.yaml", (tmp_path / "sidegate.yaml").read_text()
    (tmp_path / "mine.rego").write_text("package sidegate\n\ndeny contains nothing")
    for text, cause in [
        ("limts: []\n" + starter, "sidegate.yaml:1: limts"),
        (starter + "policy: {dir: .}", "mine.rego:3"),
    ]:
        file.write_text(text)
        done = command("check", cwd=tmp_path)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_the_demo_shows_six_products_and_every_kind_of_verdict(tmp_path):
    done = command("demo", "--once", *FREE_PORTS, cwd=tmp_path)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert len(re.findall(r"(?m)^\w[\w ]+: agent ", done.stdout)) == 6
    verdicts = set(re.findall(r"(?m)^ {6}(\w+) ", done.stdout))
    evidence = {"answer", "flags", "inbox", "labels", "received", "total"}
    deeds = {"allowed", "held", "hidden", "refused", "masked", "limited", "paused", "routed"}
    assert verdicts == deeds | evidence
    assert "*******8000" in done.stdout
    assert "the chain verifies" in done.stdout


def test_the_demo_stays_up_until_ctrl_c(tmp_path):
    with subprocess.Popen(
        [SIDEGATE, "demo", *FREE_PORTS], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            invitation = next(line for line in demo.stdout if line.startswith("  curl"))
            url, body = re.fullmatch(r"  curl (\S+) -d '(.*)'\n", invitation).groups()
            with urllib.request.urlopen(url, body.encode()) as response:
                assert json.load(response)["choices"][0]["message"]["content"].endswith("*******8000.")
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(TIMEOUT) == 0


def test_init_keeps_a_key_with_the_base_url_that_it_is_for(tmp_path):
    command(
        "init",
        cwd=tmp_path,
        env={"OPENAI_BASE_URL": "https://models.example/v1", "GOOGLE_API_KEY": "made-up"},
    )
    text = (tmp_path / "sidegate.yaml").read_text()
    assert "url: https://models.example/v1\n" in text
    assert "api.openai.com" not in text
    assert "api_key: ${GOOGLE_API_KEY:-}\n" in text


@pytest.mark.parametrize("words", ["knowledge add a.md --collection faq", "memory erase --user ida"])
def test_two_tenants_are_refused_and_not_read_as_the_last(tmp_path, words):
    done = command(*words.split(), "--tenant", "acme", "--tenant", "globex", cwd=tmp_path)
    assert (done.returncode, "--tenant takes one value" in done.stderr) == (2, True)

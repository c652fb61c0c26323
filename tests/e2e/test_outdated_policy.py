"""A bundle or an OPA server whose stock rules are outdated is refused, with the way to rebuild it."""

import json
import subprocess

import pytest
import yaml

from tests.support import endpoints
from tests.support.opa import opa_server
from tests.support.programs import program
from tests.support.sidecar import CHAT, FREE_PORTS, base_configuration, command, prompt

OUTDATED = {"allow": True, "reasons": [], "confirm": False, "redact": {"to_caller": []}}
WITHOUT_REASONS = OUTDATED | {"confirm": True, "redact": {"fields": []}}
REBUILD = "Rebuild it with this release's `sidegate policy build`"


def rules_in(folder, rules):
    (folder / "rules.rego").write_text(f"package sidegate\n\n{rules}\n")
    return folder / "rules.rego"


def bundle_in(folder, rules):
    build = [program("opa"), "build", "-t", "wasm", "-e", "sidegate/decision", rules_in(folder, rules).name]
    subprocess.run(build, cwd=folder, check=True)
    return str(folder / "bundle.tar.gz")


@pytest.mark.parametrize("arguments", [("check",), ("serve", *FREE_PORTS)])
def test_an_outdated_bundle_does_not_load(upstream, tmp_path, arguments):
    bundle = bundle_in(tmp_path, f"decision := {json.dumps(OUTDATED)}")
    config = base_configuration(upstream.url, policy={"bundle": bundle})
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert "bundle.tar.gz: its stock rules are outdated" in done.stderr
    assert REBUILD in done.stderr


def test_a_bundle_that_shows_its_age_only_on_a_real_input_is_refused_for_each_call(start, upstream, tmp_path):
    bundle = bundle_in(tmp_path, f"decision := {json.dumps(OUTDATED)} if input.action")
    response = start(base_configuration(upstream.url, policy={"bundle": bundle})).post(CHAT, prompt())
    assert (response.code, upstream.received) == ("POLICY_UNAVAILABLE", [])
    assert REBUILD in response.error["message"]


def test_a_bundle_without_reasons_still_holds_calls_but_cannot_refuse_labels(start, upstream, tmp_path):
    bundle = bundle_in(tmp_path, f"decision := {json.dumps(WITHOUT_REASONS)}")
    tools = {"salary": {"data_labels": ["hr"]}}
    config = endpoints.tools_configuration(upstream.url, tools, policy={"bundle": bundle})
    held = (sidecar := start(config)).post("/crm/salary", {})
    assert held.error["message"].endswith("A policy rule asks for approval.")
    assert endpoints.decide(sidecar, held.headers["X-Sidegate-Approval-Id"]).status == 200
    assert sidecar.post("/crm/salary", {}).status == 200
    config["upstreams"]["openai"]["refuse_labels"] = ["hr"]
    (tmp_path / "refusing.yaml").write_text(yaml.safe_dump(config))
    checked = command("check", "--config", "refusing.yaml", cwd=tmp_path)
    assert (checked.returncode, "do not enforce `refuse_labels`" in checked.stderr) == (1, True)


def test_an_outdated_server_is_not_relied_on(start, upstream, tmp_path):
    with opa_server(rules_in(tmp_path, f"decision := {json.dumps(OUTDATED)}")) as url:
        sidecar = start(base_configuration(upstream.url, policy={"opa": url}))
        response = sidecar.post(CHAT, prompt())
        assert (response.status, response.code, upstream.received) == (503, "POLICY_UNAVAILABLE", [])
        assert "`--target server` and reload the server" in response.error["message"]
        assert sidecar.admin("/readyz").status == 503
        checked = command("check", cwd=sidecar.folder)
        assert checked.returncode == 1
        assert "policy.opa: its stock rules are outdated" in checked.stderr


def test_rules_that_ignore_the_owners_of_memory_serve_all_but_memory(start, upstream, tmp_path):
    bundle = bundle_in(tmp_path, f"decision := {json.dumps(WITHOUT_REASONS | {'confirm': False})}")
    config = base_configuration(upstream.url, policy={"bundle": bundle}, memory={"enabled": True})
    sidecar = start(config)
    read = sidecar.post("/tools/memory.get", {"kind": "long_term", "key": "k", "agent": "other"})
    assert read.code == "POLICY_UNAVAILABLE"
    assert "do not enforce who may read memory" in read.error["message"]
    assert "do not enforce who may read memory" in command("check", cwd=sidecar.folder).stderr
    assert sidecar.post(CHAT, prompt()).status == 200

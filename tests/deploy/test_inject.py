"""`sidegate inject`."""

import json
import re

import pytest
import yaml

from tests.deploy.products import LABEL, RULE, configuration, deployment, pod, template_of
from tests.e2e.test_run_environment import KEYS, LOGINS, PLACEHOLDER, TRACING, URLS
from tests.support import forks
from tests.support.programs import SIDEGATE

BY_HAND = """\
# A product.
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: product, namespace: shop, annotations: {说明: 订单}}
spec:
  containers:
    - &first
      name: app
      args: ["y", "1e3", 0755, 2027-01-01, '007']
      env:
    - <<: *first
      name: worker
---
"""


@pytest.fixture
def inject(tmp_path):
    (tmp_path / "sidegate.yaml").write_text(configuration())

    def run(given, *flags):
        content = given if isinstance(given, bytes) else json.dumps(given).encode()
        arguments = [SIDEGATE, "inject", "-", "--image", "sidegate:1", *flags]
        return forks.run(arguments, content, cwd=tmp_path)

    return run


def test_a_file_written_by_hand_keeps_its_values_and_a_second_run_changes_nothing(inject):
    once = inject(BY_HAND.encode(), "--agent", "support").stdout
    found = list(yaml.safe_load_all(once))
    assert [each["kind"] for each in found] == ["Namespace", "ConfigMap", "ConfigMap", "Pod"]
    assert [each["metadata"]["namespace"] for each in found[1:]] == ["shop"] * 3
    assert found[3]["metadata"] == {
        "name": "product",
        "namespace": "shop",
        "annotations": {"说明": "订单"},
        "labels": {LABEL: "support"},
    }
    app, worker = found[3]["spec"]["containers"]
    assert (app["env"], len(app["env"])) == (worker["env"], 31)
    assert once.count(b"""["y", "1e3", 0755, 2027-01-01, '007']""") == 2
    assert inject(once).stdout == once
    for saved in (b"\xef\xbb\xbf" + BY_HAND.replace("\n", "\r\n").encode(), BY_HAND.encode("utf-16")):
        assert inject(saved, "--agent", "support").stdout == once


def test_a_container_keeps_its_choice_of_tracing_and_no_way_around_the_sidecar(inject):
    own = [{"name": name, "value": "0"} for name in (*URLS, *KEYS, *LOGINS, TRACING)]
    given = pod(containers=[{"name": "chose", "env": own}, {"name": "silent"}])
    containers = yaml.safe_load(inject(given, "--no-config-maps").stdout)["spec"]["containers"]
    paths = URLS | {"CRM_URL": "/crm"}
    ours = {name: f"http://127.0.0.1:7070{path}" for name, path in paths.items()}
    ours |= dict.fromkeys(KEYS, PLACEHOLDER) | dict.fromkeys(LOGINS, "")
    ours["AIDER_API_KEY"] = f"gemini={PLACEHOLDER}"
    ours["OPENCODE_CONFIG_CONTENT"] = (
        '{"provider":{"google":{"options":{"baseURL":"{env:GEMINI_API_BASE}"}}}}'
    )
    assert [sorted((each["name"], each["value"]) for each in one["env"]) for one in containers] == [
        sorted((ours | {TRACING: value}).items()) for value in "01"
    ]


def test_only_labelled_pods_change_wherever_they_are(inject):
    job = {"spec": {"template": template_of(pod())}}
    items = [deployment(pod(None)), {"kind": "CronJob", "spec": {"jobTemplate": job}}, {"kind": "Service"}]
    done = inject({"kind": "List", "items": items}, "--no-config-maps")
    plain, cron, service = yaml.safe_load(done.stdout)["items"]
    assert not re.search(rb"(?m)^(--- )?\{", done.stdout)
    assert (plain, service) == (items[0], items[2])
    first, _ = cron["spec"]["jobTemplate"]["spec"]["template"]["spec"]["initContainers"]
    assert (first["name"], first["image"]) == ("sidegate", "sidegate:1")


def test_the_config_maps_hold_the_rules_and_the_other_files(inject, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/orders.rego").write_text(RULE)
    (tmp_path / "ca.der").write_bytes(b"\xff\x00")
    (tmp_path / "sidegate.yaml").write_text(text := configuration(policy={"dir": "mine"}))
    done = inject(pod(), "--file", "ca.der")
    config, rules, _ = yaml.safe_load_all(done.stdout)
    assert (config["data"]["sidegate.yaml"], config["binaryData"]) == (text, {"ca.der": "/wA="})
    assert "dir: /etc/sidegate/policy" in config["data"]["sidecar.overrides.yaml"]
    assert (rules["data"], b"holds a secret" in done.stderr) == ({"orders.rego": RULE}, True)

    (tmp_path / "sidegate.yaml").write_text(configuration(policy={"dir": "mine", "shadow": "next.yaml"}))
    assert b"give it with --file" in inject(pod()).stderr
    (tmp_path / "sidegate.yaml").write_text(text)
    (tmp_path / "mine/below").mkdir()
    (tmp_path / "mine/below/data.json").write_text("{}")
    assert b"it has no folders" in inject(pod()).stderr


def test_the_pin_file_goes_into_the_pod(inject, tmp_path):
    (tmp_path / "mine.json").write_text(text := '{"version": 1, "upstreams": {}}')
    (tmp_path / "sidegate.yaml").write_text(configuration(pins={"file": "mine.json"}))
    data = next(yaml.safe_load_all(inject(pod()).stdout))["data"]
    assert data[yaml.safe_load(data["sidecar.overrides.yaml"])["pins"]["file"]] == text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pod(None), "no pod here has the label"),
        (b"", "no pod here has the label"),
        (pod("suport"), "Pod product: there is no agent 'suport'; choose from: support"),
        (pod(hostNetwork=True), "with hostNetwork"),
        (b"kind: Pod\n\tspec: {}", "line 2 is not valid YAML"),
        (b"- a list", "must be a Kubernetes object"),
        (b"a: &a [*a]", "an alias holds itself"),
        ("名称: 订单".encode("gbk"), "not UTF-8"),
    ],
)
def test_what_cannot_be_injected_is_a_clear_error(inject, given, message):
    done = inject(given)
    assert (done.returncode, done.stdout, message in done.stderr.decode()) == (1, b"", True), done.stderr


def test_the_built_in_configuration_never_replaces_a_namespaces_own(inject, tmp_path):
    (tmp_path / "sidegate.yaml").unlink()
    done = inject(pod(), "--agent", "support")
    assert (done.stdout, b"--config" in done.stderr) == (b"", True)

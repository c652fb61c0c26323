"""What the chart makes of its values, without a cluster."""

import json

import pytest
import yaml

from proxy.cli.kubernetes.pod import Injection
from proxy.config import loader
from tests.deploy.products import RULE, configuration
from tests.support.ciphertexts import KEY, OTHER_KEY
from tests.support.cluster import CHART, helm, rendered
from tests.support.programs import ROOT

EVERYTHING = {
    "gateway": {"enabled": True, "podSpec": {"nodeSelector": {"pool": "edge"}}},
    "redis": {"url": "${REDIS_URL}"},
    "monitoring": {"podMonitor": True, "alerts": True},
    "networkPolicy": {"products": "isolated"},
}
ENV = {"OPENAI_API_KEY": "made-up", "REDIS_URL": "redis://127.0.0.1:9"}


def loaded(tmp_path, values, role="sidecar"):
    return load(tmp_path, values, role).config


def load(tmp_path, values, role):
    for name, text in rendered(values)["ConfigMap", "sidegate-config"]["data"].items():
        (tmp_path / name).write_text(text)
    environ = ENV | {loader.OVERRIDES: str(tmp_path / f"{role}.overrides.yaml")}
    return loader.load(loader.Source(tmp_path / "sidegate.yaml", environ))


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_lints(tmp_path, values):
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "--values", tmp_path / "values.yaml").stdout


def test_only_the_gateway_gets_workers():
    made = rendered(EVERYTHING | {"gateway": {"enabled": True, "workers": 4}})
    (gateway,) = made["Deployment", "sidegate-gateway"]["spec"]["template"]["spec"]["containers"]
    assert "--workers=4" in gateway["args"]
    assert str(made).count("--workers") == 1


def test_it_has_the_projects_version():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (["--kube-version=1.34.0"], "v1beta1"),
        (["--kube-version=1.36.0"], "v1"),
        (["--api-versions=admissionregistration.k8s.io/v1alpha1/MutatingAdmissionPolicy"], "v1alpha1"),
    ],
)
def test_the_policys_version_follows_the_cluster(flags, version):
    policy = rendered({}, *flags)["MutatingAdmissionPolicy", "sidegate.default"]
    assert policy["apiVersion"] == f"admissionregistration.k8s.io/{version}"


def test_a_file_means_in_the_pod_what_it_means_outside(tmp_path):
    text = (
        configuration() + "roles:\n  no: {level: admin}  # 挪威\nusers:\n  007: {tenant: 北京, roles: [no]}\n"
    )
    config = loaded(tmp_path, {"config": "\ufeff" + text.replace("\n", "\r\n")})
    assert (config.users["007"].tenant, config.users["007"].roles) == ("北京", ["no"])


@pytest.mark.parametrize("role", ["sidecar", "gateway", "console"])
def test_the_state_key_comes_from_the_secret(tmp_path, monkeypatch, role):
    (secret := tmp_path / "secret").mkdir()
    monkeypatch.setitem(ENV, "SIDEGATE_SECRETS_DIR", str(secret))
    assert loaded(tmp_path, EVERYTHING, role).state.key == []
    (secret / "SIDEGATE_STATE_KEY").write_text(KEY)
    (secret / "SIDEGATE_SECOND_STATE_KEY").write_text(OTHER_KEY)
    keys = loaded(tmp_path, EVERYTHING, role).state.key
    assert [each.get_secret_value() for each in keys] == [KEY, OTHER_KEY]


def test_each_role_keeps_the_log_as_it_should(tmp_path):
    audits = {role: loaded(tmp_path, EVERYTHING, role).audit for role in ("sidecar", "gateway", "console")}
    assert [(each.sinks, each.retention / 86400) for each in audits.values()] == [
        (["stream"], 2),
        (["stream"], 2),
        (["stream"], 180),
    ]
    assert loaded(tmp_path, {}).audit.sinks == ["stdout"]
    assert loaded(tmp_path, {"config": configuration(audit={"stream": "${SHIP:-false}"})}).audit.sinks == [
        "stdout"
    ]
    unshipped = loaded(tmp_path, {"config": configuration(audit={"stdout": False})}).audit
    assert (unshipped.sinks, unshipped.retention / 86400) == ([], 180)


def test_the_pin_file_is_mounted_and_named(tmp_path):
    tools = [{"name": "read", "description": "读取\u200b"}]
    text = json.dumps({"version": 1, "upstreams": {"notes": {"tools": tools}}}, ensure_ascii=False)
    config = loaded(tmp_path, {"pins": text}).pins
    assert (config.file, list(config.of_server("notes")["read"].values())) == (
        tmp_path / "sidegate.pins.json",
        tools,
    )


def test_an_opa_server_takes_the_place_of_the_rules(tmp_path):
    values = {"config": configuration(policy={"dir": "mine"}), "opa": {"url": "http://opa.policy:8181"}}
    policy = loaded(tmp_path, values).policy
    assert (policy.opa, policy.dir) == ("http://opa.policy:8181", None)


@pytest.mark.parametrize(
    "upstreams",
    [
        {"azure": {"kind": "openai", "api_key": "${AZURE_KEY:-}"}},
        {"openai": {"kind": "openai", "api_key": "${file:absent:-made-up}"}},
        {"openai": {"kind": "openai"}, "local": {"kind": "openai", "env": "LOCAL_URL"}},
        {"openai": {"kind": "openai"}, "azure": {"kind": "openai", "env": "OPENAI_BASE_URL"}},
        {"local": {"kind": "openai", "env": "LOCAL_URL"}, "claude": {"kind": "anthropic", "listen": 8080}},
        {"crm": {"kind": "http"}},
        {"openai": {"kind": "openai"}, "anthropic": {"kind": "anthropic", "auth": {"type": "caller"}}},
        {"openai": {"kind": "openai"}, "local": {"kind": "openai", "env": "OPENAI_API_BASE"}},
        {kind: {"kind": kind} for kind in ("openai", "anthropic", "gemini")},
        {
            "aws": {"kind": "bedrock", "api_key": "${AWS_BEARER_TOKEN_BEDROCK:-}"},
            "eu": {"kind": "gemini", "auth": {"type": "google"}},
            "foundry": {"kind": "openai", "auth": {"type": "azure"}},
        },
        {"vertex": {"kind": "anthropic"}},
    ],
)
def test_the_chart_sets_the_variables_that_the_command_does(tmp_path, upstreams):
    config = {"upstreams": {name: each | {"url": "http://up.invalid"} for name, each in upstreams.items()}}
    values = {"config": config | {"agents": {"a": {"models": ["*"]}}}}
    found = load(tmp_path, values, "sidecar")
    expected = Injection(found.config, "", "", "", found.key_variables()).env()
    assert ("AZURE_KEY" in str(expected)) == ("AZURE_KEY" in str(upstreams))
    (variable,) = rendered(values)["MutatingAdmissionPolicy", "sidegate.default"]["spec"]["variables"]
    assert yaml.safe_load(variable["expression"].replace("dyn(", "").replace(")", "")) == expected


def test_only_sidegates_own_container_gets_the_token_for_a_cloud():
    values = {
        "identityAudience": "sts.amazonaws.com",
        "gateway": {"enabled": True},
        "redis": {"url": "redis://r"},
    }
    pods = {
        name: each["spec"]["template"]["spec"]
        for (_, name), each in rendered(values).items()
        if "template" in each.get("spec", {})
    }
    token = {"serviceAccountToken": {"audience": "sts.amazonaws.com", "path": "token"}}
    assert {"name": "sidegate-identity", "projected": {"sources": [token]}} in pods["sidegate-gateway"][
        "volumes"
    ]
    assert [name for name, pod in pods.items() if "sidegate-identity" in str(pod["containers"])] == [
        "sidegate-gateway"
    ]
    policy = rendered(values)["MutatingAdmissionPolicy", "sidegate.default"]["spec"]
    assert str(policy).count("/var/run/sidegate") == 1


TWO = {"upstreams": {name: {"kind": "openai"} for name in "ab"}, "agents": {"a": {}}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gatway": {}}, "gatway"),
        ({"pins": "sidegate.pins.json"}, "pins is not a pin file"),
        ({"config": configuration(pins={"file": "mine.json"})}, "its pins would be lost"),
        ({"ports": {"data": 80}}, "minimum"),
        ({"config": "sidegate.yaml"}, "not valid YAML"),
        ({"config": {"upstreams": {"a": {}}}}, "needs `upstreams` and `agents`"),
        ({"config": ""}, "needs `upstreams` and `agents`"),
        ({"config": {}}, "needs `upstreams` and `agents`"),
        ({"config": "a\0:\0"}, "not UTF-8"),
        ({"config": configuration().replace("  support:", "  007:")}, "as 7; put that name in quotes"),
        ({"config": configuration(policy={"opa": "http://opa"}), "policy": {"configMap": "a"}}, "not both"),
        ({"ports": {"data": 7071}}, "must differ"),
        ({"config": TWO}, "give it `env: OPENAI_BASE_URL`"),
        ({"config": configuration(policy={"dir": "mine"})}, "its rules would be lost"),
        ({"config": configuration(policy={"bundle": "b.tar.gz"})}, "name it in policy.configMap"),
        ({"policy": {"files": {"a.rego": RULE}}, "opa": {"url": "http://opa"}}, "not both"),
        ({"gateway": {"enabled": True}, "console": {"enabled": False}}, "its own limits"),
        ({"gateway": {"enabled": True, "workers": 2}, "console": {"enabled": False}}, "gateway's workers"),
        ({"console": {"enabled": True}}, "need Redis"),
    ],
)
def test_values_that_could_not_work_are_refused_with_the_cause(values, message):
    done = helm("template", "sidegate", CHART, values=values, check=False)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr

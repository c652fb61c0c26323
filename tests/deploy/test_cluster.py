"""The chart's three modes in a real API server, and its containers as that returns them."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from proxy.audit.log.verify import verify
from tests.deploy import products
from tests.deploy.products import RULE, SECRETS, configuration, deployment, pod, pod_of
from tests.support import cluster as clusters
from tests.support.endpoints import ADMIN
from tests.support.kubelet import POD_ADDRESS, LocalPod
from tests.support.model_responses import Reply, chat_events
from tests.support.programs import eventually, free_port
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, command, prompt, read_until
from tests.support.upstream import TIMEOUT

PRICED = {"small": {"upstream": "openai", "price": {"input": 1000, "output": 2000}}}
KEY = {"X-Sidegate-Key": "sg-support-key"}
PRODUCT = """
import anthropic, openai
from google import genai

hello = [{"role": "user", "content": "Hi"}]
print(openai.OpenAI().chat.completions.create(model="small", messages=hello).choices[0].message.content)
print(anthropic.Anthropic().messages.create(model="small", messages=hello, max_tokens=9).content[0].text)
with genai.Client() as client:
    print(client.models.generate_content(model="small-g", contents="Hi").text)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with clusters.running(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def local_values(config, **values):
    ports = {"data": free_port(), "admin": free_port()}
    return {"config": config, "bindHost": POD_ADDRESS, "ports": ports} | values


def admitted(cluster, namespace, manifest):
    """Returns the pod once it is admitted with a sidecar, since a new policy takes a moment to apply."""

    def injected():
        status, made = cluster.attempt(manifest, namespace, is_dry=True)
        return status == 201 and "sidegate" in names(made["spec"].get("initContainers", [])) and made

    return eventually(injected)


def refusal(cluster, namespace, manifest):
    def refused():
        status, response = cluster.attempt(manifest, namespace, is_dry=True)
        return status != 201 and response["message"]

    return eventually(refused)


def names(items):
    return [each["name"] for each in items]


def ours(made):
    """Returns a pod's spec, without what the API server gives every pod under a random name."""
    spec = json.loads(json.dumps(made["spec"]))
    for holder, key in [
        (spec, "volumes"),
        *((c, "volumeMounts") for c in spec["containers"] + spec["initContainers"]),
    ]:
        holder[key] = [each for each in holder[key] if not each["name"].startswith("kube-api-access")]
    return spec


@pytest.fixture(scope="module")
def shop(cluster):
    """Returns a namespace that is set up from another, as a platform team would do it."""
    platform, shop, host = cluster.namespace("platform"), cluster.namespace("shop"), "host"
    cluster.namespace(host, "privileged")
    values = {"config": configuration(), "namespaces": [shop, host], "networkPolicy": {"products": "open"}}
    cluster.install(platform, values)
    admitted(cluster, shop, pod())
    return shop


def test_a_labelled_pod_comes_back_injected_and_is_restricted(cluster, shop):
    spec = cluster.create(pod_of(pod()), shop)["spec"]
    sidecar, *theirs = spec["initContainers"] + spec["containers"]
    assert (sidecar["name"], sidecar["restartPolicy"]) == ("sidegate", "Always")
    assert sidecar["startupProbe"]["httpGet"]["path"] == "/readyz"
    assert names(theirs) == ["migrate", "app", "worker"]
    for container in theirs:
        env = {each["name"]: each.get("value") for each in container["env"]}
        assert len(env) == len(container["env"])
        assert env["OPENAI_BASE_URL"] == "http://127.0.0.1:7070/openai"
        assert (env["CRM_URL"], env["OPENAI_API_KEY"]) == ("http://127.0.0.1:7070/crm", "held-by-sidegate")
        assert not [each for each in names(container["volumeMounts"]) if "sidegate" in each]
    assert theirs[1]["env"][-1] == {"name": "ORDERS_URL", "value": "$(CRM_URL)/orders"}
    assert "cache" in names(spec["volumes"])
    assert {"sidegate-config", "sidegate-policy"} <= cluster.config_maps(shop).keys()

    lax = pod()
    del lax["spec"]["containers"][0]["securityContext"]
    assert "violates PodSecurity" in refusal(cluster, shop, lax)


def test_injecting_twice_changes_nothing(cluster, shop):
    for given in (pod(), pod(is_bare=True)):
        once = admitted(cluster, shop, given)
        assert cluster.create(given | {"spec": once["spec"]}, shop, is_dry=True)["spec"] == once["spec"]


def test_an_unlabelled_pod_is_untouched(cluster, shop):
    plain = cluster.namespace("plain")
    here, elsewhere = (ours(cluster.create(pod(None), each, is_dry=True)) for each in (shop, plain))
    assert (here, names(here["initContainers"])) == (elsewhere, ["migrate"])
    assert here["containers"][0]["env"] == pod()["spec"]["containers"][0]["env"]


def test_a_labelled_pod_that_cannot_be_governed_is_refused_with_the_cause(cluster, shop):
    assert "not set up in its namespace" in refusal(cluster, cluster.namespace("stranger"), pod())
    assert "Choose from: support." in refusal(cluster, shop, pod("suport"))
    for key in ("hostNetwork", "hostPID", "shareProcessNamespace"):
        assert "Turn that off" in refusal(cluster, "host", pod(**{key: True}))


def test_every_field_of_a_products_own_variables_survives(cluster, shop):
    env = [
        {"name": "EMPTY"},
        {"name": "QUOTED", "value": '订单 "7"\n'},
        {"name": "POD", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}},
        {"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": "1m"}}},
        {"name": "DB", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url", "optional": False}}},
        *({"name": f"SETTING_{number}", "value": "on"} for number in range(500)),
    ]
    (app,) = pod(is_bare=True)["spec"]["containers"]
    given = pod(is_bare=True, containers=[app | {"name": name, "env": env} for name in "abcdefgh"])
    assert [each["env"][-len(env) :] for each in admitted(cluster, shop, given)["spec"]["containers"]] == [
        env
    ] * 8


def test_a_container_keeps_its_choice_of_tracing_and_not_its_base_url(cluster, shop):
    wanted = ("OPENAI_AGENTS_DISABLE_TRACING", "OPENAI_API_BASE")
    given = pod()
    given["spec"]["containers"][0]["env"] = [{"name": name, "value": "0"} for name in wanted]
    found = [
        [each["value"] for name in wanted for each in container["env"] if each["name"] == name]
        for container in admitted(cluster, shop, given)["spec"]["containers"]
    ]
    assert found == [["0", "http://127.0.0.1:7070/openai"], ["1", "http://127.0.0.1:7070/openai"]]


def test_the_command_adds_what_the_policy_adds(cluster, shop, tmp_path):
    (tmp_path / "sidegate.yaml").write_text(configuration())
    (tmp_path / "app.yaml").write_text(json.dumps(deployment(pod())))
    done = command("inject", "app.yaml", "--image", "sidegate:0.1.0", cwd=tmp_path)
    plain = cluster.namespace("by-command")
    *_, made = (cluster.create(each, plain) for each in yaml.safe_load_all(done.stdout))
    by_command = cluster.create(pod_of(made["spec"]["template"]), plain)
    assert ours(by_command) == ours(admitted(cluster, shop, pod()))
    own, charts = (cluster.config_maps(each)["sidegate-config"] for each in (plain, shop))
    for name in own:
        assert yaml.safe_load(own[name]) == yaml.safe_load(charts[name])


def test_without_the_api_the_chart_says_so_and_its_named_templates_serve(cluster, shop, tmp_path):
    chart = tmp_path / "product"
    shutil.copytree(clusters.CHART, chart / "charts/sidegate")
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: product\nversion: 1.0.0\n")
    (chart / "templates").mkdir()
    (chart / "templates/job.yaml").write_text(products.documented("gotemplate"))
    values = {"config": configuration(), "injection": {"enabled": False}}
    with clusters.running(tmp_path, has_mutating_policies=False) as older:
        home = older.namespace("home")
        assert "Set injection.enabled=false" in older.install(home, {}, check=False).stderr
        older.install(home, {"sidegate": values}, chart, "reports")
        job = older.get(f"/apis/batch/v1/namespaces/{home}/jobs/report")
        made = ours(older.create(pod_of(job["spec"]["template"]), home))
        mounted = {each["configMap"]["name"] for each in made["volumes"] if "configMap" in each}
        assert (
            mounted
            == {"reports-sidegate-config", "reports-sidegate-policy"}
            <= older.config_maps(home).keys()
        )
    by_policy = ours(admitted(cluster, shop, pod(is_bare=True)))
    # A Job ends when its `containers` have, whatever its restartable init containers do.
    assert (made["initContainers"], names(made["containers"])) == (by_policy["initContainers"], ["report"])
    assert made["containers"][0]["env"] == by_policy["containers"][0]["env"]


def test_pull_secrets_are_added_once(cluster):
    home = cluster.namespace("private")
    cluster.install(home, {"image": {"pullSecrets": ["ours", "theirs"]}})
    for given in (pod("default"), pod("default", is_bare=True)):
        assert names(admitted(cluster, home, given)["spec"]["imagePullSecrets"]) == ["ours", "theirs"]


def test_an_injected_sidecar_serves_an_unchanged_product_and_follows_its_volumes(cluster, upstream, tmp_path):
    home, values = cluster.namespace("local"), local_values(configuration(upstream.url))
    cluster.install(home, values)
    local = LocalPod(tmp_path, admitted(cluster, home, pod()), cluster.config_maps(home), SECRETS)
    with local.sidegate(stdout=subprocess.DEVNULL) as sidecar:
        assert [local.probe(sidecar, each) for each in ("readinessProbe", "livenessProbe")] == [200, 200]
        with pytest.raises(ConnectionRefusedError):
            sidecar.get("/crm/orders/7", address=f"{POD_ADDRESS}:{values['ports']['data']}")

        env = os.environ | local.env_of("app")
        said = subprocess.run([sys.executable, "-c", PRODUCT], env=env, capture_output=True, text=True)
        assert said.stdout == "Hello there.\n" * 3, said.stderr
        assert upstream.received[0].headers["Authorization"] == "Bearer made-up-first-key"
        assert not [each for each in upstream.received if "held-by" in str(each.headers)]
        assert sidecar.admin("/api/status", ADMIN).status == 200

        rotated = {"sidegate": SECRETS["sidegate"] | {"OPENAI_API_KEY": "made-up-second-key"}}
        sidecar.reload(lambda: local.update(cluster.config_maps(home), rotated))
        assert sidecar.post(CHAT, prompt()).status == sidecar.get("/crm/orders/13").status == 200
        assert upstream.received[-2].headers["Authorization"] == "Bearer made-up-second-key"

        changed = configuration(upstream.url, agents={"support": {"models": []}})
        cluster.install(home, local_values(changed) | {"policy": {"files": {"orders.rego": RULE}}})
        sidecar.reload(lambda: local.update(cluster.config_maps(home), rotated))
        assert sidecar.post(CHAT, prompt()).reasons == ["MODEL_NOT_GRANTED"]
        eventually(lambda: sidecar.get("/crm/orders/13").status == 403)
        assert sidecar.get("/crm/orders/7").status == 200
        assert local.probe(sidecar, "livenessProbe") == 200  # The new ports are for new pods.
        assert "made-up-second-key" not in sidecar.everything_written()


def test_the_gateway_drains_a_long_stream_and_the_console_gets_its_record(cluster, upstream, tmp_path):
    home, own_port = cluster.namespace("fleet"), free_port()
    budget = {"support": {"budget": {"daily": 1000}}}
    config = configuration(
        upstream.url, models=PRICED, agents=budget, upstreams={"crm": {"listen": own_port}}
    )
    values = local_values(config, gateway={"enabled": True}, redis={"url": "${REDIS_URL}"})
    values["injection"] = {"enabled": False}

    def local(name, secrets):
        template = cluster.get(f"/apis/apps/v1/namespaces/{home}/deployments/sidegate-{name}")["spec"][
            "template"
        ]
        for claim in [each for each in template["spec"]["volumes"] if "persistentVolumeClaim" in each]:
            cluster.get(
                f"/api/v1/namespaces/{home}/persistentvolumeclaims/{claim['persistentVolumeClaim']['claimName']}"
            )
        made = cluster.create(pod_of(template), home, is_dry=True)
        service = cluster.get(f"/api/v1/namespaces/{home}/services/sidegate-{name}")["spec"]
        assert service["selector"].items() <= made["metadata"]["labels"].items()
        addresses = [f"{POD_ADDRESS}:{each['port']}" for each in service["ports"]]
        return LocalPod(tmp_path / name, made, cluster.config_maps(home), secrets), addresses, made["spec"]

    @upstream.responds
    def slowly(exchange):
        if not (exchange.body and exchange.json.get("stream")):
            return exchange.reply(Reply(["Hello"]))
        exchange.begin_stream()
        for event in chat_events(Reply(["Tick. "] * 20), with_usage=True):
            exchange.write(event)
            time.sleep(b"Tick" in event)
        return exchange.end_stream()

    with Redis() as redis:
        secrets = {"sidegate": SECRETS["sidegate"] | {"REDIS_URL": redis.url}}
        cluster.install(home, values)
        gateway, (data, crm), spec = local("gateway", secrets)
        # The two pods share this machine's address.
        cluster.install(home, values | local_values(config.replace(str(own_port), str(free_port()))))
        console, (admin,), _ = local("console", secrets)
        with (
            console.running("collector") as collector,
            console.sidegate() as fleet,
            gateway.sidegate() as pod_,
        ):
            assert pod_.post(CHAT, prompt(), address=data).status == 401
            assert pod_.get("/orders/7", KEY, address=crm).status == 200
            stream = pod_.open("POST", CHAT, prompt(stream=True), KEY, address=data).getresponse()
            heard = read_until(stream, b"Tick")

            pod_.process.terminate()
            eventually(lambda: gateway.probe(pod_, "readinessProbe") == 503)
            late = pod_.post(CHAT, prompt(), KEY, address=data)
            assert (late.status, late.headers["Connection"]) == (200, "close")
            heard += stream.read()
            assert (heard.count(b"Tick"), heard.endswith(b"[DONE]\n\n")) == (20, True)
            assert pod_.process.wait(spec["terminationGracePeriodSeconds"]) == 0

            trace = f"/api/audit/traces/{stream.headers['X-Sidegate-Request-Id']}"
            (record,) = eventually(lambda: fleet.get(trace, ADMIN, address=admin).json.get("records"))
            assert (record["outcome"], record["cost"]) == ("ok", "0.019")
            assert fleet.metric("sidegate_budget_remaining", agent="support") == pytest.approx(
                1000 - 2 * 0.019
            )
            assert not redis.client.keys("*leases*")
            assert verify(pod_.audit_dir).problems == verify(fleet.audit_dir).problems == []
        assert collector.wait(TIMEOUT) == 0

    for path in ("autoscaling/v2/horizontalpodautoscalers", "policy/v1/poddisruptionbudgets"):
        group, _, kind = path.rpartition("/")
        cluster.get(f"/apis/{group}/namespaces/{home}/{kind}/sidegate-gateway")
    policies = cluster.get(f"/apis/networking.k8s.io/v1/namespaces/{home}/networkpolicies")["items"]
    assert [each["metadata"]["name"] for each in policies] == ["sidegate-console", "sidegate-gateway"]


def test_monitors_and_alerts_are_made_where_the_cluster_has_their_kinds(cluster):
    home, values = cluster.namespace("watched"), {"injection": {"enabled": False}}
    values["monitoring"] = {"labels": {"release": "prometheus"}}
    cluster.install(home, values)
    assert len(cluster.config_maps(home)["sidegate-dashboards"]) == 3
    group, anything = (
        "monitoring.coreos.com",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    path = f"/apis/{group}/v1/namespaces/{home}"
    for kind in ("PodMonitor", "PrometheusRule"):
        plural = f"{kind.lower()}s"
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        kinds = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        cluster.create(
            kinds | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec | {"versions": [version]}}
        )
        eventually(lambda plural=plural: cluster.call("GET", f"{path}/{plural}")[0] == 200)

    def made():  # Discovery lags a little behind.
        cluster.install(home, values)
        found = [cluster.get(f"{path}/{each}")["items"] for each in ("podmonitors", "prometheusrules")]
        return all(found) and found

    monitors, (rules,) = eventually(made)
    assert [each["spec"]["podMetricsEndpoints"][0]["port"] for each in monitors] == ["sidegate-admin"] * 2
    assert {each["metadata"]["labels"]["release"] for each in (*monitors, rules)} == {"prometheus"}
    assert rules["spec"] == yaml.safe_load((clusters.CHART / "alerts/rules.yaml").read_text())

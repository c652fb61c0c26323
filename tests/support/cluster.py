"""A real kube-apiserver and etcd on loopback. With no kubelet and no controllers, nothing in it ever runs."""

import http.client
import json
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.programs import ROOT, eventually, free_port, program
from tests.support.redis_servers import certificate_in

CHART = ROOT / "helm"
_TOKEN = "made-up-cluster-token"
_WITH_POLICIES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


def helm(*arguments, values=None, check=True):
    done = subprocess.run(
        [program("helm"), *map(str, arguments), *["--values=-"] * (values is not None)],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or not done.returncode, done.stdout + done.stderr
    return done


def rendered(values, *flags):
    """Returns the chart's rendered objects, by kind and name."""
    text = helm("template", "sidegate", CHART, *flags, values=values).stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


class Cluster:
    def __init__(self, folder):
        self.port, self.certificate = free_port(), certificate_in(folder)
        self._trust = ssl.create_default_context(cafile=self.certificate)
        self.kubeconfig = folder / "kubeconfig"
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": self.certificate}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def call(self, method, path, body=None):
        """Returns the status of a request to the API server, and the object or the text."""
        headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "application/json"}
        with closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=self._trust)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            is_json = "json" in response.headers.get("Content-Type", "")
            return response.status, json.load(response) if is_json else response.read()

    def get(self, path):
        status, found = self.call("GET", path)
        assert status == 200, found
        return found

    def attempt(self, manifest, namespace=None, *, is_dry=False):
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path = f"{group}{f'/namespaces/{namespace}' * bool(namespace)}/{kind}s?fieldValidation=Strict"
        return self.call("POST", path + "&dryRun=All" * is_dry, manifest)

    def create(self, manifest, namespace=None, **options):
        status, made = self.attempt(manifest, namespace, **options)
        assert status == 201, made["message"]
        return made

    def namespace(self, name, level="restricted"):
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, name)
        return name

    def helm(self, *arguments, **options):
        return helm(*arguments, "--kubeconfig", self.kubeconfig, **options)

    def install(self, namespace, values, chart=CHART, release="sidegate", **options):
        flags = ("--install", "--namespace", namespace)
        return self.helm("upgrade", release, chart, *flags, values=values, **options)

    def config_maps(self, namespace):
        found = self.get(f"/api/v1/namespaces/{namespace}/configmaps")["items"]
        return {each["metadata"]["name"]: each.get("data", {}) for each in found}

    def is_ready(self):
        with suppress(OSError):
            return self.call("GET", "/readyz")[0] == 200
        return False


@contextmanager
def running(folder, *, has_mutating_policies=True):
    cluster, client, peer = Cluster(folder), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{_TOKEN},admin,1,system:masters\n")
    (folder / "accounts.pem").write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    etcd = {
        "data-dir": "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    server = {
        "etcd-servers": client,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": cluster.port,
        "endpoint-reconciler-type": "none",
        "tls-cert-file": cluster.certificate,
        "tls-private-key-file": cluster.certificate,
        "token-auth-file": "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://cluster.invalid",
        "service-account-key-file": "accounts.pem",
        "service-account-signing-key-file": "accounts.pem",
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    with ExitStack() as stack, (folder / "log").open("w") as log:
        for name, settings, more in (
            ("etcd", etcd, ()),
            ("kube-apiserver", server, _WITH_POLICIES * has_mutating_policies),
        ):
            command = [program(name), *(f"--{key}={value}" for key, value in settings.items()), *more]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
        eventually(lambda: process.poll() is not None or cluster.is_ready(), 120)
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        yield cluster

"""A product's manifests, and the configuration that governs it."""

import re
from copy import deepcopy

import yaml

from tests.support.programs import ROOT
from tests.support.sidecar import base_configuration

LABEL = "sidegate/agent"
RULE = 'package sidegate\n\ndeny contains "Not this order." if input.action.arguments.id == "13"\n'
SECRETS = {
    "sidegate": {"OPENAI_API_KEY": "made-up-first-key\n", "SIDEGATE_ADMIN_TOKEN": "made-up-admin-token"}
}
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_OWN_ENV = [
    {"name": "OPENAI_API_KEY", "valueFrom": {"secretKeyRef": {"name": "old", "key": "openai"}}},
    {"name": "ORDERS_URL", "value": "$(CRM_URL)/orders"},
]


def configuration(url="http://127.0.0.1:9", **sections):
    """Returns the configuration as text, which is how the chart takes a file."""
    upstreams = {
        "openai": {"api_key": "${OPENAI_API_KEY}"},
        "crm": {"env": "CRM_URL"},
        "gemini": {"kind": "gemini", "url": url, "api_key": "${GEMINI_API_KEY:-made-up-gemini-key}"},
    }
    config = base_configuration(url, upstreams=upstreams | sections.pop("upstreams", {}), **sections)
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def pod(agent="support", *, is_bare=False, **spec):
    def container(name, **members):
        return {"name": name, "image": "product:1", "securityContext": deepcopy(_RESTRICTED), **members}

    own = {"containers": [container("app")]}
    if not is_bare:
        own = {
            "initContainers": [container("migrate")],
            "containers": [container("app", env=deepcopy(_OWN_ENV)), container("worker")],
            "volumes": [{"name": "cache", "emptyDir": {}}],
            "imagePullSecrets": [{"name": "theirs"}],
        }
    labels = {"app": "product"} | ({LABEL: agent} if agent else {})
    metadata = {"name": "product", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": own | spec}


def template_of(pod):
    return {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}


def pod_of(template):
    metadata = {"name": "made", "labels": template["metadata"]["labels"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def deployment(pod):
    spec = {"selector": {"matchLabels": {"app": "product"}}, "template": template_of(pod)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "product"}, "spec": spec}


def documented(language):
    """Returns the first example in this language from the Kubernetes guide."""
    return re.search(
        rf"```{language}\n(.*?)```", (ROOT / "docs/guides/kubernetes.md").read_text(), re.DOTALL
    )[1]

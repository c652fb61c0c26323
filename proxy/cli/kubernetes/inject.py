"""`sidegate inject` adds the sidecar to the pods in Kubernetes manifests."""

import base64
import logging
import re
import sys
from argparse import Namespace
from pathlib import Path

import yaml

from adapters.json_text import JsonObject
from proxy.cli import yaml_text
from proxy.cli.kubernetes import manifests
from proxy.cli.kubernetes.manifests import Manifest
from proxy.cli.kubernetes.pod import LABEL, OVERRIDES_FILE, Injection
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.schema import Config
from proxy.config.sections.pins import DEFAULT_PIN_FILE
from proxy.config.validation import key_strength
from proxy.policy import compiler

log = logging.getLogger(__name__)

_SHARED_WITH_THE_PRODUCT = ("hostNetwork", "hostPID", "shareProcessNamespace")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_KEY = re.compile(r"[\w.-]+", re.ASCII)


def inject(arguments: Namespace) -> int:
    source = source_of(arguments)
    # The built-in configuration allows everything, and would replace a namespace's own.
    if source.file is None:
        raise CommandError("there is no sidegate.yaml here; name the pods' configuration with --config")
    try:
        loaded = loader.load_for_review(source)
        names = arguments.image, arguments.name, arguments.secret
        injection = Injection(loaded.config, *names, loaded.key_variables(), arguments.bind_host)
        _require_fixed_ports(injection.config)
        _require_strong_admin_credentials(loaded, arguments.bind_host)
        given = _read(arguments.file)
        namespaces = _inject_all(given, injection, arguments.agent)
        if not arguments.no_config_maps:
            given = _with_config_maps(given, namespaces, _config_maps(injection, source, arguments.files))
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}") from None
    sys.stdout.buffer.write(manifests.written(given).encode())
    return 0


def _read(file: str) -> list[Manifest]:
    try:
        return manifests.read(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
    except ValueError as error:
        raise CommandError(f"{file}: {error}") from None


def _require_strong_admin_credentials(loaded: loader.Loaded, bind_host: str) -> None:
    """Refuses a guessable admin credential.

    A pod's admin port is open to the cluster, so its sidecar would not start with one.
    """
    config = loaded.config
    in_a_pod = config.admin.model_copy(
        update={"listen": config.admin.listen._replace(host=bind_host.strip("[]"))}
    )
    if problems := list(key_strength.errors(config.model_copy(update={"admin": in_a_pod}))):
        raise loaded.document.error(problems)


def _require_fixed_ports(config: Config) -> None:
    addresses = [config.listen, config.admin.listen, *(each.listen for each in config.upstreams.values())]
    if any(each.port < 1024 for each in addresses if each):
        raise CommandError("in a pod, each `listen` needs a fixed port from 1024 up")


def _inject_all(given: list[Manifest], injection: Injection, agent: str | None) -> set[str | None]:
    """Adds the sidecar to each pod that has the agent's label, and returns the namespaces of those pods."""
    namespaces = set()
    for owner, pod in (each for manifest in given for each in manifest.pods()):
        if agent and not pod.text("metadata", "labels", LABEL):
            pod.set(["metadata", "labels", LABEL], agent)
        if (label := pod.text("metadata", "labels", LABEL)) is not None:
            spec = pod.at("spec")
            assert spec is not None
            if why := _obstacle(injection.config, label, spec):
                raise CommandError(f"{owner.text('kind')} {owner.text('metadata', 'name')}: {why}")
            _inject(spec, injection)
            namespaces.add(owner.text("metadata", "namespace"))
    if not namespaces:
        raise CommandError(
            f"no pod here has the label {LABEL}; add it to the pod's template, or pass --agent"
        )
    return namespaces


def _obstacle(config: Config, agent: str, spec: Manifest) -> str | None:
    """Returns why the sidecar cannot be added to this pod, or None if it can."""
    if agent not in config.agents:
        return f"there is no agent {agent!r}; choose from: {', '.join(config.agents)}"
    if not _LABEL_VALUE.fullmatch(agent):
        return (
            f"{agent!r} cannot be a label's value; name the agent with ASCII letters, digits, dots and dashes"
        )
    for key in _SHARED_WITH_THE_PRODUCT:
        if (spec.text(key) or "").lower() in ("true", "yes", "y", "on"):
            return (
                f"with {key}, others could reach the sidecar's port or keys; turn it off or use the gateway"
            )
    return None


def _inject(spec: Manifest, injection: Injection) -> None:
    for container in (*spec.each("initContainers"), *spec.each("containers")):
        container.put_first("env", injection.env([each.text("name") for each in container.each("env")]))
    spec.put_first("initContainers", [injection.sidecar()])
    spec.put_first("volumes", injection.volumes())


def _config_maps(injection: Injection, source: loader.Source, others: list[Path]) -> dict[str, JsonObject]:
    content, settings = loader.content_of(source), injection.config.policy
    if any(each.encode() in content for each in injection.config.secrets()):
        log.warning(
            "The configuration holds a secret, which goes into a ConfigMap; write ${NAME} in its place."
        )
    own = {each.name: each.read_bytes() for each in others}
    for path in _files_named_in(injection.config):
        if path.is_relative_to(source.folder) and (path.parent != source.folder or path.name not in own):
            name = path.relative_to(source.folder)
            raise CommandError(
                f"the configuration names {name}; keep it beside that, and give it with --file"
            )
    overrides = injection.overrides()
    if pins := injection.config.pins.loaded:  # It is named, so that a pod cannot start without it.
        own[DEFAULT_PIN_FILE], overrides["pins"] = pins.path.read_bytes(), {"file": DEFAULT_PIN_FILE}
    own |= {"sidegate.yaml": content, OVERRIDES_FILE: yaml_text.dump(overrides).encode()}
    rules = (
        {settings.bundle.name: settings.bundle.read_bytes()}
        if settings.bundle
        else compiler.user_files(settings)
    )
    return {f"{injection.name}-config": _data(own), f"{injection.name}-policy": _data(rules)}


def _files_named_in(config: Config) -> list[Path]:
    certificates = [config.state.tls, *([config.audit.stream.tls] if config.audit.stream else [])]
    wsdls = [Path(each.wsdl) for each in config.upstreams.values() if each.wsdl and "://" not in each.wsdl]
    return list(
        filter(None, [config.policy.shadow, *wsdls, *(path for tls in certificates for _, path in tls)])
    )


def _data(files: dict[str, bytes]) -> JsonObject:
    members: JsonObject = {}
    for name, content in files.items():
        if not _KEY.fullmatch(name):
            raise CommandError(
                f"a ConfigMap cannot hold {name!r}: it has no folders, and its names are ASCII "
                "without spaces. Rename the file, or make a bundle with `sidegate policy build`"
            )
        try:
            members.setdefault("data", {})[name] = content.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            members.setdefault("binaryData", {})[name] = base64.b64encode(content).decode()
    return members


def _with_config_maps(
    given: list[Manifest], namespaces: set[str | None], contents: dict[str, JsonObject]
) -> list[Manifest]:
    """Returns the manifests with the ConfigMaps, which follow any Namespace and replace earlier ones."""
    made = []
    for namespace in sorted(namespaces, key=str):
        for name, members in contents.items():
            metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
            node = yaml_text.node_of(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **members}
            )
            assert isinstance(node, yaml.MappingNode)
            made.append(Manifest(node))
    replaced = set(map(_identity, made))
    kept = [each for each in given if _identity(each) not in replaced]
    return sorted([*made, *kept], key=lambda each: each.text("kind") != "Namespace")


def _identity(manifest: Manifest) -> tuple[str | None, ...]:
    return manifest.text("kind"), manifest.text("metadata", "namespace"), manifest.text("metadata", "name")

"""Does for Sidegate's containers what a kubelet would, with folders in place of mounts."""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import SIDEGATE, eventually
from tests.support.sidecar import Sidecar


def publish(folder, files):
    """Publishes files as a ConfigMap's or a Secret's volume does: by swapping one symlink."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, text in files.items():
        (version / name).write_text(text)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class LocalPod:
    def __init__(self, folder, pod, config_maps, secrets):
        self._folder, self._pod = folder, pod
        spec = pod["spec"]
        self.containers = {each["name"]: each for each in spec.get("initContainers", []) + spec["containers"]}
        mounts = self.containers["sidegate"]["volumeMounts"]
        self._places = {each["mountPath"]: folder / each["name"] for each in mounts}
        for place in self._places.values():
            place.mkdir(parents=True)
        self.update(config_maps, secrets)

    def update(self, config_maps, secrets):
        for volume in self._pod["spec"]["volumes"]:
            if source := volume.get("configMap"):
                files = config_maps[source["name"]].items()
                local = {name: self._local(text) if "overrides" in name else text for name, text in files}
                publish(self._folder / volume["name"], local)
            elif (source := volume.get("secret")) and volume["name"] == "sidegate-secrets":
                publish(self._folder / volume["name"], secrets[source["secretName"]])

    def _local(self, text):
        return re.sub("|".join(self._places), lambda match: str(self._places[match[0]]), text)

    def env_of(self, name):
        env = {}
        for each in self.containers[name].get("env", []):
            if path := each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath"):
                env[each["name"]] = self._pod["metadata"]["labels"][path.split("'")[1]]
            else:
                env[each["name"]] = self._local(_expanded(each.get("value", ""), env))
        return env

    def _command_of(self, name):
        container, env = self.containers[name], self.env_of(name)
        assert container["volumeMounts"][:5] == self.containers["sidegate"]["volumeMounts"][:5]
        return Path(self._local(container["workingDir"])), [_expanded(e, env) for e in container["args"]], env

    @contextmanager
    def sidegate(self, **options):
        """Starts the pod's sidecar, and returns it once its startup probe has passed."""
        folder, (verb, *flags), env = self._command_of("sidegate")
        assert verb == "serve"
        sidecar = Sidecar(folder, None, env=env, flags=flags, **options)
        sidecar.audit_dir = self._places["/var/lib/sidegate"] / "audit"
        try:
            eventually(lambda: self.probe(sidecar, "startupProbe") == 200)
            yield sidecar
        finally:
            sidecar.finish()

    @contextmanager
    def running(self, name):
        folder, arguments, env = self._command_of(name)
        with subprocess.Popen([SIDEGATE, *arguments], cwd=folder, env=os.environ | env) as process:
            try:
                yield process
            finally:
                process.terminate()

    def probe(self, sidecar, kind):
        """Returns a probe's status at the pod's own address, which is not the data port's."""
        asked = self.containers["sidegate"][kind]["httpGet"]
        return sidecar.get(asked["path"], address=f"{POD_ADDRESS}:{asked['port']}").status


POD_ADDRESS = "127.0.0.2"


def _expanded(text, env):
    return re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)

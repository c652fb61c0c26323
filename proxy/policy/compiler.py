"""Turns the stock Rego and a user's own into a WebAssembly module, through `opa`."""

import codecs
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import policies
from proxy.config.schema import Policy
from proxy.policy.decision import PolicyError

ENTRYPOINT = "sidegate/decision"
_DATA_FILES = ("data.json", "data.yaml", "data.yml")
_OUR_PACKAGE = re.compile(rb"^\s*package\s+sidegate\b", re.MULTILINE)
_OPA_TIMEOUT = 60

Files = dict[str, bytes]


@dataclass(frozen=True)
class Module:
    wasm: bytes
    data: bytes = b"{}"
    argument_names: tuple[str, ...] = ()

    @property
    def revision(self) -> str:
        return hashlib.sha256(self.wasm + self.data).hexdigest()[:12]


def user_files(settings: Policy) -> Files:
    """What a policy is built from, besides the stock Rego. A change in it calls for a reload."""
    try:
        if settings.bundle:
            return {"bundle": settings.bundle.read_bytes()}
        return _files_in(settings.dir) if settings.dir else {}
    except OSError as error:
        raise PolicyError(f"{error.filename}: {error.strerror}; correct the path under `policy`") from None


def stock_files() -> Files:
    return _files_in(policies.SOURCES)


def _files_in(folder: Path) -> Files:
    files: Files = {}
    for path in sorted(folder.iterdir()):
        # Dot names are editors' swap files, and the second copy in a Kubernetes ConfigMap.
        if path.name.startswith(".") or path.name.endswith("_test.rego"):
            continue
        if path.is_dir():
            files |= {f"{path.name}/{name}": content for name, content in _files_in(path).items()}
        elif path.suffix == ".rego" or path.name in _DATA_FILES:
            files[path.name] = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    return files


def module_for(settings: Policy, files: Files) -> Module:
    if settings.bundle:
        return _unpack(files["bundle"], str(settings.bundle))
    if not files:
        return Module(policies.MODULE.read_bytes())
    if not any(_OUR_PACKAGE.search(content) for content in files.values()):
        raise PolicyError(f"{settings.dir}: no UTF-8 .rego file has `package sidegate`, so none would apply")
    try:
        return build(files)
    except PolicyError as error:
        raise PolicyError(f"{settings.dir}: {error}") from None


def build(files: Files) -> Module:
    stock = {f"_stock/{name}": content for name, content in stock_files().items()}
    with tempfile.TemporaryDirectory(prefix="sidegate-policy-") as scratch:
        # File names end up in the module. Relative ones keep the build reproducible.
        root = Path(scratch, "rules")
        for name, content in (stock | files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        _opa(
            root, "build", "--target", "wasm", "--entrypoint", ENTRYPOINT, "--output", "../bundle.tar.gz", "."
        )
        module = _unpack(Path(scratch, "bundle.tar.gz").read_bytes(), "the built bundle")
        dependencies = _opa(root, "deps", "--format", "json", "--data", ".", "data.sidegate.decision")
    return Module(module.wasm, module.data, _argument_names(dependencies))


def _opa(folder: Path, *arguments: str) -> str:
    program = shutil.which("opa")
    if program is None:
        raise PolicyError("compiling rules needs `opa` on PATH; or use `policy.bundle` or `policy.opa`")
    try:
        done = subprocess.run(
            [Path(program).absolute(), *arguments],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_OPA_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PolicyError(f"`opa {arguments[0]}` did not run to its end: {error}") from None
    if done.returncode:
        raise PolicyError(f"the rules do not compile:\n{(done.stdout + done.stderr).strip()}")
    return done.stdout


def _argument_names(dependencies: str) -> tuple[str, ...]:
    names = set()
    for reference in json.loads(dependencies).get("base") or []:
        steps = [term["value"] for term in reference]
        if steps[:3] == ["input", "action", "arguments"] and steps[3:] and reference[3]["type"] == "string":
            names.add(steps[3])
    return tuple(sorted(names))


def _unpack(bundle: bytes, name: str) -> Module:
    found = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(bundle)) as archive:
            for member in archive:
                if member.isfile() and (file := archive.extractfile(member)):
                    found[member.name.lstrip("./")] = file.read()
    except (tarfile.TarError, EOFError):
        raise PolicyError(
            f"{name}: not a bundle; make one with `opa build -t wasm -e {ENTRYPOINT}`"
        ) from None
    if "policy.wasm" not in found:
        raise PolicyError(f"{name}: it has no policy.wasm; build it with `opa build -t wasm -e {ENTRYPOINT}`")
    return Module(found["policy.wasm"], found.get("data.json", b"{}"))

"""Turns the stock Rego and a user's own into a WebAssembly module, through `opa`."""

import codecs
import hashlib
import io
import json
import logging
import re
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, replace
from itertools import product, takewhile
from pathlib import Path

import policies
from proxy.config.schema import Policy
from proxy.policy.decision import PolicyError

log = logging.getLogger(__name__)

ENTRYPOINT = "sidegate/decision"
_DATA_FILES = ("data.json", "data.yaml", "data.yml")
_TOWARDS_ARGUMENTS = re.compile(rb"\binput\b(?!\.(?:user|agent|context|redaction|action\.(?!arguments)\w))")
_PACKAGE = re.compile(rb"^\s*package\s+([\w.]+)", re.MULTILINE)
_VERDICT_RULE = re.compile(rb"^(?:default\s+)?(allow|deny)\b", re.MULTILINE)
_OPA_TIMEOUT = 60

Files = dict[str, bytes]


@dataclass(frozen=True)
class Module:
    wasm: bytes
    data: bytes = b"{}"
    argument_paths: tuple[tuple[str, ...], ...] = ()
    revision: str = ""
    reads_arguments: bool = True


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
    # Of the sources: `opa build` orders several files at random.
    sources = hashlib.sha256(policies.MODULE.read_bytes() + repr(sorted(files.items())).encode())
    reads = bool(settings.bundle) or any(map(may_read_arguments, files.values()))
    return replace(_module(settings, files), revision=sources.hexdigest()[:12], reads_arguments=reads)


def may_read_arguments(source: bytes) -> bool:
    """False only if each mention of `input` spells out a path that leads elsewhere."""
    return _TOWARDS_ARGUMENTS.search(source) is not None


def _module(settings: Policy, files: Files) -> Module:
    if settings.bundle:
        return _unpack(files["bundle"], str(settings.bundle))
    if not files:
        if settings.dir:
            log.warning("%s has no .rego file, so only the stock policy applies.", settings.dir)
        return Module(policies.MODULE.read_bytes())
    if not any(_PACKAGE.findall(content)[:1] == [b"sidegate"] for content in files.values()):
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
    _check_verdicts_count(files, dependencies)
    return Module(module.wasm, module.data, _argument_paths(dependencies))


def _check_verdicts_count(files: Files, dependencies: str) -> None:
    """An `allow` or a `deny` that the decision never reads would look as if it protected something."""
    references = json.loads(dependencies).get("virtual") or []
    used = [".".join(str(term["value"]) for term in reference[1:]) + "." for reference in references]
    for name, content in files.items():
        for package, rule in product(_PACKAGE.findall(content)[:1], _VERDICT_RULE.findall(content)):
            path = f"{package.decode()}.{rule.decode()}"
            if not any(each.startswith(f"{path}.") for each in used):
                raise PolicyError(f"{name}: `{path}` has no effect; add to `deny` in `package sidegate`")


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


def _argument_paths(dependencies: str) -> tuple[tuple[str, ...], ...]:
    paths = set()
    for reference in json.loads(dependencies).get("base") or []:
        names = takewhile(lambda term: term["type"] == "string", reference[3:])
        if [term["value"] for term in reference[:3]] == ["input", "action", "arguments"]:
            paths.add(tuple(term["value"] for term in names))
    return tuple(sorted(filter(None, paths)))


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

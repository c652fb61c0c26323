"""The Dockerfile's steps, in a clean virtual environment and without a container."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from tests.deploy.products import RULE
from tests.support.programs import ROOT, free_port, program
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, base_configuration, prompt

pytestmark = pytest.mark.installs
DOCKERFILE = (ROOT / "Dockerfile").read_text()
_, OPA, BUILD, FINAL = re.split(r"(?m)^(?=FROM )", DOCKERFILE)
NO_BYTECODE = {"PIP_COMPILE": "0", "PYTHONDONTWRITEBYTECODE": "1"}
"""Compiling every extra would be half of the test's time."""


def steps(stage):
    return [line.split(" ", 1) for line in stage.splitlines() if line and not line.startswith("#")]


def pins(name):
    return set(re.findall(r"(?m)^[\w.-]+==\S+", (ROOT / "requirements" / name).read_text()))


def test_it_has_the_versions_that_are_tested():
    assert pins("image.txt")
    assert pins("image.txt") <= pins("dev.txt")
    assert (
        re.search(r"opa:([\d.]+)", OPA)[1]
        == re.search(r"opa=([\d.]+)", (ROOT / "scripts/programs.sh").read_text())[1]
    )
    assert re.search(r"pip==\S+", BUILD)[0] in (ROOT / "Makefile").read_text()
    assert ["USER", "65532:65532"] in steps(FINAL)


def test_the_build_backend_and_all_that_it_needs_are_pinned():
    assert "--build-constraint requirements/build.txt" in BUILD
    assert pins("build.txt") <= pins("dev.txt")
    needed = {
        re.match(r"[\w-]+", each)[0] for each in ["hatchling", *requires("hatchling")] if ";" not in each
    }
    assert needed <= {each.partition("==")[0] for each in pins("build.txt")}


def test_what_it_installs_serves_and_writes_only_where_it_may(upstream, tmp_path):
    root, source, sent = tmp_path / "root", tmp_path / "src", (ROOT / ".dockerignore").read_text().split()

    def local(text):
        return re.sub(
            r"/opt/sidegate|/var/lib/sidegate|/usr/local/bin|/tmp", lambda at: f"{root}{at[0]}", text
        )

    source.mkdir()
    for verb, rest in steps(BUILD):
        if verb == "COPY":
            *names, target = rest.split()
            for name in names:
                assert f"!{name}" in sent
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif verb == "RUN":
            env = os.environ | NO_BYTECODE | {"PATH": f"{Path(sys.executable).resolve().parent}:{os.defpath}"}
            del env["PYTHONDONTWRITEBYTECODE"]  # Each step would compile pip again.
            subprocess.run(
                local(rest), shell=True, cwd=source, env=env, check=True, stdout=subprocess.DEVNULL
            )
    shutil.rmtree(source)
    (wheel,) = root.glob("opt/sidegate/lib/*/site-packages/sidegate-*/WHEEL")
    assert "==".join(re.search(r"Generator: (\S+) (\S+)", wheel.read_text()).groups()) in pins("build.txt")

    for folder in ("usr/local/bin", "tmp", "etc/mine"):
        (root / folder).mkdir(parents=True)
    (root / "usr/local/bin/opa").symlink_to(program("opa"))
    (root / "etc/mine/orders.rego").write_text(RULE)
    config = base_configuration(
        upstream.url, policy={"dir": "mine"}, agents={"support": {"models": ["gpt-*"]}}
    )
    config["state"] = {"dir": local("/var/lib/sidegate")}
    (root / "etc/sidegate.yaml").write_text(json.dumps(config))
    final = dict(steps(FINAL))
    env = dict(local(rest).split("=") for verb, rest in steps(FINAL) if verb == "ENV")
    env |= NO_BYTECODE | {"XDG_CACHE_HOME": "", "TMPDIR": local("/tmp"), "PYTHONPATH": ""}
    env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    (entry,), (verb,) = json.loads(final["ENTRYPOINT"]), json.loads(final["CMD"])
    assert verb == "serve"

    def read_only():
        files = (each for folder in ("opt", "etc", "usr") for each in (root / folder).rglob("*"))
        return {each: each.lstat().st_mtime_ns for each in files}

    before, flags = read_only(), ["--config", root / "etc/sidegate.yaml", *FREE_PORTS]
    sidecar = Sidecar(Path(local(final["WORKDIR"])), None, env=env, flags=flags, program=entry)
    try:
        assert sidecar.admin("/readyz").status == 200
        assert (sidecar.get("/crm/orders/7").status, sidecar.get("/crm/orders/13").status) == (200, 403)
        assert sidecar.post(CHAT, prompt(model="gpt-4o")).status == 200
        assert sidecar.metric("sidegate_cost_total") > 0
        assert str(root) in Path(f"/proc/{sidecar.process.pid}/cmdline").read_text()
    finally:
        sidecar.finish()
    assert (sidecar.process.returncode, "No spans" in sidecar.log, read_only()) == (0, False, before)

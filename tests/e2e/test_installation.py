"""Sidegate installed outside the checkout, with no `opa` on PATH."""

import shutil
import subprocess
import sys

import pytest

from tests.support.programs import ROOT
from tests.support.sidecar import CHAT, FREE_PORTS, command, prompt

pytestmark = pytest.mark.installs
PIP = [sys.executable, "-m", "pip", "--quiet"]


def call(*arguments, cwd):
    return subprocess.run(arguments, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Returns a copy of the work tree as one commit, so that uncommitted edits are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Snapshot"]):
        call(*git, *arguments, cwd=copy)
    return copy


@pytest.fixture(params=["wheel", "git URL"])
def installed(request, repository, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("installed"), f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "--target",
            "wheel",
            "--directory",
            folder,
            cwd=repository,
        )
        (source,) = folder.glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    # As constraints, the pins choose versions and cannot make up for a dependency that is not declared.
    pins = ["--constraint", ROOT / "requirements/runtime.txt"]
    call(*PIP, "--python", "venv/bin/python", "install", "--no-compile", *pins, source, cwd=folder)
    return folder / "venv/bin/sidegate"


def test_serve_and_demo_work(installed, start, upstream, tmp_path):
    for name in ("proxy", "adapters", "policies"):  # A product may have packages with the same names.
        (tmp_path / f"{name}.py").write_text("raise ImportError('this belongs to the product')")
    env = {"PATH": str(installed.parent), "PYTHONPATH": str(tmp_path)}

    done = command("demo", "--once", *FREE_PORTS, cwd=tmp_path, env=env, program=installed)
    assert (done.returncode, done.stderr) == (0, "")
    assert "the chain verifies" in done.stdout

    upstream.replies("13800138000")
    wanted = {"OPENAI_BASE_URL": upstream.url, "OTEL_EXPORTER_OTLP_ENDPOINT": upstream.url}
    sidecar = start(None, env=env | wanted, program=installed)
    assert "extra `otel` is not installed" in sidecar.log
    assert sidecar.admin("/readyz").status == 200
    assert b"*******8000" in sidecar.post(CHAT, prompt()).body
    assert command("init", cwd=tmp_path, env=env, program=installed).returncode == 0

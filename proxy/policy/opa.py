"""Runs the `opa` on PATH, on a copy of the rules."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from proxy.policy.decision import PolicyError

_TIMEOUT = 60


@contextmanager
def workspace(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Yields a temporary folder with these files. Its parent is scratch space too."""
    with tempfile.TemporaryDirectory(prefix="sidegate-policy-") as scratch:
        root = Path(scratch, "rules")
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        yield root


def run(folder: Path, *arguments: str, timeout: float = _TIMEOUT) -> subprocess.CompletedProcess[str]:
    program = shutil.which("opa")
    if program is None:
        raise PolicyError("compiling rules needs `opa` on PATH; or use `policy.bundle` or `policy.opa`")
    try:
        return subprocess.run(
            [Path(program).absolute(), *arguments],
            cwd=folder,  # File names end up in a module. Relative ones keep the build reproducible.
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PolicyError(f"`opa {arguments[0]}` did not run to its end: {error}") from None


def output(folder: Path, *arguments: str) -> str:
    done = run(folder, *arguments)
    if done.returncode:
        raise PolicyError(f"the rules do not compile:\n{(done.stdout + done.stderr).strip()}")
    return done.stdout

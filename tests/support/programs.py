"""The real programs that tests use, and the environment that they get."""

import os
import re
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SIDEGATE = str(Path(sys.executable).with_name("sidegate"))
_INHERITED = re.compile(
    r"(OPENAI|ANTHROPIC|AZURE_OPENAI|GOOGLE|GEMINI|LANGSMITH|LANGCHAIN|OTEL|SIDEGATE)_.*|.*_API_KEY|.*_PROXY",
    re.IGNORECASE,
)
skips_programs = False
"""Whether pytest was given `--no-programs`, as by `make check`."""


def clear_provider_variables():
    for name in list(filter(_INHERITED.fullmatch, os.environ)):
        del os.environ[name]
    os.environ["XDG_CACHE_HOME"] = str(ROOT / ".tools/cache")  # Where the price list is kept.
    os.environ["PATH"] += f"{os.pathsep}{ROOT / '.tools/bin'}"


def program(name):
    """Returns the path of a program such as Redis. Skips the test without it, or under `--no-programs`."""
    if skips_programs:
        pytest.skip(f"needs {name}, so it is not a unit test")
    if path := shutil.which(name):
        return path
    message = f"{name} is missing: put it on PATH, or run `make programs`"
    return pytest.fail(message) if os.environ.get("CI") == "true" else pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=30):
    """Returns the condition's first true value. The deadline is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value

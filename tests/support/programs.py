"""The real programs that tests use, and the environment that they get."""

import os
import re
import secrets
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SIDEGATE = str(Path(sys.executable).with_name("sidegate"))
_INHERITED = re.compile(
    r"(OPENAI|ANTHROPIC|AWS|AZURE|GOOGLE|GEMINI|GCE|CLOUDSDK|CLOUD_ML|IDENTITY|IMDS|MSI|LANGSMITH|LANGCHAIN"
    r"|OTEL|SIDEGATE)_.*|.*_API_KEY|.*_PROXY",
    re.IGNORECASE,
)
_UNASSIGNED_PORTS = range(12_000, 32_000)
_MAX_CLAIMS = 200
_claims = []
NO_CLOUD_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": os.devnull,
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
"""The variables that keep the clouds' libraries from a developer's logins and from the metadata services."""
skips_programs = False
"""Whether pytest was given `--no-programs`, as by `make check`."""


def clear_provider_variables():
    for name in list(filter(_INHERITED.fullmatch, os.environ)):
        del os.environ[name]
    os.environ.update(NO_CLOUD_LOOKUPS)
    os.environ["XDG_CACHE_HOME"] = str(ROOT / ".tools/cache")  # Where the price list is kept.
    os.environ["PATH"] += f"{os.pathsep}{ROOT / '.tools/bin'}"


def program(name):
    """Returns the path of a program such as Redis. Skips the test without it, or under `--no-programs`."""
    if skips_programs:
        pytest.skip(f"needs {name}, so it is not a unit test")
    path = shutil.which(name)
    require(path, name, "put it on PATH, or run `make programs`")
    return path


def require(is_there, name, remedy="run `make programs`"):
    """Skips the test if something that it needs is not there. In CI that is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing: {remedy}")


def free_port():
    """Returns a TCP port that stays free until the test listens on it.

    The kernel gives none of these numbers to a connection or to a listener on port 0. Other test processes
    skip the number while this one holds the UDP port that shares it.
    """
    while True:
        address = ("127.0.0.1", secrets.choice(_UNASSIGNED_PORTS))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MAX_CLAIMS:
            _claims.pop(0).close()
        return address[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=30, *, pause=0.01):
    """Returns the condition's first true value. The deadline is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return value

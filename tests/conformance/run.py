"""Runs the official MCP conformance suite against each server, directly and through `sidegate serve`.

Fails if a check passes directly and not through the proxy. Run it with `make test-conformance`.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support import mcp_server
from tests.support.programs import ROOT, clear_provider_variables, eventually, free_port, is_listening
from tests.support.sidecar import Sidecar

HOME = ROOT / ".tools/conformance"
RESULTS = HOME / "results"
PACKAGES = HOME / "node_modules"
NODE = str(PACKAGES / "node/bin/node")
EVERYTHING = [NODE, str(PACKAGES / "@modelcontextprotocol/server-everything/dist/index.js")]
SUITES = {
    "2025": ("@modelcontextprotocol/conformance", "--suite", "all"),
    "2026": ("conformance-2026", "--requirements", "2026-07-28"),
}

Checks = dict[str, str | None]
"""For each check, None if it passed, and otherwise why not."""


class Server(NamedTuple):
    start: Callable[[], AbstractContextManager[str]]
    """Gives the URL. Each run starts afresh, so that none sees what another left."""
    stdio: dict[str, list[str]]
    """Its command, by revision. The suite speaks only HTTP, so this is compared with the server's URL."""


@contextmanager
def launched(command: list[str]) -> Iterator[str]:
    """Starts a command that serves /mcp on $PORT, and yields its URL."""
    port = free_port()
    env = os.environ | {
        "PORT": str(port),
        "PATH": f"{Path(NODE).parent}{os.pathsep}{os.environ['PATH']}",
        "NODE_OPTIONS": f"--import={Path(__file__).with_name('loopback.mjs').as_uri()}",
    }
    with (RESULTS / "servers.log").open("a") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        eventually(lambda: is_listening(port) or process.poll() is not None)
        table = subprocess.check_output(["ss", "-Hltn", f"sport = :{port}"], text=True)
        addresses = {row.split()[3] for row in table.splitlines()}
        if addresses != {f"127.0.0.1:{port}"}:
            sys.exit(
                f"{shlex.join(command)} must listen on 127.0.0.1:$PORT alone, not {addresses or 'nowhere'}"
            )
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With its children: tsx and npm serve from one.
        process.wait()


@contextmanager
def python_server() -> Iterator[str]:
    with mcp_server.mcp_server() as running:
        yield running.url


@contextmanager
def given(server: str) -> Iterator[str]:
    if re.match("https?://", server):
        yield server
    else:
        with launched(shlex.split(server)) as url:
            yield url


def run_suite(revision: str, url: str, folder: Path) -> Checks:
    package, *selection = SUITES[revision]
    folder.mkdir(exist_ok=True)
    command = [NODE, str(PACKAGES / package / "dist/index.js"), "server", "--url", url, *selection]
    with (folder / "suite.txt").open("w") as log:  # Its status says only that some check failed.
        subprocess.run([*command, "--output-dir", folder], stdout=log, stderr=log, timeout=900)
    checks: Checks = {}
    for file in sorted(folder.glob("*/checks.json")):
        scenario = re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name)
        seen: Counter[str] = Counter()
        for check in json.loads(file.read_text()):
            if check["status"] in ("SUCCESS", "FAILURE", "WARNING"):
                name = f"{scenario}: {check['id']}"
                seen[name] += 1  # A scenario may use one id for several checks.
                why = None if check["status"] == "SUCCESS" else check.get("errorMessage") or check["status"]
                checks[f"{name} #{seen[name]}"] = why
    if not checks:
        sys.exit(f"The suite ran no check: see {folder / 'suite.txt'}")
    return checks


def through(upstream: dict[str, object], endpoint: str, revision: str, folder: Path) -> Checks:
    folder.mkdir()
    config = {
        "default_agent": "suite",
        "agents": {"suite": {"tools": ["*"]}},
        "upstreams": {"files": {"kind": "mcp"} | upstream},
    }
    sidecar = Sidecar(folder, config)
    try:
        return run_suite(revision, sidecar.url + endpoint, folder)
    finally:
        sidecar.finish()


def score(checks: Checks) -> str:
    return f"{list(checks.values()).count(None)}/{len(checks)}"


def compare(name: str, server: Server, revision: str) -> list[str]:
    """Prints the server's rows, and returns the checks that the proxy lost."""
    with server.start() as url:
        direct = run_suite(revision, url, RESULTS / f"{name}-{revision}-direct")
    with server.start() as url:
        proxied = {"http": through({"url": url}, "/files", revision, RESULTS / f"{name}-{revision}-http")}
    if command := server.stdio.get(revision):
        folder = RESULTS / f"{name}-{revision}-stdio"
        proxied["stdio"] = through({"command": command}, "/files", revision, folder)
    losses = []
    for transport, checks in proxied.items():
        lost = [check for check, why in direct.items() if why is None and checks.get(check, "") is not None]
        row(name, revision, transport, score(direct), score(checks), len(lost))
        losses += [f"{name} {revision} {transport}, {each}: {checks.get(each, 'not run')}" for each in lost]
    return losses


def row(*cells: object) -> None:
    print("".join(f"{cell!s:12}" for cell in cells).rstrip(), flush=True)


def main() -> int:
    servers = {
        # It predates 2026. Its HTTP transport refuses every such request, and so passes the checks that
        # expect an error, while its stdio transport serves them: the one is no baseline for the other.
        "everything": Server(
            partial(launched, [*EVERYTHING, "streamableHttp"]), {"2025": [*EVERYTHING, "stdio"]}
        ),
        "python": Server(python_server, dict.fromkeys(SUITES, mcp_server.COMMAND)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="use only this one: a URL, or a command that serves /mcp on $PORT")
    parser.add_argument("--revision", choices=SUITES, help="run only this revision's suite")
    options = parser.parse_args()
    if options.server:
        servers = {"given": Server(partial(given, options.server), {})}

    clear_provider_variables()
    shutil.rmtree(RESULTS, ignore_errors=True)
    RESULTS.mkdir()
    row("server", "revision", "upstream", "direct", "proxied", "lost")
    losses = [
        loss
        for name, server in servers.items()
        for revision in ([options.revision] if options.revision else SUITES)
        for loss in compare(name, server, revision)
    ]
    print("", *losses, f"Every check is in {RESULTS.relative_to(ROOT)}.", sep="\n")
    return 1 if losses else 0


if __name__ == "__main__":
    sys.exit(main())

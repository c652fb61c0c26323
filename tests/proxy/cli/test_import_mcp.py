"""`sidegate tools import` from a running MCP server, built on the official SDK."""

import json
import shlex

import pytest
import yaml

from adapters.openapi.mcp_tools import import_listing
from proxy.config import loader
from tests.support.mcp_server import COMMAND, mcp_server
from tests.support.sidecar import command

HINTED = """
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("files")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def readFile(path: str) -> str:
    "Reads ${SECRET}."

@server.tool()
def wipe() -> str:
    "Deletes everything."

server.run("stdio")
"""


@pytest.fixture
def run(tmp_path):
    return lambda *words, **env: command(
        "tools", "import", *words, "--upstream", "files", cwd=tmp_path, env=env
    )


def loaded(tmp_path, printed):
    rest = "upstreams: {files: {kind: mcp, command: [x]}}\nagents: {a: {tools: ['*']}}\n"
    source = loader.Source(tmp_path / "x.yaml", {"SECRET": "leaked"}, content=(rest + printed).encode())
    return loader.load(source).config.tools


@pytest.mark.parametrize("legacy_only", [False, True], ids=["2026", "2025"])
def test_a_server_is_imported_by_its_url_and_no_tool_is_called(run, tmp_path, legacy_only):
    with mcp_server(legacy_only=legacy_only) as server:
        done = run(server.url)
    tool = loaded(tmp_path, done.stdout)["files.read"]
    assert (tool.description, tool.parameters["required"]) == ("Reads one note.", ["path"])
    assert (list(tool.returns["properties"]), server.calls) == (["path", "text"], [])


def test_a_configured_upstream_is_asked_with_its_credentials_and_needs_no_others(run, tmp_path):
    with mcp_server() as server:
        files = {"kind": "mcp", "url": server.url, "auth": {"type": "bearer", "token": "${TOKEN}"}}
        other = {"kind": "http", "url": "${NOT_SET}"}
        (tmp_path / "sidegate.yaml").write_text(
            yaml.safe_dump({"upstreams": {"files": files, "other": other}})
        )
        done = run("--json", TOKEN="made-up")
    assert "files.wipe_notes" in json.loads(done.stdout)["tools"]
    assert {headers["authorization"] for _, headers in server.requests} == {"Bearer made-up"}


def test_a_hint_lowers_a_permission_only_when_the_operator_accepts_it(run, tmp_path):
    started_by = shlex.join([COMMAND[0], "-c", HINTED])
    done = run("--command", started_by)
    tools = loaded(tmp_path, done.stdout)
    assert {name: tool.permission for name, tool in tools.items()} == dict.fromkeys(tools, "execution")
    assert tools["files.readFile"].description == "Reads ${SECRET}."
    assert done.stdout.count("permission: execution  # the server suggests read_only") == 1
    assert "files.readFile: the server suggests read_only" in done.stderr
    tools = loaded(tmp_path, run("--command", started_by, "--accept-read-only").stdout)
    assert [tool.permission for tool in tools.values()] == ["read_only", "execution"]


def test_one_bad_entry_costs_no_other():
    listing = [
        {"name": "bad", "inputSchema": {"properties": {"a": {"$ref": "#/gone"}}}},
        {"name": "Find files", "annotations": {"readOnlyHint": "true"}, "outputSchema": 7},
        {"name": "find_files", "inputSchema": {"properties": {"inner": {"$ref": "#"}}}},
        {"name": "find_files"},
    ]
    imported = import_listing(listing, "files", "files")
    remote_names = {name: tool.get("remote_name") for name, tool in imported.tools.items()}
    assert remote_names == {"files.find_files_2": "Find files", "files.find_files": None}
    assert [origin.label for origin, _ in imported.skipped] == ["bad", "find_files"]
    assert imported.hinted_read_only == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no `mcp` upstream files"),
        (["--command", "./no-such-program"], "no-such-program"),
        (["--command", "'open"], "cannot be split"),
        (["api.yaml", "--command", "x"], "only one of them"),
        (["api.yaml", "--accept-read-only"], "is for an MCP server"),
    ],
)
def test_a_source_that_cannot_be_used_is_named(run, words, cause):
    done = run(*words)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_url_that_is_no_mcp_server_gets_advice(run, upstream):
    assert "download the document" in run(f"{upstream.url}/openapi.yaml").stderr
    assert upstream.received == []
    done = run(f"{upstream.url}/docs")
    assert (done.returncode, "download the document" in done.stderr) == (1, True)

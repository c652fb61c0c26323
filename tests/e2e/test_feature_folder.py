"""A new folder adds checks, a command, an admin route and a gauge, with no edit outside it."""

import shutil

from tests.support.programs import ROOT
from tests.support.sidecar import Sidecar, base_configuration, command

FILES = {
    "__init__.py": "",
    "config_checks.py": """
from proxy.config.document import Problem

def warnings(config):
    yield Problem(("agents",), "the census counts them")
""",
    "admin.py": """
from proxy.admin_support.api import json_response
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Role, Route, TenantScope

async def count(process, access, request):
    return json_response({"agents": len(process.generation.config.agents)})

ROUTES = (Route("GET", "/api/census", "census", Role.ADMIN, TenantScope.SHARED, count),)

def gauges(generation):
    yield gauge("census", "Agents.", ["of"], {("agents",): len(generation.config.agents)})
""",
    "cli.py": """
from proxy.cli_support.flags import ADMIN, add

def add_commands(commands):
    add(commands, "census", "proxy.features.census.cli:show", "count the agents", ADMIN)

def show(arguments):
    from proxy.cli_support.admin_client import call_admin_api

    print(call_admin_api(arguments, "GET", "census")["agents"])
    return 0
""",
}


def test_its_files_are_found_by_their_names(tmp_path, upstream):
    source = tmp_path / "source"
    for package in ("sidegate", "proxy", "adapters", "policies"):
        shutil.copytree(ROOT / package, source / package)
    (source / "proxy/features/census").mkdir()
    for name, text in FILES.items():
        (source / "proxy/features/census" / name).write_text(text)
    config = base_configuration(upstream.url, admin={"token": "made-up-admin-token"})
    env, agents = {"PYTHONPATH": str(source)}, len(config["agents"])
    sidecar = Sidecar(tmp_path, config, env=env)
    try:
        assert "agents: the census counts them" in sidecar.log
        assert sidecar.metric("sidegate_census", of="agents") == agents
        shown = command("census", "--url", sidecar.admin_address, cwd=tmp_path, env=env)
        assert shown.stdout == f"{agents}\n", shown.stderr
        assert sidecar.admin("/api/census").code == "UNAUTHENTICATED"
    finally:
        sidecar.finish()

"""Every reader of the audit log says when it is incomplete, and `export` fails."""

import shutil

import pytest

from proxy.admin.routes import ROUTES
from proxy.admin_support.routes import Recorded
from tests.support import console, redis_servers
from tests.support.console import stated
from tests.support.damaged_logs import DAMAGES, written
from tests.support.endpoints import ADMIN, bearer
from tests.support.sidecar import CHAT, command, prompt

WARNING = "The audit log is incomplete"
configuration = console.configuration


@pytest.fixture(scope="module")
def request_id(sidecar, shared_upstream):
    shared_upstream.replies("Hello")
    return [sidecar.record(sidecar.post(CHAT, prompt(), stated("mei"))) for _ in range(6)][-1]["request_id"]


@pytest.mark.parametrize(
    "damage", ["cut in half", "three records removed", "the segments emptied", "every file emptied"]
)
def test_an_export_fails_and_leaves_nothing(tmp_path, damage):
    change, words = DAMAGES[damage]
    change(written(tmp_path / "log"))
    for flags in (["--csv"], ["--output", "calls.jsonl"]):
        result = command("audit", "export", "--log", "log", *flags, cwd=tmp_path)
        assert (result.returncode, result.stdout, words in result.stderr) == (1, "", True), result.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["log"]


def test_what_is_left_is_exported_on_request(tmp_path):
    DAMAGES["three records removed"][0](written(tmp_path / "log"))
    result = command(
        "audit", "export", "--log", "log", "--allow-incomplete", "--output", "calls", cwd=tmp_path
    )
    assert (result.returncode, WARNING in result.stderr) == (0, True)
    assert len((tmp_path / "calls").read_text().splitlines()) == 127


@pytest.mark.parametrize(
    "line",
    [
        *("audit list", "audit show {}", "audit show req_lost", "audit report --json", "audit archive"),
        *("policy explain {}", "policy suggest", "policy replay --against sidegate.yaml"),
    ],
)
def test_each_command_warns_of_an_incomplete_log_and_of_no_other(sidecar, request_id, tmp_path, line):
    arguments = line.format(request_id).split()
    assert WARNING not in command(*arguments, cwd=sidecar.folder).stderr
    shutil.copy(sidecar.file, tmp_path)
    DAMAGES["three records removed"][0](shutil.copytree(sidecar.audit_dir, tmp_path / ".sidegate/audit"))
    result = command(*arguments, cwd=tmp_path)
    assert f"{WARNING}: " in result.stderr
    assert result.returncode == ("req_lost" in line)


def test_the_collector_warns_of_its_folder(tmp_path):
    DAMAGES["cut in half"][0](written(tmp_path / "log"))
    with redis_servers.Redis() as redis:
        (tmp_path / "sidegate.yaml").write_text(f"state: {{redis: '{redis.url}'}}\naudit: {{stream: true}}\n")
        assert WARNING in command("audit", "collect", "--once", "--log", "log", cwd=tmp_path).stderr


def test_each_route_that_reads_the_log_says_so_and_gives_a_tenant_no_details(start, upstream):
    sidecar = start(configuration(upstream.url))
    upstream.replies("Hello")
    request_id = sidecar.record(sidecar.post(CHAT, prompt(), stated("mei")))["request_id"]
    recorded = [each.path for each in ROUTES if each.recorded is not Recorded.NEVER]
    of_stores = ("/api/connections", "/api/definitions")
    targets = [each.replace("([^/]+)", request_id) for each in recorded if each not in of_stores]
    assert [sidecar.admin(each, ADMIN).json.get("incomplete") for each in targets] == [None] * 6
    (sidecar.audit_dir / "0000000a.head").write_text(f"{3:020d} {'a' * 64}\n")
    for target in targets:
        assert "records 1 to 3 are missing" in sidecar.admin(target, ADMIN).json["incomplete"]
    assert WARNING in sidecar.admin("/api/audit/traces/req_lost", ADMIN).error["message"]
    shown = sidecar.admin("/api/audit/calls", bearer("ada", roles=["auditor"], tenant="acme")).json[
        "incomplete"
    ]
    assert (WARNING in shown, "0000000a" in shown) == (True, False)

"""A new guard that checks or wraps tool calls, or reads their results, acts on every path as it is."""

import json
import shutil

import pytest

from tests.support import endpoints
from tests.support.programs import ROOT, eventually
from tests.support.sidecar import CHAT, Sidecar, prompt

WRAPPER = """
from proxy.core.feature import Feature
from proxy.errors import ProxyError

class Wrapper(Feature):
    async def around_tool(self, flow, permit, proceed):
        when = permit.request.arguments.get("refuse")
        if when != "before":
            response = await proceed(flow, permit)
        if when:
            raise ProxyError.denied("action", "WRAPPED", "No.")
        return response

FEATURE = Wrapper
"""
READER = """
from proxy.core.feature import Feature
from proxy.errors import ProxyError

class Reader(Feature):
    async def on_result(self, flow, attempt, result):
        if "forbidden" in str(result().content):
            raise ProxyError.denied("action", "READ", "No.")

FEATURE = Reader
"""
CHECKER = """
from pathlib import Path

from proxy.core.feature import Feature
from proxy.errors import ProxyError

class Checker(Feature):
    async def check_tool_call(self, flow, tool, arguments):
        if "unless" in arguments and Path(arguments["unless"]).exists():
            raise ProxyError.denied("action", "CHECKED", "The file exists.")

FEATURE = Checker
"""
MOUNT, TOOL_API = endpoints.ENDPOINTS["mount"], endpoints.ENDPOINTS["tool API to HTTP"]
OBSERVED = {"X-Sidegate-Key": "sg-observed-key"}


@pytest.fixture(scope="module")
def sidecar(shared_upstream, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for package in ("sidegate", "proxy", "adapters", "policies"):
        shutil.copytree(ROOT / package, source / package)
    for name, text in {"wrapper": WRAPPER, "reader": READER, "checker": CHECKER}.items():
        (folder := source / "proxy/features" / name).mkdir()
        (folder / "__init__.py").touch()
        (folder / "feature.py").write_text(text)
    config = endpoints.tools_configuration(
        shared_upstream.url,
        {"note": {"idempotent": True}, "risky": {"requires_confirmation": True}},
        agents={"observed": {"key": "sg-observed-key", "mode": "observe", "tools": ["crm.*"]}},
    )
    running = Sidecar(tmp_path_factory.mktemp("sidecar"), config, env={"PYTHONPATH": str(source)})
    yield running
    running.finish()


@pytest.mark.parametrize("name", endpoints.ENDPOINTS)
def test_it_reads_the_result_at_every_endpoint(sidecar, upstream, name):
    endpoint = endpoints.ENDPOINTS[name]
    endpoints.serve(upstream, lambda _, respond: respond({"text": "forbidden"}), as_events=endpoint.as_events)
    assert endpoint.call(sidecar, "note", {}, {}).reasons == ["READ"]


@pytest.mark.parametrize("name", endpoints.ENDPOINTS)
def test_it_checks_a_call_before_a_person_is_asked(sidecar, upstream, name):
    endpoint = endpoints.ENDPOINTS[name]
    endpoints.serve(upstream, lambda _, respond: respond({}), as_events=endpoint.as_events)
    assert endpoint.call(sidecar, "risky", {"unless": "/"}, {}).reasons == ["CHECKED"]


def test_it_checks_a_call_in_a_models_response(sidecar, upstream):
    upstream.replies(calls=[("crm_risky", {"unless": "/"})])
    tools = [{"type": "function", "function": {"name": "crm_risky"}}]
    message = sidecar.post(CHAT, prompt(tools=tools)).json["choices"][0]["message"]
    assert not message.get("tool_calls")
    assert "The file exists." in message["content"]


def test_it_checks_a_call_again_after_its_approval(sidecar, upstream, tmp_path):
    endpoints.serve(upstream, lambda _, respond: respond({}))
    arguments = {"unless": str(tmp_path / "closed")}
    approval = TOOL_API.call(sidecar, "risky", arguments, {}).response.headers["X-Sidegate-Approval-Id"]
    (tmp_path / "closed").touch()
    endpoints.decide(sidecar, approval)
    eventually(
        lambda: any(each.get("reasons") == [{"code": "CHECKED"}] for each in sidecar.records(approval))
    )
    assert not upstream.received


def test_it_wraps_an_approved_call_whose_caller_no_longer_waits(sidecar, upstream):
    endpoints.serve(upstream, lambda _, respond: respond({}))
    approval = TOOL_API.call(sidecar, "risky", {"refuse": "before"}, {}).response.headers[
        "X-Sidegate-Approval-Id"
    ]
    endpoints.decide(sidecar, approval)
    (sent,) = eventually(
        lambda: [
            each
            for each in sidecar.records(approval)
            if each.get("door") == "approvals" and "outcome" in each
        ]
    )
    assert (sent["outcome"], sent.get("reasons")) == ("refused", [{"code": "WRAPPED"}])
    assert not upstream.received


@pytest.mark.parametrize("when", ["before", "after"])
def test_its_refusal_is_only_recorded_for_an_observed_agent(sidecar, upstream, when):
    endpoints.serve(upstream, lambda _, respond: respond({"id": 1}))
    ending = MOUNT.call(sidecar, "note", {"refuse": when}, OBSERVED)
    assert (ending.data, len(upstream.received)) == ({"id": 1}, 1)
    assert "WRAPPED" in json.dumps(sidecar.record(ending.response)["observed"])


def test_a_failure_of_the_call_itself_stands_for_an_observed_agent(sidecar, upstream):
    upstream.sends(b"{}", 500)
    assert (TOOL_API.call(sidecar, "note", {}, OBSERVED).code, len(upstream.received)) == (
        "UPSTREAM_FAILED",
        1,
    )

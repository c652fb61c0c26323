"""A role for approvers hides tools from a product that names no user, and Sidegate says so."""

import json
from urllib.parse import unquote

import pytest
import yaml

from proxy.authorization.hidden_tools import HEADER, MAX_HEADER_LENGTH
from proxy.config.schema import Config
from proxy.config.validation import role_checks
from tests.support import endpoints
from tests.support.sdks import EVERY_API, OPENAI
from tests.support.sidecar import CHAT, base_configuration, command, merged, prompt, routed_configuration


def configuration(url):
    config = merged(routed_configuration(url), endpoints.tools_configuration(url, {"write": {}}))
    changes = {
        "roles": {"approver": {"level": "admin"}},
        "agents": {"support": {"tools": ["crm.*", "files.*", "edit"]}},
    }
    return merged(config, changes)


def test_check_and_the_start_up_log_name_the_agent_and_its_tools(sidecar):
    named = "crm.refund, crm.write, files.write, "
    named += "every undeclared tool that matches 'crm.*' or 'files.*' or 'edit'"
    for text in (command("check", cwd=sidecar.folder).stderr, sidecar.log):
        (line,) = [each for each in text.splitlines() if "`roles` has no `default`" in each]
        assert "agents.support" in line
        assert f"hidden from it: {named};" in line


@pytest.mark.parametrize(
    "changes",
    [
        {"roles": {"default": {"level": "read_only"}}},
        {"mode": "observe"},
        {"agents": {"a": {"level": "read_only"}}},
        {"agents": {"a": {"require_jwt": True}}},
        {"agents": {"a": {"tools": ["look"]}}},
        {"agents": {"a": {"deny_tools": ["*"]}}},
    ],
)
def test_an_agent_that_loses_nothing_unawares_gets_no_warning(changes):
    tools = {"look": {"permission": "read_only"}, "save": {}}
    given = {"roles": {"approver": {"level": "admin"}}, "agents": {"a": {"tools": ["*"]}}, "tools": tools}
    counts = [
        len(list(role_checks.warnings(Config.model_validate(each))))
        for each in (given, merged(given, changes))
    ]
    assert counts == [1, 0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_header_lists_them_as_the_request_named_them(sidecar, upstream, api, stream):
    tools, path = api.tools("edit", "crm_get_order", "crm_refund"), api.path
    if repr(api) == "gemini":
        body = {"contents": [{"parts": [{"text": "Hi"}]}], "tools": tools}
        path = path.replace("generateContent", "streamGenerateContent?alt=sse") if stream else path
    else:
        body = ({"model": "small", "input": "Hi"} if repr(api) == "responses" else prompt()) | {
            "tools": tools,
            "stream": stream,
        }
    response = sidecar.post(path, body)
    assert (response.status, response.headers[HEADER]) == (200, "edit, crm_refund")


def test_audit_list_names_them_and_a_call_without_any_has_no_header(sidecar, upstream):
    hiding, plain = (
        sidecar.post(CHAT, prompt(tools=OPENAI.tools(*each)))
        for each in (["edit", "crm_refund"], ["crm_get_order"])
    )
    request_id = sidecar.record(hiding)["request_id"]
    (row,) = [
        each
        for each in command("audit", "list", cwd=sidecar.folder).stdout.splitlines()
        if request_id in each
    ]
    assert (row.endswith("2 hidden; hidden: edit, crm.refund"), HEADER in plain.headers) == (True, False)


def test_the_header_is_encoded_and_bounded(sidecar, upstream):
    names = ["查询, +1 more", *(f"tool_{'x' * 50}_{n}" for n in range(100))]
    value = sidecar.post(CHAT, prompt(tools=OPENAI.tools(*names))).headers[HEADER]
    *shown, rest = value.split(", ")
    assert value.isascii()
    assert len(value) <= MAX_HEADER_LENGTH
    assert (list(map(unquote, shown)), rest) == (names[: len(shown)], f"+{len(names) - len(shown)} more")


@pytest.mark.parametrize(
    ("path", "as_events", "hidden"),
    [
        ("/tools", False, "crm.refund, crm.write, files.write"),
        ("/mcp", False, "crm.refund, crm.write, files.write"),
        ("/files", False, "files.write"),
        ("/files", True, "files.write"),
    ],
)
def test_a_list_names_what_it_leaves_out_of_the_agents_own_tools(sidecar, upstream, path, as_events, hidden):
    endpoints.serve(upstream, None, listed=["write"], as_events=as_events)
    response = sidecar.get(path) if path == "/tools" else endpoints.rpc(sidecar, path, "tools/list")
    assert ", ".join(each["name"] for each in sidecar.record(response)["tools_hidden"]) == hidden
    assert response.headers[HEADER] == hidden


def test_suggest_neither_grants_nor_declares_an_output_tool(start, upstream):
    sidecar = start(base_configuration(upstream.url, mode="observe"))
    upstream.replies(calls=[("final_result", {"total": 3}), ("lookup", {})])
    sidecar.record(sidecar.post(CHAT, prompt(tools=OPENAI.tools("final_result", "lookup"))))
    done = command("policy", "suggest", cwd=sidecar.folder)
    assert "lookup" in yaml.safe_load(done.stdout)["agents"]["support"]["tools"]
    assert "final_result" not in json.dumps([done.stdout, done.stderr])

"""What each format finds in a request, and how it hides tools."""

import pytest

from adapters.errors import Malformed
from adapters.formats.contract import PathParams
from adapters.providers import PROVIDERS
from tests.support.sdks import ANTHROPIC, OPENAI
from tests.support.sidecar import prompt

CHAT, MESSAGES = PROVIDERS["openai"].chat_format, PROVIDERS["anthropic"].chat_format


def read(wire_format, body):
    return wire_format.read_request(body, PathParams())


def test_chat_tools_are_found_wherever_they_are_declared():
    tools = [*OPENAI.tools("stock"), {"type": "custom", "custom": {"name": "sql"}}, {"type": "code_runner"}]
    request = read(
        CHAT,
        prompt(tools=tools, functions=[{"name": "old"}], web_search_options={}, models=["large"], user="u1"),
    )
    assert request.tools == ["stock", "sql", "code_runner", "old", "web_search"]
    assert (request.models, request.end_user) == (["small", "large"], "u1")


def test_messages_tools_and_models_are_found_wherever_they_are_declared():
    addition = {"type": "tool_addition", "tool": {"definition": {"name": "late"}}}
    body = prompt(
        tools=[
            {"type": "advisor_20260301", "name": "advisor", "model": "wise"},
            {"type": "browser_toolset_20260801"},
            {"type": "mcp_toolset", "mcp_server_name": "files"},
        ],
        mcp_servers=[{"name": "files"}],
        fallbacks=[{"model": "large"}],
        metadata={"user_id": "u1"},
        messages=[{"role": "system", "content": [addition]}],
    )
    request = read(MESSAGES, body)
    assert request.tools == ["advisor", "browser", "mcp.files", "mcp.files"]
    assert (request.models, request.pinned_tools) == (["small", "large", "wise"], ["late"])
    assert request.end_user == "u1"
    assert read(MESSAGES, prompt(fallbacks="default")).models == ["small", "*"]


def test_the_history_shows_steps_tools_and_failures():
    chat = [{"role": "assistant", "tool_calls": OPENAI.tools("stock", "clock")}]
    messages = [
        {"role": "assistant", "content": [{"type": "tool_use", "name": "stock"}]},
        {"role": "user", "content": [{"type": "tool_result", "is_error": True}]},
    ]
    seen = read(CHAT, prompt(messages=chat)).history
    assert (seen.tools_used, seen.steps) == (["stock", "clock"], 1)
    seen = read(MESSAGES, prompt(messages=messages)).history
    assert (seen.tools_used, seen.steps, seen.failures) == (["stock"], 1, 1)


def allowed(*names):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": OPENAI.tools(*names)}}


@pytest.mark.parametrize(
    ("api", "choice", "expected"),
    [
        (OPENAI, "required", "required"),
        (OPENAI, OPENAI.tools("stock")[0], OPENAI.tools("stock")[0]),
        (OPENAI, OPENAI.tools("wipe")[0], "auto"),
        (OPENAI, allowed("stock", "wipe"), allowed("stock")),
        (OPENAI, allowed("wipe"), "none"),
        (ANTHROPIC, {"type": "any"}, {"type": "any"}),
        (ANTHROPIC, {"type": "tool", "name": "stock"}, {"type": "tool", "name": "stock"}),
        (ANTHROPIC, {"type": "tool", "name": "wipe"}, {"type": "auto"}),
    ],
)
def test_tool_choice_stays_valid_when_a_tool_is_hidden(api, choice, expected):
    body = prompt(tools=api.tools("wipe", "stock"), tool_choice=choice)
    PROVIDERS[api.name].chat_format.hide_tools(body, {"wipe"})
    assert body == prompt(tools=api.tools("stock"), tool_choice=expected)


def test_hiding_the_last_tool_removes_what_needs_tools():
    chat = prompt(tools=OPENAI.tools("wipe"), tool_choice="required", parallel_tool_calls=True)
    chat |= {"functions": [{"name": "wipe"}], "function_call": {"name": "wipe"}, "web_search_options": {}}
    messages = prompt(tools=ANTHROPIC.tools("wipe"), tool_choice={"type": "any"}, mcp_servers=[{"name": "a"}])
    CHAT.hide_tools(chat, {"wipe", "web_search"})
    MESSAGES.hide_tools(messages, {"wipe", "mcp.a"})
    assert chat == messages == prompt()


@pytest.mark.parametrize("wire_format", [CHAT, MESSAGES], ids=lambda each: each.name)
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"Model": "large"}, "'Model' must be written 'model'"),
        ({"TOOLS": []}, "'TOOLS'"),
        ({"tool\u017f": []}, "must be written 'tools'"),
        ({"tools": [{"name": "stock", "Name": "wipe"}]}, "'Name'"),
        ({"model": "small "}, "without padding"),
        ({"model": "small\nlarge"}, "printable"),
        ({"model": None}, "needs a 'model'"),
        ({"model": ["small"]}, "must be a string"),
        ({"stream": "true"}, "true or false"),
        ({"tools": {"name": "wipe"}}, "list of objects"),
        ({"tools": [{}]}, "each tool"),
        ({"messages": ["Hi"]}, "list of objects"),
    ],
)
def test_a_request_that_a_provider_could_read_differently_is_refused(wire_format, members, cause):
    with pytest.raises(Malformed, match=cause):
        read(wire_format, prompt(**members))


def test_a_hidden_tools_cache_breakpoint_moves_to_the_tool_before():
    breakpoint_ = {"cache_control": {"type": "ephemeral"}}
    body = prompt(tools=[{"name": "stock"}, {"name": "wipe", **breakpoint_}])
    MESSAGES.hide_tools(body, {"wipe"})
    assert body["tools"] == [{"name": "stock", **breakpoint_}]

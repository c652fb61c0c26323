"""Reads into the neutral form the parts of a request that Chat Completions and Responses share."""

from adapters.json_text import quote
from adapters.translation.members import Members
from adapters.translation.neutral import Conversation, Media, Output, Tool, Untranslatable

HINTS = (
    "store",
    "metadata",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
)
"""The members that only advise OpenAI's own service, and that translation drops."""
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def read_user(request: Members) -> str:
    older = request.text("user")
    return request.text("safety_identifier") or older


def require_function(tool: Members) -> None:
    """Raises Untranslatable unless the tool, call or choice is of a plain function."""
    if (kind := tool.text("type")) not in ("", "function"):
        raise Untranslatable(f"a tool of type {quote(kind)}")


def read_function(function: Members) -> Tool:
    schema = function.raw("parameters")
    return Tool(function.text("name"), function.text("description"), schema, bool(function.value("strict")))


def read_output(kind: str, schema: Members) -> Output | None:
    """Returns the JSON output that a request asks for, or None for plain text."""
    if kind == "json_schema":
        described = {"description": text} if (text := schema.text("description")) else {}
        return Output(described | schema.raw("schema"), schema.text("name"), bool(schema.value("strict")))
    if kind not in ("", "text", "json_object"):
        raise Untranslatable(f"an output format of type {quote(kind)}")
    return Output() if kind == "json_object" else None


def read_choice(request: Members, into: Conversation, *, nested: bool) -> None:
    """Reads `tool_choice` and `parallel_tool_calls`. Only Chat Completions has `nested` objects in them."""

    def name_in(entry: Members) -> str:
        require_function(entry)
        function = entry.inside("function") if nested else entry
        function.skip("description", "parameters", "strict")  # Some callers repeat the whole definition.
        return function.text("name")

    into.one_call_only = request.value("parallel_tool_calls") is False
    if not isinstance(request.value("tool_choice"), dict):
        into.tool_mode = request.text("tool_choice")
        if into.tool_mode not in ("", "auto", "none", "required"):
            raise Untranslatable(f"the tool choice {quote(into.tool_mode)}")
        return
    choice = request.inside("tool_choice")
    if choice.text("type") != "allowed_tools":
        into.tool_mode, into.forced_tool = "required", name_in(choice)
        return
    allowed = choice.inside("allowed_tools") if nested else choice
    names = [name_in(entry) for entry in allowed.each("tools")]
    into.tool_mode = "required" if allowed.text("mode") == "required" else "auto"
    into.tools = [tool for tool in into.tools if tool.name in names]


def read_file(data: str) -> Media:
    """Returns the document in a `file_data`, which is a data URL or a PDF in bare base64."""
    return (
        Media.at(data, is_document=True)
        if data.startswith("data:")
        else Media("application/pdf", data, "", True)
    )

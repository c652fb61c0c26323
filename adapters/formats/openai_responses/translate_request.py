"""Translates Responses requests into the neutral form."""

from adapters.formats.contract import OWN_MARK
from adapters.formats.openai_common import translate_request as common
from adapters.json_text import JsonObject, quote
from adapters.translation.members import Members
from adapters.translation.neutral import (
    Conversation,
    Media,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Turn,
    Untranslatable,
)


def read(body: JsonObject, into: Conversation) -> None:
    """Reads a Responses request into the conversation. Raises Untranslatable."""
    with Members(body, into.dropped) as request:
        request.skip("model", "stream", "stream_options")
        request.only("truncation", "disabled")
        request.only("background", False)
        request.only("top_logprobs", 0)
        request.only("include", ["reasoning.encrypted_content"])
        request.drop(*common.HINTS)
        into.turns = [Turn("system", [Text(request.text("instructions"))])]
        if isinstance(request.value("input"), str):
            into.turns.append(Turn("user", [Text(request.text("input"))]))
        else:
            into.turns += [_read_item(item) for item in request.each("input")]
        for tool in request.each("tools"):
            common.require_function(tool)
            tool.drop("defer_loading", "output_schema")
            into.tools.append(common.read_function(tool))
        common.read_choice(request, into, nested=False)
        text, reasoning = request.inside("text"), request.inside("reasoning")
        text.drop("verbosity")
        into.output = common.read_output(text.inside("format").text("type"), text.inside("format"))
        if reasoning.text("summary") + reasoning.text("generate_summary"):
            into.dropped.add("reasoning.summary")
        into.effort = reasoning.text("effort")
        into.max_tokens = request.count("max_output_tokens")
        into.sampling = request.numbers("temperature", "top_p")
        into.user = common.read_user(request)


def _read_item(item: Members) -> Turn:
    kind, item_id = item.text("type"), item.text("id")
    item.skip("status", "phase", "parsed_arguments")
    item.only("caller", {"type": "direct"})
    if kind in ("", "message") and (role := item.text("role")) in common.ROLES:
        return Turn(common.ROLES[role], [*_read_content(item, "content")])
    if kind == "function_call":
        return Turn("assistant", [ToolCall(item.text("call_id"), item.text("name"), item.text("arguments"))])
    if kind == "function_call_output":
        item.skip("name")
        return Turn("user", [ToolResult(item.text("call_id"), _read_content(item, "output"))])
    if kind == "reasoning":
        text = "".join(
            part.text
            for key in ("summary", "content")
            for part in _read_content(item, key)
            if isinstance(part, Text)
        )
        origin = item_id.partition(OWN_MARK)[2].partition("_")[2]
        return Turn("assistant", [Reasoning(text, origin)])
    raise Untranslatable(f"an item of type {quote(kind or 'item_reference')}")


def _read_content(item: Members, key: str) -> list[Text | Media]:
    if not isinstance(item.value(key), list):
        return [Text(item.text(key))]
    return [_read_part(part) for part in item.each(key)]


def _read_part(part: Members) -> Text | Media:
    kind = part.text("type")
    part.skip("annotations", "logprobs", "parsed")
    part.drop("detail", "filename", "prompt_cache_breakpoint")
    if kind.endswith("_text") or kind == "refusal":
        return Text(part.text("refusal" if kind == "refusal" else "text"))
    if kind == "input_image":
        return Media.at(part.text("image_url"))
    if kind == "input_file":
        url = part.text("file_url")
        return Media.at(url, is_document=True) if url else common.read_file(part.text("file_data"))
    raise Untranslatable(f"content of type {quote(kind)}")

"""The protocol in each format's request: ids, names, signatures, files, and keys meant for the provider."""

from typing import Any

from adapters.formats.contract import OWN_MARK
from adapters.formats.gemini_generate.fields import snake_case
from adapters.formats.places import (
    ARGUMENTS,
    RESULT,
    Author,
    Rule,
    Shape,
    by_role,
    member_of,
    protocol,
    unless_inline,
)

_NAMED = protocol("name")

# OpenAI Chat Completions, legacy completions and embeddings

_FILE = protocol("file_id", "file_data")
_CHAT_PART = protocol(
    "input_audio", image_url=unless_inline, video_url=unless_inline, audio_url=unless_inline, file=_FILE
)
_FUNCTION_CALL = protocol("name", arguments=ARGUMENTS, input=ARGUMENTS)
_REASONING_DETAIL = protocol("id", "format", "data")


def _unless_signed(shape: Shape) -> Rule:
    def rule(block: Any) -> Shape | None:
        signature = member_of(block, "signature")
        return None if signature and not signature.startswith(OWN_MARK) else shape

    return rule


_CHAT_MESSAGE = protocol(
    "tool_call_id",
    audio=protocol("id", "data"),
    content=_CHAT_PART,
    tool_calls=protocol("id", "extra_content", function=_FUNCTION_CALL, custom=_FUNCTION_CALL),
    function_call=_FUNCTION_CALL,
    reasoning_details=_unless_signed(_REASONING_DETAIL),
    thinking_blocks=_unless_signed(_REASONING_DETAIL),
)
_OF_ANY_OPENAI_REQUEST: tuple[str, ...] = (
    "model",
    "models",
    "moderation",
    "tool_choice",
    "function_call",
    "logit_bias",
)
_OF_ANY_OPENAI_REQUEST += ("seed", "random_seed")
CHAT = protocol(
    *_OF_ANY_OPENAI_REQUEST,
    messages=by_role(_CHAT_MESSAGE),
    tools=protocol("name", function=_NAMED, custom=_NAMED),
    functions=_NAMED,
    response_format=protocol(json_schema=_NAMED),
    prompt=Shape(author="user"),
)

# OpenAI Responses and Conversations

_OF_ANY_ITEM: tuple[str, ...] = (
    "id",
    "call_id",
    "name",
    "namespace",
    "status",
    "encrypted_content",
    "fingerprint",
    "server_label",
)
_OF_ANY_ITEM += ("approval_request_id", "container_id")
_RESPONSES_PART = protocol(
    "file_id",
    "file_data",
    "input_audio",
    "encrypted_content",
    "logprobs",
    image_url=unless_inline,
    audio_url=unless_inline,
)
_ENVIRONMENT = protocol(
    "container_id",
    "file_ids",
    "network_policy",
    skills=protocol("skill_id", "version", "name", "path", "source"),
)
_RESPONSES_TOOL: Shape = protocol(
    "name", "model", "server_label", "server_url", "authorization", "headers", "connector_id", "tunnel_id",
    "container", "vector_store_ids", "allowed_tools", "input_image_mask", "svg", environment=_ENVIRONMENT,
    tools=lambda _: _RESPONSES_TOOL, add=lambda _: _RESPONSES_TOOL, replace=lambda _: _RESPONSES_TOOL,
    definition=lambda _: _RESPONSES_TOOL,
)  # fmt: skip
_RESPONSES_MESSAGE = by_role(protocol(*_OF_ANY_ITEM, content=_RESPONSES_PART, tools=_RESPONSES_TOOL))
_OUTPUT_PART = _RESPONSES_PART._replace(author="result")
_RESPONSES_ITEM = protocol(
    *_OF_ANY_ITEM,
    author="model",
    arguments=ARGUMENTS,
    input=ARGUMENTS,
    action=ARGUMENTS,
    output=lambda output: _OUTPUT_PART if member_of(output, "type") else RESULT,
    results=RESULT,
    result=RESULT,
    outputs=protocol(author="result", url=unless_inline),
    content=_RESPONSES_PART,
    tools=_RESPONSES_TOOL,
)
_VIDEO = protocol(author="result", audio=_RESPONSES_PART, frames=_RESPONSES_PART)
_ITEMS_WITH_FILES = {
    "image_generation_call": protocol(*_OF_ANY_ITEM, "result", author="model"),
    "video_read_call_output": protocol(*_OF_ANY_ITEM, author="model", output=_VIDEO),
}


def _responses_item(item: Any) -> Shape | None:
    if member_of(item, "type") == "reasoning" and member_of(item, "signature"):
        return None
    if isinstance(item, str) or member_of(item, "role"):
        return Shape(author="user") if isinstance(item, str) else _RESPONSES_MESSAGE(item)
    return _ITEMS_WITH_FILES.get(member_of(item, "type"), _RESPONSES_ITEM)


RESPONSES = protocol(
    *_OF_ANY_OPENAI_REQUEST,
    "previous_response_id",
    "conversation",
    input=_responses_item,
    items=_responses_item,
    tools=_RESPONSES_TOOL,
    text=protocol(format=_NAMED),
    prompt=protocol("id", "version"),
)

# Anthropic Messages


def _source(source: Any) -> Shape:
    return _BASE64_SOURCE if member_of(source, "type") == "base64" else _SOURCE


def _block(block: Any) -> Shape | None:
    kind, signature = member_of(block, "type"), member_of(block, "signature")
    is_signed = kind in ("thinking", "compaction") and signature and not signature.startswith(OWN_MARK)
    if is_signed or kind == "redacted_thinking":
        return None
    return _RESULT_BLOCK if kind.endswith("tool_result") else _BLOCK


_BASE64_SOURCE = protocol("media_type", "data")
_SOURCE = protocol("media_type", "file_id", content=_block)
_ANTHROPIC_TOOL = protocol("name", "model", "mcp_server_name", "configs", definition=_NAMED)
_BLOCK = protocol(
    "id", "tool_use_id", "name", "tool_name", "toolset_name", "server_name", "file_id", "signature", "caller",
    "encrypted_content", "encrypted_index", "encrypted_stdout",
    input=ARGUMENTS, source=_source, content=_block, citations=_block, tool=_ANTHROPIC_TOOL,
)  # fmt: skip
_RESULT_BLOCK = _BLOCK._replace(author="result")
MESSAGES = protocol(
    "model",
    "tool_choice",
    "mcp_servers",
    "container",
    "thread",
    "resumption",
    "fallback_credit_token",
    fallbacks=protocol("model"),
    system=_block,
    messages=by_role(protocol(content=_block)),
    tools=_ANTHROPIC_TOOL,
)

# Gemini


def _spelt_both_ways(*whole: str, author: Author | None = None, **members: Rule) -> Shape:
    return protocol(
        *whole,
        *map(snake_case, whole),
        author=author,
        **members | {snake_case(key): rule for key, rule in members.items()},
    )


_GEMINI_CALL = _spelt_both_ways("id", "name", args=ARGUMENTS)
_GEMINI_RESPONSE = _spelt_both_ways(
    "id", "name", author="result", response=RESULT, parts=lambda _: _GEMINI_PART
)
_GEMINI_PART: Shape = _spelt_both_ways(
    "thoughtSignature",
    "inlineData",
    functionCall=_GEMINI_CALL,
    toolCall=_GEMINI_CALL,
    functionResponse=_GEMINI_RESPONSE,
    toolResponse=_GEMINI_RESPONSE,
    codeExecutionResult=RESULT,
)
_GEMINI_CONTENT = protocol(parts=_GEMINI_PART)
GEMINI: Shape = _spelt_both_ways(
    "model",
    "cachedContent",
    "continuationToken",
    "toolConfig",
    contents=by_role(_GEMINI_CONTENT, unstated="user"),
    content=_GEMINI_CONTENT,
    systemInstruction=_GEMINI_CONTENT,
    tools=_spelt_both_ways(
        "mcpServers",
        "retrieval",
        "parallelAiSearch",
        "exaAiSearch",
        googleMaps=_spelt_both_ways("authConfig"),
        functionDeclarations=_NAMED,
    ),
    generateContentRequest=lambda _: GEMINI,
    requests=lambda _: GEMINI,
)

"""Chat Completions requests, to and from the neutral form."""

from adapters.json_text import JsonObject, quote
from adapters.translation.members import Members
from adapters.translation.neutral import (
    Conversation,
    Media,
    Output,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    TranslationTarget,
    Turn,
    Untranslatable,
)

OPENAI_HINTS = (
    "store",
    "metadata",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
)
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_SAMPLING = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")


def read(body: JsonObject, into: Conversation) -> None:
    with Members(body, into.dropped) as request:
        request.skip("model", "stream", "stream_options")
        request.only("n", 1)
        request.only("modalities", ["text"])
        request.only("logprobs", False)
        request.only("top_logprobs", 0)
        request.only("logit_bias", {})
        request.drop(*OPENAI_HINTS, "prediction", "verbosity")
        into.turns = [_read_message(message) for message in request.each("messages")]
        for tool in request.each("tools"):
            require_function(tool)
            into.tools.append(read_function(tool.inside("function")))
        read_choice(request, into, nested=True)
        wanted = request.inside("response_format")
        into.output = read_output(wanted.text("type"), wanted.inside("json_schema"))
        into.max_tokens = min(
            filter(None, map(request.count, ("max_tokens", "max_completion_tokens"))), default=None
        )
        into.stop = request.texts("stop")
        into.sampling = request.numbers(*_SAMPLING, "top_k")
        into.effort = request.text("reasoning_effort")
        into.user = read_user(request)


def read_user(request: Members) -> str:
    older = request.text("user")
    return request.text("safety_identifier") or older


def require_function(tool: Members) -> None:
    if (kind := tool.text("type")) not in ("", "function"):
        raise Untranslatable(f"a tool of type {quote(kind)}")


def read_function(function: Members) -> Tool:
    schema = function.raw("parameters")
    return Tool(function.text("name"), function.text("description"), schema, bool(function.value("strict")))


def read_output(kind: str, schema: Members) -> Output | None:
    if kind == "json_schema":
        described = {"description": text} if (text := schema.text("description")) else {}
        return Output(described | schema.raw("schema"), schema.text("name"), bool(schema.value("strict")))
    if kind not in ("", "text", "json_object"):
        raise Untranslatable(f"an output format of type {quote(kind)}")
    return Output() if kind == "json_object" else None


def read_choice(request: Members, into: Conversation, *, nested: bool) -> None:
    """Responses has the same choices, without the inner objects."""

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


def _read_message(message: Members) -> Turn:
    role, content = message.text("role"), _read_content(message)
    if role == "tool":
        message.skip("name")
        return Turn("user", [ToolResult(message.text("tool_call_id"), content)])
    if role not in ROLES:
        raise Untranslatable(f"a message with the role {quote(role)}")
    message.drop("name", "reasoning_details")
    message.skip("annotations", "parsed")
    message.skip_if_blank("function_call")
    reasoning = [Reasoning(text) for key in ("reasoning_content", "reasoning") if (text := message.text(key))]
    parts: list[Part] = [*reasoning, *content, Text(message.text("refusal"))]
    for call in message.each("tool_calls"):
        require_function(call)
        call.skip("index")
        call.skip_if_blank("custom")
        function = call.inside("function")
        function.skip("parsed_arguments")
        parts.append(ToolCall(call.text("id"), function.text("name"), function.text("arguments")))
    return Turn(ROLES[role], parts)


def _read_content(message: Members) -> list[Text | Media]:
    if not isinstance(message.value("content"), list):
        return [Text(message.text("content"))]
    return [_read_part(part) for part in message.each("content")]


def _read_part(part: Members) -> Text | Media:
    kind = part.text("type")
    part.drop("cache_control", "prompt_cache_breakpoint")
    if kind in ("text", "refusal"):
        return Text(part.text(kind))
    if kind == "image_url":
        part.inside(kind).drop("detail")
        return Media.at(part.inside(kind).text("url"))
    if kind == "file":
        part.inside(kind).drop("filename")
        return read_file(part.inside(kind).text("file_data"))
    raise Untranslatable(f"content of type {quote(kind)}")


def read_file(data: str) -> Media:
    return (
        Media.at(data, is_document=True)
        if data.startswith("data:")
        else Media("application/pdf", data, "", True)
    )


def write(conversation: Conversation, aim: TranslationTarget) -> JsonObject:
    messages = [message for turn in conversation.turns for message in _write_turn(turn, conversation, aim)]
    body: JsonObject = {"model": aim.model, "messages": messages}
    if conversation.tools:
        body["tools"] = [
            {"type": "function", "function": _write_function(tool)} for tool in conversation.tools
        ]
        forced = {"type": "function", "function": {"name": conversation.forced_tool}}
        body["tool_choice"] = forced if conversation.forced_tool else conversation.tool_mode or None
        body["parallel_tool_calls"] = False if conversation.one_call_only else None
    if (output := conversation.output) is not None:
        schema = {"name": output.name or "output", "schema": output.schema, "strict": output.is_strict}
        has_schema = output.schema is not None
        body["response_format"] = (
            {"type": "json_schema", "json_schema": schema} if has_schema else {"type": "json_object"}
        )
    body |= conversation.sampling_as({name: name for name in _SAMPLING})
    body |= {
        aim.chat_cap_key: conversation.max_tokens,
        "stop": conversation.stops(most=4) or None,
        "reasoning_effort": conversation.effort or None,
        "user": conversation.user or None,
        "stream": aim.stream or None,
        "stream_options": {"include_usage": True} if aim.stream and aim.asks_for_usage else None,
    }
    return {key: value for key, value in body.items() if value is not None}


def _write_function(tool: Tool) -> JsonObject:
    members = {"description": tool.description, "parameters": tool.schema, "strict": tool.is_strict}
    return {"name": tool.name} | {key: value for key, value in members.items() if value}


def _write_turn(turn: Turn, conversation: Conversation, aim: TranslationTarget) -> list[JsonObject]:
    content = [part for part in turn.parts if isinstance(part, Text | Media)]
    if turn.role == "assistant":
        return _write_assistant(turn, content, conversation, aim)
    results = turn.every(ToolResult)
    messages: list[JsonObject] = [
        {"role": "tool", "tool_call_id": result.call_id, "content": "Error: " * result.is_error + result.text}
        for result in results
    ]
    # A tool's message holds only text, so its images follow as the user's.
    content = [part for result in results for part in result.content if isinstance(part, Media)] + content
    return [*messages, {"role": turn.role, "content": _write_content(content)}] if content else messages


def _write_assistant(
    turn: Turn, content: list[Text | Media], conversation: Conversation, aim: TranslationTarget
) -> list[JsonObject]:
    calls, reasoning = turn.every(ToolCall), turn.every(Reasoning)
    own = [part.text for part in reasoning if part.origin == aim.upstream]
    sealed = aim.recall(calls) or ({"reasoning_content": "".join(own)} if own else {})
    if reasoning and not sealed:
        conversation.dropped.add("reasoning")
    message = {"role": "assistant", "content": _write_content(content) if content else None, **sealed}
    if calls:
        message["tool_calls"] = list(map(write_call, calls))
    return [message] if content or calls else []


def write_call(call: ToolCall) -> JsonObject:
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments or "{}"},
    }


def _write_content(parts: list[Text | Media]) -> str | list[JsonObject]:
    """Plain text where that will do: many local servers take nothing else."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else list(map(_write_part, parts))


def _write_part(part: Text | Media) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not part.is_document:
        return {"type": "image_url", "image_url": {"url": part.as_url()}}
    if part.url:
        raise Untranslatable("a document given by its URL")
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": part.as_url()}}

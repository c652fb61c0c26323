"""A request of each format with a mark in every place that can hold text, and in every opaque one."""

import json

from tests.support.sidecar import CHAT, MESSAGES

TEXT, OPAQUE = "%text%", "%opaque%"
"""The marks for text and for opaque places. An opaque place holds base64, or what is signed."""

_ARGUMENTS = {"to": [TEXT], TEXT: {"nested": json.dumps({"deep": TEXT})}}
_SCHEMA = {
    "type": "object",
    "description": TEXT,
    "properties": {"to": {"type": "string", "enum": [TEXT], "default": TEXT}},
}
_IMAGE, _LINK = f"data:image/png;base64,{OPAQUE}", f"https://files.example/a?owner={TEXT}"
_FUNCTION = {"name": "stock", "description": TEXT, "parameters": _SCHEMA}
_LOOK_ALIKES = {"signature": TEXT, "encrypted_content": TEXT, "data": TEXT, "id": TEXT, "type": TEXT}
"""Members with the protocol's names, which are plain text within a tool's data."""

_CHAT = {
    "model": "small",
    "messages": [
        {"role": "system", "content": TEXT},
        {"role": "developer", "content": [{"type": "text", "text": TEXT}]},
        {
            "role": "user",
            "name": TEXT,
            "content": [
                {"type": "text", "text": TEXT},
                {"type": "image_url", "image_url": {"url": _IMAGE}},
                {"type": "image_url", "image_url": {"url": _LINK}},
                {"type": "input_audio", "input_audio": {"data": OPAQUE, "format": "wav"}},
                {"type": "file", "file": {"filename": TEXT, "file_data": _IMAGE}},
            ],
        },
        {
            "role": "assistant",
            "content": TEXT,
            "refusal": TEXT,
            "audio": {"id": "audio_1", "data": OPAQUE, "transcript": TEXT},
            "reasoning_content": TEXT,
            "tool_calls": [
                {
                    "id": "a",
                    "type": "function",
                    "function": {"name": "stock", "arguments": json.dumps(_ARGUMENTS)},
                },
                {"id": "b", "type": "custom", "custom": {"name": "clock", "input": TEXT}},
            ],
        },
        {"role": "tool", "tool_call_id": "a", "content": json.dumps(_LOOK_ALIKES)},
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": TEXT}]},
        {"role": "assistant", "function_call": {"name": "stock", "arguments": json.dumps({"to": TEXT})}},
        {"role": "function", "name": "stock", "content": TEXT},
    ],
    "tools": [{"type": "function", "function": _FUNCTION}],
    "response_format": {"type": "json_schema", "json_schema": {"name": "shape", "schema": _SCHEMA}},
    "prediction": {"type": "content", "content": TEXT},
    "stop": [TEXT],
    "metadata": {"note": TEXT},
    "prompt_cache_key": TEXT,
    "a_member_of_next_year": [{"deep": TEXT}],
}

_RESPONSES = {
    "model": "small",
    "store": False,
    "instructions": TEXT,
    "input": [
        {"role": "developer", "content": TEXT},
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": TEXT},
                {"type": "input_image", "image_url": _IMAGE},
                {"type": "input_image", "image_url": _LINK},
                {"type": "input_file", "filename": TEXT, "file_data": _IMAGE},
                {"type": "input_file", "file_url": _LINK},
            ],
        },
        {
            "type": "reasoning",
            "encrypted_content": OPAQUE,
            "summary": [{"type": "summary_text", "text": TEXT}],
        },
        {
            "role": "assistant",
            "content": [{"type": "output_text", "text": TEXT}, {"type": "refusal", "refusal": TEXT}],
        },
        {"type": "function_call", "call_id": "a", "name": "stock", "arguments": json.dumps(_ARGUMENTS)},
        {"type": "function_call_output", "call_id": "a", "output": json.dumps(_LOOK_ALIKES)},
        {"type": "custom_tool_call", "call_id": "b", "name": "clock", "input": TEXT},
        {"type": "custom_tool_call_output", "call_id": "b", "output": [{"type": "input_text", "text": TEXT}]},
        {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": TEXT}},
        {"type": "compaction", "encrypted_content": OPAQUE},
    ],
    "tools": [{"type": "function", **_FUNCTION}],
    "text": {"format": {"type": "json_schema", "name": "shape", "schema": _SCHEMA}},
    "metadata": {"note": TEXT},
    "a_member_of_next_year": TEXT,
}

_PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": OPAQUE}}
_MESSAGES = {
    "model": "small",
    "max_tokens": 64,
    "system": [{"type": "text", "text": TEXT, "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": TEXT},
                _PICTURE,
                {"type": "image", "source": {"type": "url", "url": _LINK}},
                {
                    "type": "document",
                    "title": TEXT,
                    "context": TEXT,
                    "source": {"type": "text", "media_type": "text/plain", "data": TEXT},
                },
                {
                    "type": "document",
                    "source": {"type": "content", "content": [{"type": "text", "text": TEXT}]},
                },
                {
                    "type": "search_result",
                    "source": _LINK,
                    "title": TEXT,
                    "content": [{"type": "text", "text": TEXT}],
                },
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": f"Mail signed@example.org, {OPAQUE}", "signature": OPAQUE},
                {"type": "redacted_thinking", "data": OPAQUE},
                {
                    "type": "text",
                    "text": TEXT,
                    "citations": [{"cited_text": TEXT, "encrypted_index": OPAQUE}],
                },
                {"type": "tool_use", "id": "a", "name": "stock", "input": _ARGUMENTS},
                {"type": "tool_use", "id": "b", "name": "stock", "input": _LOOK_ALIKES},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": TEXT},
                {
                    "type": "tool_result",
                    "tool_use_id": "b",
                    "content": [{"type": "text", "text": TEXT}, _PICTURE],
                },
            ],
        },
        {"role": "assistant", "content": TEXT},
    ],
    "tools": [
        {"name": "stock", "description": TEXT, "input_schema": _SCHEMA, "input_examples": [{"to": TEXT}]}
    ],
    "stop_sequences": [TEXT],
    "a_member_of_next_year": TEXT,
}


def _gemini(spelt):
    call = {spelt("functionCall"): {"name": "stock", "args": _ARGUMENTS}, spelt("thoughtSignature"): OPAQUE}
    return {
        spelt("systemInstruction"): {"parts": [{"text": TEXT}]},
        "contents": [
            {
                "parts": [
                    {"text": TEXT},
                    {spelt("inlineData"): {spelt("mimeType"): "image/png", "data": OPAQUE}},
                    {spelt("fileData"): {spelt("fileUri"): _LINK}},
                ]
            },
            {
                "role": "model",
                "parts": [{"text": TEXT, "thought": True}, {spelt("executableCode"): {"code": TEXT}}, call],
            },
            {
                "role": "user",
                "parts": [
                    {spelt("functionResponse"): {"name": "stock", "response": _LOOK_ALIKES}},
                    {spelt("codeExecutionResult"): {"output": TEXT}},
                ],
            },
        ],
        "tools": [{spelt("functionDeclarations"): [_FUNCTION]}],
        spelt("generationConfig"): {spelt("stopSequences"): [TEXT], spelt("responseSchema"): _SCHEMA},
        "labels": {"note": TEXT},
    }


def _with_underscores(name):
    return "".join(f"_{each.lower()}" if each.isupper() else each for each in name)


_GEMINI = "/gemini/v1beta/models/small"
_EMBEDDED = {"model": "models/small", "title": TEXT, "content": {"parts": [{"text": TEXT}]}}
REQUESTS = {
    "chat": (CHAT, _CHAT),
    "completions": ("/openai/completions", {"model": "small", "prompt": [TEXT], "suffix": TEXT}),
    "embeddings": ("/openai/embeddings", {"model": "small", "input": [TEXT, TEXT]}),
    "responses": ("/openai/responses", _RESPONSES),
    "responses, one text": ("/openai/responses", {"model": "small", "input": TEXT}),
    "responses, counted": ("/openai/responses/input_tokens", _RESPONSES),
    "responses, compacted": ("/openai/responses/compact", _RESPONSES),
    "a conversation": ("/openai/conversations", {"items": _RESPONSES["input"], "metadata": {"note": TEXT}}),
    "messages": (MESSAGES, _MESSAGES),
    "messages, counted": (f"{MESSAGES}/count_tokens", _MESSAGES),
    "gemini": (f"{_GEMINI}:generateContent", _gemini(str)),
    "gemini, with underscores": (f"{_GEMINI}:generateContent", _gemini(_with_underscores)),
    "gemini, counted": (f"{_GEMINI}:countTokens", {"generateContentRequest": _gemini(str)}),
    "gemini, embedded": (f"{_GEMINI}:embedContent", _EMBEDDED),
    "gemini, embedded together": (f"{_GEMINI}:batchEmbedContents", {"requests": [_EMBEDDED]}),
}


def filled(request, texts, opaque="QUJD"):
    """Returns the request as JSON, with the next of `texts` at each mark."""
    first, *rest = json.dumps(request).replace(OPAQUE, opaque).split(TEXT)
    return first + "".join(text + part for text, part in zip(texts, rest, strict=False))


def count_in(request):
    return json.dumps(request).count(TEXT)

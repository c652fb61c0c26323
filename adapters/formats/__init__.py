"""Model APIs, by the kind of upstream that speaks them."""

import re
from functools import lru_cache

from adapters.formats import model_lists, openai_plain
from adapters.formats.anthropic_messages import request
from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams, UrlLayout
from adapters.formats.gemini_generate import request as gemini
from adapters.formats.openai_chat.request import OpenAIChat
from adapters.formats.openai_responses import conversations
from adapters.formats.openai_responses import request as responses

FORMATS: dict[str, tuple[WireFormat, ...]] = {
    "openai": (
        OpenAIChat(),
        responses.Responses(),
        responses.ResponsesCompaction(),
        responses.ResponsesTokenCount(),
        responses.StoredResponse(),
        conversations.ConversationWrite(),
        conversations.ConversationRead(),
        openai_plain.Completions(),
        openai_plain.Embeddings(),
        model_lists.OpenAIModels(),
        model_lists.OpenAIModel(),
    ),
    "anthropic": (
        request.AnthropicMessages(),
        request.AnthropicTokenCount(),
        model_lists.AnthropicModels(),
        model_lists.AnthropicModel(),
    ),
    "gemini": (
        gemini.Gemini(),
        gemini.GeminiTokenCount(),
        gemini.GeminiEmbeddings(),
        model_lists.GeminiModels(),
        model_lists.GeminiModel(),
    ),
}
"""The first of each kind is the one that other formats are translated into."""


@lru_cache(maxsize=64)
def find(kind: str, method: str, path: str, query: str = "") -> tuple[WireFormat, PathParams] | None:
    for wire_format in FORMATS.get(kind, ()):
        if method in wire_format.methods and (match := re.fullmatch(wire_format.pattern, path, re.ASCII)):
            found = match.groupdict("")
            site = UrlLayout(found["prefix"], query, by_deployment=bool(found.get("deployment")))
            model = found.get("deployment") or found.get("model", "")
            return wire_format, PathParams(site, model, found.get("stored_id", ""), found.get("endpoint", ""))
    return None


def resembles_one(kind: str, method: str, path: str) -> bool:
    """Whether a lenient router would take the path for an inspected one."""
    return any(
        method in wire_format.methods and re.fullmatch(wire_format.pattern, path.rstrip("/"), re.IGNORECASE)
        for wire_format in FORMATS.get(kind, ())
    )

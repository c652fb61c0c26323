"""Gemini's embeddings API, whose requests hold the same `content` as a turn of a conversation."""

from adapters.formats.contract import Usage
from adapters.formats.embeddings import EmbeddingsFormat
from adapters.formats.gemini_generate import response
from adapters.formats.gemini_generate.request import GeminiFormat
from adapters.json_text import JsonObject


class GeminiEmbeddings(EmbeddingsFormat, GeminiFormat):
    name = "gemini.embeddings"
    usage_key = "usageMetadata"

    def read_usage(self, body: JsonObject) -> Usage | None:
        return response.read_usage(body)

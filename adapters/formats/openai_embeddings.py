"""OpenAI's embeddings API."""

from adapters.formats.contract import PathParams, RequestSummary, Usage
from adapters.formats.embeddings import EmbeddingsFormat
from adapters.formats.openai_common.base import OpenAIFormat, are_token_ids, read_plain_request
from adapters.formats.openai_common.shape import CHAT
from adapters.formats.openai_common.usage import read_counts
from adapters.json_text import JsonObject


class Embeddings(EmbeddingsFormat, OpenAIFormat):
    name = "openai.embeddings"
    shape = CHAT
    usage_key = "usage"

    def read_request(self, body: JsonObject, params: PathParams) -> RequestSummary:
        return read_plain_request(body, params)

    def has_token_ids(self, body: JsonObject) -> bool:
        return are_token_ids(body.get("input"))

    def read_usage(self, body: JsonObject) -> Usage | None:
        return read_counts(body.get("usage"), "prompt", "completion")

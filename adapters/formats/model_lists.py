"""Lists of models, cut down to those that the caller may use, and the description of one."""

from typing import ClassVar
from urllib.parse import parse_qs, quote

from adapters.formats import openai_base
from adapters.formats.anthropic_messages import request
from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams, RequestSummary, ResponseFilter, UrlLayout, name_at
from adapters.formats.gemini_generate import request as gemini
from adapters.json_text import JsonObject, objects_at, text_at


class _Models(WireFormat):
    purpose = "list"
    methods = ("GET",)
    page_size_key: ClassVar[str] = ""

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        return RequestSummary([])

    def query(self, site: UrlLayout, *, stream: bool) -> str:
        """Asks for one large page. SDKs stop, or fail, at a page from which every entry was removed."""
        if not self.page_size_key or self.page_size_key in parse_qs(site.query):
            return site.query
        return f"{site.query}&{self.page_size_key}=1000".lstrip("&")

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        changed = False
        for key in body.keys() & {"data", "models", "publisherModels"}:
            entries = objects_at(body, key)
            names = [text_at(each, "id") or gemini.bare_name(text_at(each, "name")) for each in entries]
            body[key] = [each for each, ok in zip(entries, await guard.usable(names), strict=True) if ok]
            changed |= len(body[key]) < len(entries)
        return changed


class _Model(WireFormat):
    purpose = "describe"
    methods = ("GET",)

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        return RequestSummary([name_at({"model": place.model}, "model", "the path")])

    def path(self, site: UrlLayout, model: str, endpoint: str) -> str:
        return f"{site.prefix}/models/{quote(model)}"


class OpenAIModels(_Models, openai_base.OpenAIFormat):
    name = "openai.models"
    pattern = f"{openai_base.PREFIX}(?P<endpoint>/models)"


class OpenAIModel(_Model, openai_base.OpenAIFormat):
    name = "openai.model"
    pattern = f"{openai_base.PREFIX}/models/(?P<model>.*[^/])"


class AnthropicModels(_Models, request.AnthropicFormat):
    name = "anthropic.models"
    pattern = f"{request.PREFIX}(?P<endpoint>/models)"
    page_size_key = "limit"


class AnthropicModel(_Model, request.AnthropicFormat):
    name = "anthropic.model"
    pattern = f"{request.PREFIX}/models/(?P<model>[^/]+)"


class GeminiModels(_Models, gemini.GeminiFormat):
    name = "gemini.models"
    pattern = f"{gemini.PREFIX}/models"
    page_size_key = "pageSize"

    def path(self, site: UrlLayout, model: str, endpoint: str) -> str:
        return f"{site.prefix}/models"


class GeminiModel(_Model, gemini.GeminiFormat):
    name = "gemini.model"
    pattern = gemini.MODEL

"""The bases of every API's list of models, and of its description of one."""

from typing import ClassVar
from urllib.parse import parse_qs

from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams, RequestSummary, ResponseFilter, UrlLayout, name_at
from adapters.json_text import JsonObject, objects_at, text_at


class ModelList(WireFormat):
    """A list of models, which is cut down to those that the caller may use."""

    purpose = "list"
    page_size_key: ClassVar[str] = ""
    """The query parameter that sets the size of a page, if the list has pages."""

    def read_request(self, body: JsonObject, params: PathParams) -> RequestSummary:
        return RequestSummary([])

    def query(self, layout: UrlLayout, *, stream: bool) -> str:
        """Asks for one large page. SDKs stop, or fail, at a page from which every entry was removed."""
        if not self.page_size_key or self.page_size_key in parse_qs(layout.query):
            return layout.query
        return f"{layout.query}&{self.page_size_key}=1000".lstrip("&")

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        changed = False
        for key in body.keys() & {"data", "models", "publisherModels"}:
            entries = objects_at(body, key)
            names = [text_at(each, "id") or bare_name(text_at(each, "name")) for each in entries]
            body[key] = [each for each, ok in zip(entries, await guard.usable(names), strict=True) if ok]
            changed |= len(body[key]) < len(entries)
        return changed


class ModelDescription(WireFormat):
    """The description of the one model that the path names."""

    purpose = "describe"

    def read_request(self, body: JsonObject, params: PathParams) -> RequestSummary:
        return RequestSummary([name_at({"model": params.model}, "model", "the path")])


def bare_name(model: str) -> str:
    """Returns a model's name without the resource path that Google puts before it."""
    return model.rpartition("models/")[2]

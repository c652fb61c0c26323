"""OpenAI Conversations: items that the provider holds, and shows to the model in later responses."""

from collections.abc import Callable, Container, Iterator

from adapters.formats.contract import PathParams, RequestSummary, ResponseFilter, Usage, restore_at
from adapters.formats.openai_base import PREFIX, end_user
from adapters.formats.openai_responses.request import Responses, read_input
from adapters.formats.openai_responses.response import OutputGuard
from adapters.formats.places import ToolResult
from adapters.json_text import JsonObject, objects_at, reject_case_variants, text_at

_KEYS = frozenset({"items", "user", "safety_identifier"})
_ID = r"[\w=-]+"


class _Conversations(Responses):
    purpose = "conversation"

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        reject_case_variants(body, _KEYS)
        stored = [place.stored_id] if place.stored_id else []
        request = RequestSummary([], end_user=end_user(body), stored=stored, leaves_state=True)
        read_input(_as_input(body), request)
        return request

    def results_in(self, body: JsonObject) -> Iterator[ToolResult]:
        return super().results_in(_as_input(body))

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        if "data" in body:
            return await OutputGuard(guard).history(objects_at(body, "data"))
        if "type" not in body:
            guard.keep(text_at(body, "id"))
            return restore_at(body, ["metadata"], guard)
        items = [dict(body)]
        changed = await OutputGuard(guard).history(items)
        body.clear()
        body.update(items[0])
        return changed

    def read_usage(self, body: JsonObject) -> Usage | None:
        return None


class ConversationWrite(_Conversations):
    name = "openai.conversation_write"
    pattern = f"{PREFIX}(?P<endpoint>/conversations(?:/(?P<stored_id>{_ID})(?:/items)?)?)"

    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        view = _as_input(body)
        super().hide_tools(view, names)
        body["items"] = view["input"]

    def adopt(self, body: JsonObject, is_foreign: Callable[[str], bool], dropped: set[str]) -> bool:
        return super().adopt(_as_input(body), is_foreign, dropped)

    def unseal(
        self, body: JsonObject, decrypted: Callable[[str], JsonObject | None], dropped: set[str]
    ) -> bool:
        return super().unseal(_as_input(body), decrypted, dropped)

    def add_pending_items(self, body: JsonObject, owed: list[JsonObject]) -> bool:
        """The next response does."""
        return False


class ConversationRead(_Conversations):
    name = "openai.conversation_read"
    methods = ("GET", "DELETE")
    has_body = False
    pattern = f"{PREFIX}(?P<endpoint>/conversations/(?P<stored_id>{_ID})(?:/items(?:/{_ID})?)?)"


def _as_input(body: JsonObject) -> JsonObject:
    return {"input": objects_at(body, "items")}

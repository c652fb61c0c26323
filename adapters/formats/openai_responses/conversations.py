"""The Conversations formats. The provider holds their items, and shows them to the model later."""

from collections.abc import Callable, Container, Iterator

from adapters.formats.contract import PathParams, RequestSummary, ResponseFilter, Usage, restore_at
from adapters.formats.openai_common.base import end_user
from adapters.formats.openai_responses.request import BaseResponses, read_input
from adapters.formats.openai_responses.response import OutputFilter
from adapters.formats.places import ToolResult
from adapters.json_text import JsonObject, objects_at, reject_case_variants, text_at

_KEYS = frozenset({"items", "user", "safety_identifier"})


class _Conversations(BaseResponses):
    purpose = "conversation"

    def read_request(self, body: JsonObject, params: PathParams) -> RequestSummary:
        reject_case_variants(body, _KEYS)
        stored = [params.stored_id] if params.stored_id else []
        request = RequestSummary([], end_user=end_user(body), stored=stored, leaves_state=True)
        read_input(_as_input(body), request)
        return request

    def results_in(self, body: JsonObject) -> Iterator[ToolResult]:
        return super().results_in(_as_input(body))

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        if "data" in body:
            return await OutputFilter(guard).history(objects_at(body, "data"))
        if "type" not in body:
            guard.keep(text_at(body, "id"))
            return restore_at(body, ["metadata"], guard)
        items = [dict(body)]
        changed = await OutputFilter(guard).history(items)
        body.clear()
        body.update(items[0])
        return changed

    def read_usage(self, body: JsonObject) -> Usage | None:
        return None


class ConversationWrite(_Conversations):
    """A request that creates or updates a conversation, or adds items to one."""

    name = "openai.conversation_write"

    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        view = _as_input(body)
        super().hide_tools(view, names)
        body["items"] = view["input"]

    def normalize_history(
        self, body: JsonObject, is_foreign: Callable[[str], bool], dropped: set[str]
    ) -> bool:
        return super().normalize_history(_as_input(body), is_foreign, dropped)

    def unseal(
        self, body: JsonObject, decrypted: Callable[[str], JsonObject | None], dropped: set[str]
    ) -> bool:
        return super().unseal(_as_input(body), decrypted, dropped)

    def add_pending_items(self, body: JsonObject, pending: list[JsonObject]) -> bool:
        """Adds nothing, because the request for the next response will carry the items."""
        return False


class ConversationRead(_Conversations):
    """A request that reads or deletes a conversation or its items."""

    name = "openai.conversation_read"
    has_body = False


def _as_input(body: JsonObject) -> JsonObject:
    return {"input": objects_at(body, "items")}

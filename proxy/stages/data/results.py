"""The guards on the data in a tool's result. They are written once, here, for every door."""

import base64
from collections.abc import Callable
from typing import Any

from multidict import CIMultiDict

from adapters import content_coding, tool_results
from adapters.errors import Malformed, Unreadable
from proxy.call import Call
from proxy.detection.values import edit_text, edit_value, label_of
from proxy.http.headers import forget_old_body
from proxy.stages.data import editors, screen, taint

_WITHOUT_TEXT = ("image/", "audio/", "video/")
_OPAQUE = frozenset(
    {"id", "requestId", "progressToken", "requestState", "nextCursor", "taskId", "elicitationId"}
)
_OPAQUE |= {"io.modelcontextprotocol/subscriptionId", "jsonrpc", "type", "mimeType", "resultType", "method"}
_OF_A_RESULT = _OPAQUE | {
    "content",
    "contents",
    "messages",
    "structuredContent",
    "isError",
    "inputRequests",
    "task",
}
_UNINSPECTABLE = "it is not text in its stated character set, so it cannot be masked"
_NOT_JSON = "it names a field in `result_fields`, which can be taken only out of JSON"

Edit = Callable[[Any, str], Any]
"""Takes data and its label."""


def _is_worth_screening(call: Call) -> bool:
    """Without a session, a result is screened when it reaches a model."""
    return bool(call.stated.session) or editors.needs_analyzer(call, "tool_results")


async def screen_body(call: Call, body: bytes, headers: CIMultiDict[str]) -> None:
    if not _is_worth_screening(call):
        return
    try:
        decoded = content_coding.decode(
            body, headers.get("Content-Encoding", ""), call.runtime.config.bounds.body
        )
    except Unreadable:
        return  # It is refused further on, if anything must be taken out of it.
    text = tool_results.text_of(decoded, headers.get("Content-Type", "")) or ""
    if call.use and call.use.tool.remote_name:
        await screen_message(call, tool_results.parsed(text), len(text))
    else:
        await taint.note_result(call, await screen.taint_of_result(call, text, len(text)))


async def screen_message(call: Call, message: Any, size: int) -> None:
    def collect(data: Any, label: str) -> Any:
        contents.append({label: data})
        return data

    if _is_worth_screening(call):
        contents: list[Any] = []
        _in_message(message, collect, is_strict=False)
        await taint.note_result(call, await screen.taint_of_result(call, contents, size))


class ResultGuard:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._editor = editors.incoming(call, "tool_results")
        self._fields = editors.fields(call, call.fields)
        self._is_strict = not call.is_observed
        """What cannot be read is refused."""

    def data(self, value: Any, label: str = "") -> Any:
        return value if self._editor.is_idle else edit_value(value, self._editor, label_of(label))

    def remark(self, value: Any) -> Any:
        """For what Sidegate repeats of a result, which is not counted again."""
        return edit_value(value, self._editor.uncounted())

    def message(self, message: Any) -> Any:
        return message if self._editor.is_idle else _in_message(message, self.data, is_strict=self._is_strict)

    def message_without_fields(self, message: Any) -> Any:
        if not self._call.fields:
            return message
        message = _in_message(message, self._without_fields, is_strict=self._is_strict)
        if isinstance(message, dict) and isinstance(result := message.get("result"), dict):
            own = {key: member for key, member in result.items() if key not in _OF_A_RESULT}
            kept = self._fields.without(own)
            message["result"] = {
                key: kept.get(key, each) for key, each in result.items() if key in kept or key not in own
            }
        return message

    def body_without_fields(self, body: bytes, content_type: str) -> bytes:
        return _in_bytes(
            body, content_type, lambda text: self._without_fields(text, "text"), is_strict=self._is_strict
        )

    def require_no_text(self, content_type: str) -> None:
        """Bytes may pass unread only if there is no text in them."""
        if (
            self._is_strict
            and self._call.guards_results
            and not content_type.lower().startswith(_WITHOUT_TEXT)
        ):
            raise Malformed(_UNINSPECTABLE)

    def body(self, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
        """Of any type, guarded and without our secrets. The same bytes if that changes nothing."""
        call, content_type = self._call, outgoing.get("Content-Type", "")
        try:
            decoded = content_coding.decode(
                body, outgoing.get("Content-Encoding", ""), call.runtime.config.bounds.body
            )
        except Unreadable:
            if self._is_strict and call.guards_results:
                raise
            return body
        edited = call.runtime.scrubber.without_secrets(decoded)
        if call.fields:
            edited = self.body_without_fields(edited, content_type)
        if not self._editor.is_idle:
            edited = _in_bytes(
                edited, content_type, lambda text: edit_text(text, self._editor), is_strict=self._is_strict
            )
        if edited == decoded:
            return body
        forget_old_body(outgoing)
        return edited

    def _without_fields(self, value: Any, label: str) -> Any:
        if label != "text" or not isinstance(value, str):
            return self._fields.without(value)
        if (kept := self._fields.of_text(value)) is None:
            raise Malformed(_NOT_JSON)
        return kept


def _in_bytes(body: bytes, content_type: str, edit: Callable[[str], str], *, is_strict: bool = True) -> bytes:
    text = tool_results.text_of(body, content_type)
    if text is None:
        if not is_strict or content_type.lower().startswith(_WITHOUT_TEXT):
            return body
        raise Malformed(_UNINSPECTABLE)
    edited = edit(text)
    return (
        body if edited == text else edited.encode(tool_results.charset_of(content_type), "backslashreplace")
    )


def _in_message(value: Any, edit: Edit, label: str = "", *, is_strict: bool = True) -> Any:
    """Of MCP: all but the ids and tokens that the client must send back as they are."""
    if isinstance(value, list):
        return [_in_message(item, edit, label, is_strict=is_strict) for item in value]
    if not isinstance(value, dict):
        return edit(value, label)
    edited = {}
    for key, member in value.items():
        is_bytes = key == "blob" or (key == "data" and value.get("type") in ("image", "audio"))
        if is_bytes and isinstance(member, str):
            edited[key] = _in_base64(member, str(value.get("mimeType")), edit, is_strict)
        elif key in ("structuredContent", "data"):
            edited[key] = edit(member, "")
        else:
            edited[key] = member if key in _OPAQUE else _in_message(member, edit, key, is_strict=is_strict)
    return edited


def _in_base64(encoded: str, content_type: str, edit: Edit, is_strict: bool) -> str:
    try:
        raw = base64.b64decode(encoded)
    except ValueError:
        if is_strict:
            raise Malformed(_UNINSPECTABLE) from None
        return encoded
    edited = _in_bytes(raw, content_type, lambda text: edit(text, "text"), is_strict=is_strict)
    return encoded if edited == raw else base64.b64encode(edited).decode()

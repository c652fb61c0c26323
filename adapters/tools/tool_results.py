"""Reads a tool's response: its data, or why it failed, however the service chose to say so."""

import base64
import html
import re
from collections.abc import Sequence
from email.message import Message
from typing import Any, NamedTuple

from adapters import json_bounds, json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import messages

MAX_MESSAGE_LENGTH = 1000
LONGEST_EMPTY = 512
"""The most bytes in a response that counts as empty. A longer one is taken to hold something."""
GATEWAY_GAVE_UP = (408, 499, 502, 504, 520, 524)
"""The statuses with which a gateway or a timeout handler gives up on a service, which may still go on."""
AFTER_AN_ACTION = (302, 303)
"""The redirects that a server may send after it has acted on a POST, to point at the outcome."""
WITHOUT_TEXT = ("image/", "audio/", "video/")
"""The starts of the media types whose bytes hold no text."""
_CODES = ("errcode", "errorcode", "errno", "ret", "retcode", "resultcode", "returncode", "code")
_MESSAGES = ("message", "msg", "errmsg", "errormsg", "errormessage", "errordescription", "detail", "error")
_ENVELOPE_WORDS = {*_CODES, *_MESSAGES, "errors", "details", "status", "success", "ok", "data", "result"}
_ENVELOPE_WORDS |= {"requestid", "traceid", "logid", "timestamp", "extensions"}
_GOOD_CODE = re.compile(r"0+|20[0-9]0*|ok|success|none|", re.IGNORECASE)
_BAD_CODE = re.compile(r"-[0-9]+|[45][0-9]{2,5}")
_GOOD_MESSAGE = re.compile(r"\bok\b|\bsuccess|(?<![不未])成功", re.IGNORECASE)
_TITLE = re.compile(r"<title[^<>]*>([^<]*)", re.IGNORECASE)


class Shape(NamedTuple):
    """The dotted paths at which a service's own envelope has its code, message and data."""

    code: str | None
    ok: Sequence[str]
    """The codes that mean success."""
    message: str | None
    data: str | None


class ParsedResult(NamedTuple):
    """The data of a tool's response, or its failure."""

    data: Any = None
    failure: str | None = None
    """The tool's own words for its failure. It is None for a success, and empty if the tool gave none."""
    code: Any = None
    is_binary: bool = False
    is_blocks: bool = False
    """Whether `data` is the content of an MCP result, not all of which is text."""
    blocks: Sequence[JsonObject] = ()
    """The content blocks of an MCP result that may say more than `data` or `failure`."""
    is_structured: bool = False
    """Whether `data` is an MCP result's structured content."""
    is_declined: bool = False
    """Whether the failure shows that the tool did nothing."""
    is_inconclusive: bool = False
    """Whether the failure is only that the response lacks the code of its declared envelope."""
    resembles_an_error: bool = False
    """Whether this is a success by which some services would mean an error."""


def is_refusal(status: int) -> bool:
    """Returns whether this status says that the request was not acted on."""
    return 300 <= status < 500 and status not in GATEWAY_GAVE_UP and status not in AFTER_AN_ACTION


def charset_of(content_type: str) -> str:
    message = Message()
    message["Content-Type"] = content_type
    return message.get_content_charset("utf-8")


def text_of(body: bytes, content_type: str) -> str | None:
    """Returns the body as text, or None if it is not text in its stated character set."""
    try:
        text = body.decode(charset_of(content_type))
    except (ValueError, LookupError):
        return None
    return None if "\0" in text else text


def parsed(text: str) -> Any:
    """Returns the value that the text spells in JSON, or else the text. Many services mislabel their JSON."""
    try:
        return json_text.parse(text.removeprefix("\ufeff"))
    except Malformed:
        return text


def says_nothing(body: bytes) -> bool:
    """Returns whether a response's body is empty in the sense of `is_empty`."""
    return len(body) <= LONGEST_EMPTY and is_empty(parsed(body.decode(errors="replace").strip()))


def is_empty(data: Any) -> bool:
    """Returns whether the data is nothing, or an empty list with at most a count and a status beside it."""
    if not isinstance(data, dict):
        return data in (None, "", [])
    holders = [each for each in data.values() if each is None or isinstance(each, dict | list)]
    labels = [
        key for key, each in _by_word(data).items() if isinstance(each, str) and key not in _ENVELOPE_WORDS
    ]
    return not data or (bool(holders) and not labels and all(map(is_empty, holders)))


def read_http(
    status: int, content_type: str, body: bytes, shape: Shape | None, *, is_read: bool
) -> ParsedResult:
    """Returns the data or the failure in an HTTP tool's response.

    Without a shape, a 2xx is a failure only for a read whose response states an error and has no data.
    """
    if len(body) > json_bounds.MAX_VALUES and body[:1] in b"{[" and charset_of(content_type) == "utf-8":
        json_bounds.check_value_count(body)  # As text, the body may take four times the memory.
    text = text_of(body, content_type)
    if text is None:
        if status < 300 and shape and (code := _failing_code(body, shape)) is not None:
            return ParsedResult(failure="", code=code, is_declined=True)
        data = {"content_type": content_type, "base64": base64.b64encode(body).decode()}
        return (
            ParsedResult(data, is_binary=True)
            if status < 300
            else ParsedResult(failure="", is_declined=is_refusal(status))
        )
    is_plain = content_type.startswith("text/") and text.lstrip()[:1] not in ("{", "[")
    value = None if not text else text if is_plain else parsed(text)
    if shape and (status < 300 or _at(value, shape.message) is not None):
        return _read_shaped(status, value, shape)
    if status >= 300 or (is_read and _states_an_error(value)):
        return ParsedResult(
            failure=_message(value), code=_first(value, _CODES), is_declined=is_refusal(status)
        )
    return ParsedResult(value, resembles_an_error=_resembles_an_error(value))


def _failing_code(body: bytes, shape: Shape) -> Any:
    """Returns the failing code of an envelope in an undeclared encoding, such as GBK, or else None."""
    value = parsed(body.decode(errors="replace")) if body[:1] == b"{" else None
    code = _at(value, shape.code)
    is_legible = isinstance(code, str | int) and json_text.as_text(code).isascii()
    return code if is_legible and json_text.as_text(code) not in shape.ok else None


def _read_shaped(status: int, value: Any, shape: Shape) -> ParsedResult:
    code = _at(value, shape.code)
    if status < 300 and (value is None or not shape.code or json_text.as_text(code) in shape.ok):
        return ParsedResult(_at(value, shape.data) if shape.data else value)
    return ParsedResult(
        failure=_message(_at(value, shape.message) if shape.message else value),
        code=code,
        is_declined=code is not None if status < 300 else is_refusal(status),
        is_inconclusive=status < 300 and code is None,
    )


def _at(value: Any, path: str | None) -> Any:
    for step in path.split(".") if path else [None]:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _by_word(value: Any) -> JsonObject:
    members = value if isinstance(value, dict) else {}
    return {key.lower().replace("_", ""): member for key, member in members.items()}


def _first(value: Any, words: Sequence[str]) -> Any:
    members = _by_word(value)
    return next((members[word] for word in words if members.get(word) is not None), None)


def _states_an_error(value: Any) -> bool:
    """Returns whether the value clearly reports an error.

    A code alone says little: 1, 20000 and SAVE10 each mean success somewhere.
    """
    members = _by_word(value) if _resembles_an_error(value) else {}
    if not members or any(members.get(each) not in (None, "", [], {}) for each in ("data", "result")):
        return False
    if members.get("success") is False or members.get("ok") is False:
        return True
    if isinstance(status := members.get("status"), str) and not status.isdecimal():
        return status.lower() in ("error", "fail")  # These are JSend's. Another is a record's own state.
    if _GOOD_MESSAGE.search(_message(_first(value, _MESSAGES))):
        return False
    is_named_an_error = members.get("error") or members.get("errors") or _first(value, _CODES[:3])
    return bool(is_named_an_error or _BAD_CODE.fullmatch(str(_first(value, _CODES))))


def _resembles_an_error(value: Any) -> bool:
    """Returns whether the value is only an envelope, and one that might report an error.

    A record may have a `code` or a `status` of its own, but then it has other members too.
    """
    members = _by_word(value)
    if not members or not _ENVELOPE_WORDS.issuperset(members):
        return False
    if members.get("success") is False or members.get("ok") is False:
        return True
    if members.get("success") is True or members.get("ok") is True:
        return False
    if members.get("error") or (members.get("errors") and not members.get("data")):
        return True
    has_message = _first(value, _MESSAGES) is not None
    code = _first(value, _CODES if has_message else _CODES[:-1])
    if code is not None:
        return not _GOOD_CODE.fullmatch(str(code))
    return has_message and str(members.get("status")).lower() in ("error", "fail", "failed", "failure")


def _message(value: Any) -> str:
    while isinstance(value, dict) and (inner := _first(value, (*_MESSAGES, "errors", "title"))):
        value = inner
    if value is None:
        return ""
    text = value if isinstance(value, str) else json_text.dump_plain(value).decode()
    if text.lstrip().startswith("<"):  # A page's body may hold a stack trace, and is no use to a model.
        title = _TITLE.search(text)
        text = html.unescape(title[1]) if title else ""
    return " ".join(text.split())


def read_mcp(reply: JsonObject) -> ParsedResult:
    """Returns the data or the failure in the JSON-RPC response to `tools/call`."""
    if "error" in reply:
        code = _at(reply, "error.code")
        return ParsedResult(failure=_message(reply["error"]), code=code, is_declined=code in messages.NOT_RUN)
    result = json_text.object_at(reply, "result")
    blocks = json_text.objects_at(result, "content")
    texts = [json_text.text_at(block, "text") for block in blocks if block.get("type") == "text"]
    if result.get("isError"):
        failure = "\n".join(texts)
        is_cut = len(failure) > MAX_MESSAGE_LENGTH
        return ParsedResult(
            failure=failure, blocks=[each for each in blocks if is_cut or not _is_bare_text(each)]
        )
    if (structured := result.get("structuredContent")) is not None:
        return ParsedResult(structured, blocks=blocks, is_structured=True)
    if len(texts) != len(blocks):
        return ParsedResult(blocks, is_blocks=True)
    values = [parsed(text) if text.lstrip()[:1] in ("{", "[") else text for text in texts]
    return ParsedResult(
        values[0] if len(values) == 1 else values,
        blocks=() if all(map(_is_bare_text, blocks)) else blocks,
    )


def _is_bare_text(block: JsonObject) -> bool:
    return block.get("type") == "text" and not (block.get("annotations") or block.get("_meta"))


def without_repeats(blocks: Sequence[JsonObject], structured: Any) -> list[JsonObject]:
    """Returns the blocks without the text that only repeats the structured content, as MCP recommends."""
    texts = [json_text.text_at(block, "text") for block in blocks if _is_bare_text(block)]
    # SDKs wrap a value that is no object in one, and write a list as one block for each item.
    members = list(structured.values()) if isinstance(structured, dict) else []
    wholes = [structured, *members] if len(members) == 1 else [structured]
    values = list(map(parsed, texts))
    if texts in wholes or values in wholes:
        return [block for block in blocks if not _is_bare_text(block)]
    repeats = {text for text, value in zip(texts, values, strict=True) if text in wholes or value in wholes}
    return [
        each for each in blocks if not (_is_bare_text(each) and json_text.text_at(each, "text") in repeats)
    ]

"""Records what upstreams answer, or answers in their place. All the rest of a call is as usual."""

import hashlib
import logging
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text, tool_results
from adapters.connectors.contract import Result
from adapters.errors import Malformed, Unreadable
from proxy.call import Call
from proxy.config.schema import Timeouts
from proxy.detection import sensitive
from proxy.detection.fields import FieldRule, Fields
from proxy.detection.scrubber import REDACTED
from proxy.detection.values import TextEditor, edit_value
from proxy.errors import ProxyError
from proxy.features.recording import bodies
from proxy.features.recording.cassette import Cassette, RecordedResponse, RequestKey
from proxy.stages.data import editors
from proxy.stages.secret_arguments import marks_of, marks_with_result
from proxy.tools import arguments
from proxy.tools.secret_members import Marks
from proxy.upstream import redirects
from proxy.upstream.client import Exchange, UpstreamError

log = logging.getLogger(__name__)

_KEPT_HEADERS = ("Content-Type", "Retry-After", "Location", "Link")
_SHORTEST_SOUGHT = 4
"""A shorter `sensitive` value may be anywhere by chance, so it is hidden only under its name."""
_SESSION = "Mcp-Session-Id"


async def connect(call: Call, tape: Cassette, timeouts: Timeouts) -> Exchange:
    question = _question_for(call, tape)
    if not tape.is_replaying:
        return cast(Exchange, _Overheard(await call.upstream.link.connect(timeouts), call, tape, question))
    if call.is_listening:
        return cast(Exchange, _PlayedBack(RecordedResponse(405, {}, "")))
    answer = tape.answer_to(question, may_differ=_may_differ(call))
    if mcp := call.mcp:
        headers = answer.headers | ({_SESSION: os.urandom(16).hex()} if _SESSION in answer.headers else {})
        body = bodies.edited(
            answer.body, headers.get("Content-Type", ""), lambda each: bodies.with_id(each, mcp.message.id)
        )
        answer = RecordedResponse(answer.status, headers, body)
    return cast(Exchange, _PlayedBack(answer))


async def result_of(call: Call, tape: Cassette, ask: Callable[[], Awaitable[Result]]) -> Result:
    """Of a connector."""
    question = _question_for(call, tape)
    if tape.is_replaying:
        answer, call.is_sent = tape.answer_to(question, may_differ=_may_differ(call)), True
        return Result(answer.status, list(answer.headers.items()), answer.body.encode(errors="replace"))
    _record(call, tape, question, result := await ask())
    return result


async def tools_of(
    call: Call, tape: Cassette, server: str, ask: Callable[[], Awaitable[list[Any]]]
) -> list[Any]:
    """Of an MCP server, as Sidegate asks for them itself."""
    question = RequestKey(server, "its tools", "")
    if tape.is_replaying:
        try:
            return list(json_text.parse(tape.answer_to(question).body))
        except ProxyError as refusal:
            raise UpstreamError(refusal.message) from None
    _record(call, tape, question, Result(200, [], json_text.dump(tools := await ask())))
    return tools


def _may_differ(call: Call) -> bool:
    """A prompt or a write may hold a date. A read with other arguments is about something else."""
    return not call.use or call.use.tool.is_write


def _question_for(call: Call, tape: Cassette) -> RequestKey:
    """An earlier recording's digest may be of arguments in which only the `sensitive` ones were hidden."""
    question = _question(call)
    if tape.is_replaying and call.use and not tape.has(question):
        earlier = _question(
            call, Marks(frozenset(call.use.tool.settings.sensitive), frozenset([sensitive.EVERY_NAME]))
        )
        return earlier if tape.has(earlier) else question
    return question


def _question(call: Call, marks: Marks | None = None) -> RequestKey:
    """Only a digest is kept. It is of what is left after redaction, which is what a replay will send."""
    asked: Any
    if use := call.use:
        name, asked = use.tool.key, sensitive.hide(use.arguments, *(marks or marks_of(call, use.tool)))
    elif model := call.model:
        name = f"{model.choice.name} {model.choice.format.name}" + " streamed" * model.request.stream
        asked = [call.target.path, json_text.parse_object(model.source) if model.format.has_body else None]
    elif call.mcp:
        name = call.mcp.message.method or call.method
        asked = {key: each for key, each in call.mcp.message.params.items() if key != "_meta"}
    else:
        name, asked = call.method, [call.target.decoded_path, call.target.query]
    scrubbed = json_text.dump_sorted(edit_value(asked, _Redactor(call, [])))
    kind = " by MCP" * bool(use and call.is_proxied_mcp)
    return RequestKey(
        call.upstream.name, call.runtime.scrubber.text(name) + kind, hashlib.sha256(scrubbed).hexdigest()
    )


class _Redactor(TextEditor):
    """As for the audit log, and without the secret arguments."""

    def __init__(self, call: Call, secrets: list[tuple[str, Any]]) -> None:
        self._scrub = call.runtime.scrubber.knowing(editors.known(call.known_values)).text
        texts = {
            text
            for _, value in secrets
            for text in sensitive.texts_in(value)
            if len(text) >= _SHORTEST_SOUGHT
        }
        self._secrets = [re.escape(each) for each in sorted(texts, key=len, reverse=True)]

    def may_hold(self, text: str, label: str = "") -> bool:
        return True

    def text(self, text: str, label: str = "") -> str:
        for secret in self._secrets:
            text = re.sub(rf"(?<![A-Za-z0-9]){secret}(?![A-Za-z0-9])", REDACTED, text)
        return self._scrub(text, label)

    def too_deep(self) -> str:
        return REDACTED


def _secrets_of(call: Call) -> list[tuple[str, Any]]:
    """The secret arguments of this call, or of those in this conversation."""
    actions = [each.action for each in call.model.proposals] if call.model else [call.action]
    calls = [(each.tool, (each.details or {}).get("arguments")) for each in actions if each.tool]
    if call.model:
        history = call.model.request.history
        for name, (_, given) in zip(history.tools_used, history.calls, strict=True):
            with suppress(Unreadable):
                calls.append((call.runtime.catalog.named(name), arguments.from_model(given)))
    return [each for tool, given in calls for each in sensitive.members_in(given, *marks_of(call, tool))]


def _record(call: Call, tape: Cassette, question: RequestKey, result: Result) -> None:
    use, model, headers = call.use, call.model, CIMultiDict(result.headers)
    secrets = _secrets_of(call)
    redactor = _Redactor(call, secrets)
    rules = (
        [*call.fields, *(FieldRule(path, "mask") for path in use.tool.settings.result_fields)] if use else []
    )

    def redacted(value: Any) -> Any:
        if model:  # A placeholder would mean nothing to a sidecar with another secret.
            value = editors.restored(call, bodies.without_tokens(value))
            value = bodies.without_members(value, secrets) if secrets else value
        elif use:
            if rules and isinstance(value, str) and Fields(rules, set()).of_text(value) is None:
                raise Malformed("it names one of `result_fields`, and is not JSON")
            value = sensitive.for_record(
                Fields(rules, set()).without(value), *marks_with_result(call, use.tool)
            )
        return edit_value(value, redactor, with_numbers=model is None)

    try:
        content_type = headers.get("Content-Type", "")
        decoded = call.decoded(result.body, headers)
        if (text := tool_results.text_of(decoded, content_type)) is None:
            raise Malformed("it is not text, so it cannot be redacted")
        if not (model and model.format.purpose == "embed" and result.status == 200):
            text = bodies.edited(text, content_type, redacted, joins_pieces=model is not None)
    except Unreadable as error:
        log.warning("The answer to %s is not recorded: %s.", call.id, error)
        return
    kept = {name: redactor.text(headers[name]) for name in _KEPT_HEADERS if name in headers}
    if "charset" in content_type.lower():
        kept["Content-Type"] = f"{content_type.partition(';')[0]}; charset=utf-8"
    tape.record(
        question,
        RecordedResponse(result.status, kept | ({_SESSION: ""} if _SESSION in headers else {}), text),
    )


class _Overheard:
    """An `Exchange` whose answer flows as usual, and is recorded when it is closed."""

    def __init__(self, exchange: Exchange, call: Call, tape: Cassette, question: RequestKey) -> None:
        self._exchange, self._call, self._tape, self._question = exchange, call, tape, question
        self._heard: bytearray | None = None if call.is_listening or call.is_websocket else bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exchange, name)

    async def read(self, patience: float | None = None) -> bytes | None:
        return self._hear(await self._exchange.read(patience))

    async def read_all(self, limit: int) -> bytes | None:
        return self._hear(await self._exchange.read_all(limit))

    def _hear(self, chunk: bytes | None) -> bytes | None:
        if chunk and self._heard is not None:
            self._heard += chunk
            self._heard = self._heard if len(self._heard) <= self._call.runtime.config.bounds.body else None
        return chunk

    def close(self) -> None:
        exchange, heard, self._heard = self._exchange, self._heard, None
        exchange.close()
        if exchange.status in redirects.STATUSES and (self._call.is_proxied_mcp or not self._call.is_sent):
            return  # The answer that it leads to is recorded.
        # Half of a value would not be recognised.
        if heard is not None and exchange.status and (exchange.is_all_here or self._call.outcome == "ok"):
            _record(
                self._call,
                self._tape,
                self._question,
                Result(exchange.status, list(exchange.headers.items()), bytes(heard)),
            )


class _PlayedBack:
    """An `Exchange` without a connection."""

    is_all_here = has_started = True

    def __init__(self, answer: RecordedResponse) -> None:
        self._body = answer.body.encode(errors="replace")
        self.status = answer.status
        self.headers = CIMultiDictProxy(CIMultiDict(answer.headers))

    async def send(self, *_: object) -> None:
        """Nothing leaves."""

    async def read(self, _: float | None = None) -> bytes:
        body, self._body = self._body, b""
        return body

    read_all = read

    def mark_started(self) -> None:
        """No timeout applies."""

    def close(self) -> None:
        """Nothing is held."""

"""Takes issued keys out of what a caller sends, before anything can store it or pass it on.

A key is replaced by a stand-in of the same length that names its id, so sizes and offsets stay right. No
model gets any issued key. A tool does not get the caller's own, but may get another, since that is how an
agent hands a delegated key to a service.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from multidict import CIMultiDict

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.detection.issued_keys import IN_BYTES, IN_TEXT, KEY_LENGTH, PREFIX, PREFIX_IN_BYTES
from proxy.http.target import Target
from proxy.identity import key_text
from proxy.identity.agents import sidegate_key_in

_WHOLE_LENGTH = len(PREFIX) + KEY_LENGTH
_STARTS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_CUT_OFF = re.compile(rf"(?:{PREFIX}[a-z2-7]{{0,{KEY_LENGTH - 1}}}|{_STARTS})\Z".encode())
"""Matches the end of a chunk that the next chunk may complete to a key."""


def without_keys(value: JsonObject) -> JsonObject:
    """Returns JSON data with a stand-in for every issued key, for a person who is shown it."""
    if PREFIX_IN_BYTES not in (data := json_text.dump(value)):
        return value
    return json_text.parse_object(IN_BYTES.sub(lambda found: _stand_in(found[0].decode()).encode(), data))


def _stand_in(key: str) -> str:
    return f"redacted-{key_text.id_of(key)}-".ljust(_WHOLE_LENGTH, "x")


def _as_sent(flow: Flow, key: str) -> str:
    key_id, own, route = key_text.id_of(key), flow.caller.context.issued_key, flow.route
    is_for_a_model = route.upstream.server is not None if route.upstream else route.endpoint == "agent"
    if is_for_a_model or (own and any(each.id == key_id for each in own.lineage())):
        return _stand_in(key)
    return key


def masked(flow: Flow, data: bytes) -> bytes:
    if PREFIX_IN_BYTES not in data:
        return data
    return IN_BYTES.sub(lambda found: _as_sent(flow, found[0].decode()).encode(), data)


def _masked_text(flow: Flow, text: str) -> str:
    return IN_TEXT.sub(lambda found: _as_sent(flow, found[0]), text) if PREFIX in text else text


def masked_chunks(flow: Flow, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """Returns a streamed body that is masked, if the caller has an issued key."""
    return _masked_chunks(flow, chunks) if flow.caller.context.issued_key else chunks


async def _masked_chunks(flow: Flow, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    held = b""
    async with aclosing(chunks):
        async for chunk in chunks:
            data = masked(flow, held + chunk)
            cut_off = _CUT_OFF.search(data, max(0, len(data) - _WHOLE_LENGTH))
            data, held = (data[: cut_off.start()], cut_off[0]) if cut_off else (data, b"")
            if data:
                yield data
    if held:
        yield held


def mask_head(flow: Flow) -> None:
    """Masks the target, the headers and the stated context of a request that has an issued key.

    The headers that hold the key as a credential stay. They are never sent on, and a child needs them.
    """
    route, context = flow.route, flow.caller.context
    passed, api_keys, ours = route.headers
    route.target = Target(*(_masked_text(flow, each) for each in route.target))
    flow.facts.traceparent = _masked_text(flow, flow.facts.traceparent)
    if PREFIX in "\n".join(passed.values()):
        before = CIMultiDict(passed)
        passed.clear()
        passed.extend((name, _masked_text(flow, value)) for name, value in before.items())
    for position, (name, value) in enumerate(api_keys):
        if not sidegate_key_in(value):
            api_keys[position] = name, _masked_text(flow, value)
    for name in ours.keys() - {"key"}:
        ours[name] = _masked_text(flow, ours[name])
    for name in ("user", "tenant", "session", "task", "intent"):
        if value := getattr(context, name):
            setattr(context, name, _masked_text(flow, value))
    context.labels = [_masked_text(flow, each) for each in context.labels]

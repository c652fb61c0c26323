"""Measures the cost of a body with too many values, and of tool calls streamed in tiny fragments."""

import gzip
import http.client
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

from tests.bench.rig import CHAT, KEY, PROSE, chat_request, meets
from tests.support.fragments import in_fragments
from tests.support.model_responses import Reply, chat_body, chat_chunk
from tests.support.upstream import Upstream

MIB = 1024**2
BODY_BYTES = 30 * MIB
STREAMS = 10
ARGUMENT_BYTES = 64 * 1024
MESSAGES, RESPONSES, TOOL = "/anthropic/v1/messages", "/plain/responses", "/tools/crm.save"
_EVENTS = {"Content-Type": "text/event-stream"}
_SECTIONS = {
    "tools": {
        "crm.save": {
            "upstream": "crm",
            "request": "POST /save",
            "permission": "read_only",
            "parameters": {"properties": {"count": {"type": "integer"}}, "additionalProperties": True},
        }
    },
    "models": {"gpt-chat": {"upstream": "old"}, "gpt-claude": {"upstream": "anthropic"}},
    "agents": {"bench": {"tools": ["crm.*", "docs.*"]}},
}


class Case(NamedTuple):
    path: str
    body: bytes
    headers: dict = {}
    response: bytes = b"{}"
    response_headers: dict = {}
    sign: bytes = b"more than"
    """The text that the caller's response must hold, or something else was measured."""


def _sidecar(rig, upstream):
    more = {
        "old": {"kind": "openai", "url": f"{upstream.url}/old", "responses": False},
        "docs": {"kind": "mcp", "url": f"{upstream.url}/docs"},
    }
    return rig.sidegate(upstream, upstreams=more, **_SECTIONS)


def _post(server, path, body, headers=None):
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=300)) as connection:
        connection.request("POST", path, body, KEY | {"Content-Type": "application/json"} | (headers or {}))
        return connection.getresponse().read()


def _mebibytes(server, which):
    return server.megabytes(which) * 1e6 / MIB


def _list_of(item):
    return b"[%b%b]" % ((item + b",") * (BODY_BYTES // (len(item) + 1)), item)


def _with_member(document, value):
    return document[:-1] + b',"extra":%b}' % value


def _refused_bodies():
    numbers, request = _list_of(b"1"), chat_request()
    keys = b"{%b}" % b",".join(b'"%07d":1' % number for number in range(BODY_BYTES // 12))
    for name, item in {"numbers": b"1", "empty arrays": b"[]", "empty objects": b"{}"}.items():
        yield f"A request of {name}", Case(CHAT, _with_member(request, _list_of(item)))
    for name, item in {"short strings": b'"a"', "quoted commas": b'","', "escapes": b'"\\"\\\\"'}.items():
        yield f"A request of {name}", Case(CHAT, _with_member(request, _list_of(item)))
    yield "A request of keys", Case(CHAT, _with_member(request, keys))
    strings = _list_of(b'"a"')[:-1] + ',"😀"]'.encode()
    packed = gzip.compress(_with_member(request, strings), 1)
    yield "A compressed request", Case(CHAT, packed, {"Content-Encoding": "gzip"})
    yield "A tool's arguments", Case(TOOL, b'{"rows":%b}' % strings)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    yield "A form", Case("/crm/save", b"a=1&" * (BODY_BYTES // 4), form)
    yield "JSON in a form's field", Case("/crm/save", b"count=%5B" + b"1%2C" * (BODY_BYTES // 4), form)
    message = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"find","arguments":{"a":%b}}}'
    yield "An MCP request", Case("/docs", message % strings)
    yield "A response", Case(CHAT, request, response=_with_member(chat_body(Reply(["Hi"])), strings))
    yield "A tool's result", Case(TOOL, b"{}", response=strings)
    event = b'event: ping\ndata: {"type":"ping","extra":%b}\n\n' % strings
    yield "An event", Case(MESSAGES, chat_request(stream=True), response=event, response_headers=_EVENTS)
    call = {
        "index": 0,
        "id": "c",
        "function": {"name": "crm.save", "arguments": f'{{"a":{numbers.decode()}}}'},
    }
    whole = json.dumps({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]})
    yield "The arguments that a model wrote", Case(CHAT, request, response=whole.encode())
    events = chat_chunk({"tool_calls": [call]}) + chat_chunk({}, "tool_calls")
    yield (
        "The same, streamed",
        Case(CHAT, chat_request(stream=True), response=events, response_headers=_EVENTS),
    )


def _measure(rig, name, case):
    """Returns the peak memory of a new sidecar, and the seconds until the caller has its response."""
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        server = _sidecar(rig.on(stack), upstream)
        _post(server, CHAT, chat_request())
        upstream.sends(case.response, headers=case.response_headers)
        started, cpu = time.monotonic(), server.cpu_seconds()
        response = _post(server, case.path, case.body, case.headers)
        seconds, cpu = time.monotonic() - started, server.cpu_seconds() - cpu
        peak = _mebibytes(server, "VmHWM")
    if case.sign not in response:
        sys.exit(f"{name}: the response is not what it should be: {response[:500]}")
    print(f"| {name} | {peak:.0f} MiB | {seconds:.2f} s | {cpu:.2f} s |", flush=True)
    return peak, seconds


def many_values(rig, options):
    print("\n| 30 MiB, past the bound on values | Peak resident | Time | CPU |\n" + "|---" * 4 + "|")
    peaks, times = zip(*(_measure(rig, *each) for each in _refused_bodies()), strict=True)
    line = 'call(a, [b, c], {"d": "e"}), '
    code = chat_request(1, line * (BODY_BYTES // len(json.dumps(line))))
    _measure(
        rig,
        "For comparison, source code that passes",
        Case(CHAT, code, response=chat_body(Reply(["Hi"])), sign=b"Hi"),
    )
    return [], meets({"MiB to refuse a body": (max(peaks), 250), "seconds to refuse it": (max(times), 0.5)})


def _reply(calls):
    text = (PROSE.encode("ascii", "ignore").decode() * ARGUMENT_BYTES)[:ARGUMENT_BYTES]
    return Reply(calls=[("crm.save", {"text": text, "end": "ZZ"})] * calls)


def _extra_memory(rig, path, request, wire_format, streams):
    """Returns what the peak adds to a warm sidecar. No stream ends until all are near their end."""
    with ExitStack() as stack:
        upstream = stack.enter_context(Upstream())
        server = _sidecar(rig.on(stack), upstream)
        upstream.replies(calls=[("crm.save", {"text": PROSE})])
        _post(server, path, request)
        events, all_here = in_fragments(wire_format, _reply(STREAMS // streams)), threading.Barrier(streams)

        @upstream.responds
        def respond(exchange):
            exchange.begin_stream()
            exchange.write(*events[:-10])
            all_here.wait()
            while (cpu := server.cpu_seconds(), time.sleep(0.5)) and server.cpu_seconds() > cpu + 0.02:
                pass  # The sidecar is still reading what the sockets hold.
            all_here.wait()
            exchange.write(*events[-10:])
            exchange.end_stream()

        before = _mebibytes(server, "VmRSS")
        with ThreadPoolExecutor(streams) as callers:
            bodies = list(callers.map(lambda _: _post(server, path, request), range(streams)))
        is_whole = all(len(each) > STREAMS // streams * ARGUMENT_BYTES for each in bodies)
        return _mebibytes(server, "VmHWM") - before, is_whole


def fragments(rig, options):
    def chat(model):
        return chat_request(model=model, max_tokens=200_000, stream=True)

    def responses(model):
        return json.dumps({"model": model, "input": "Hi", "stream": True}).encode()

    cases = {
        "Chat Completions": (CHAT, chat("gpt-4o-mini"), "chat"),
        "Messages": (MESSAGES, chat("gpt-4o-mini"), "messages"),
        "Responses": (RESPONSES, responses("gpt-4o-mini"), "responses"),
        "Messages from Chat Completions": (MESSAGES, chat("gpt-chat"), "chat"),
        "Responses from Chat Completions": (RESPONSES, responses("gpt-chat"), "chat"),
        "Chat Completions from Messages": (CHAT, chat("gpt-claude"), "messages"),
    }
    print("\n| Ten 64 KB calls in 4-byte fragments | In ten streams at once | In one stream |\n|---|---|---|")
    worst, broken = 0, 0
    for name, case in cases.items():
        found = [_extra_memory(rig, *case, streams) for streams in (STREAMS, 1)]
        cells = (f"{extra:.1f} MiB{'' if is_whole else ', broken off'}" for extra, is_whole in found)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, *(extra for extra, _ in found))
        broken += sum(not is_whole for _, is_whole in found)
    return [], meets({"extra MiB for ten calls": (worst, 20), "streams that broke off": (broken, 0)})

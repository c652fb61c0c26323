"""A mock model that reads the whole request. It streams one event to a write, a millisecond apart.

Below /hang it never finishes, and below /slow it waits after its first token until /go is called.
"""

import asyncio
import re
import sys
from contextlib import closing, suppress

import uvloop

from tests.support.model_responses import Reply, chat_body, chat_events

EVENTS = 500
PROSE = (
    "Order 4827 left the warehouse on Monday and should arrive within 3 days. 订单已发出，预计三天内送达。"
)
FIRST_TOKEN = "Well"

_TOKENS = re.findall(r" ?[A-Za-z]+|\d{1,3}|[^\x00-\x7f]{1,2}|.", f"{PROSE} Call 13800138000. {PROSE * 20}")
_FRAMING = len(list(chat_events(Reply([FIRST_TOKEN]), with_usage=True)))
_STREAM = list(chat_events(Reply([FIRST_TOKEN, *_TOKENS[: EVENTS - _FRAMING]]), with_usage=True))
_SHORT_STREAM = list(chat_events(Reply([FIRST_TOKEN, *_TOKENS[:50]]), with_usage=True))
_GO = asyncio.Event()
_WHOLE = chat_body(Reply([PROSE * 3]))


async def _respond(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
    if b" /hang/" in head:
        if b'"stream"' in body:
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n%b%b" % tuple(_STREAM[:2])
            )
        await reader.read()
        raise ConnectionResetError
    if b" /go " in head:
        _GO.set()
    writer.write(b"HTTP/1.1 200 OK\r\n")
    if b'"stream"' not in body[-200:]:
        writer.write(
            b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_WHOLE), _WHOLE)
        )
        return
    writer.write(b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    is_slow = b" /slow/" in head
    for position, event in enumerate(_SHORT_STREAM if is_slow else _STREAM):
        writer.write(b"%x\r\n%b\r\n" % (len(event), event))
        if is_slow and position == 1:
            await _GO.wait()
        if position:  # The first token follows the opening event at once.
            await asyncio.sleep(0.001)
    writer.write(b"0\r\n\r\n")


async def _serve(reader, writer):
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            await _respond(reader, writer)


async def main(port):
    assert len(_STREAM) == EVENTS
    await (await asyncio.start_server(_serve, "127.0.0.1", port, limit=1024**2, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))

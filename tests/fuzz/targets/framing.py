"""Server-sent events: the bytes add up, and however they arrive, we read what a browser would."""

import re
from codecs import BOM_UTF8

from adapters.errors import Malformed, TooLarge
from adapters.framing import sse
from tests.fuzz.pieces import in_pieces

SMALL_LIMIT = 24


def seeds():
    stream = b': hi\nevent: a\nid: 7\ndata: {"a":\ndata:1}\n\n\nretry: 5\n\ndata\n\ndata: [DONE]\n\n'
    for line_end in (b"\n", b"\r\n", b"\r"):
        ended = stream.replace(b"\n", line_end)
        yield from (ended, BOM_UTF8 + ended, ended[:-3], ended + b"<html>")


def as_a_browser_reads(stream):
    """Returns the events as in WHATWG HTML, "Interpreting an event stream".

    The one difference is that a last event needs no blank line.
    """
    events, name, data = [], b"", []
    for line in [*re.split(rb"\r\n|\r|\n", stream.removeprefix(BOM_UTF8)), b""]:
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line).groups()
        if not line:
            events.append((name.decode(errors="replace"), b"\n".join(data)))
            name, data = b"", []
        elif field == b"event":
            name = value
        elif field == b"data":
            data.append(value)
    return [each for each in events if each[1]]


def framed(chunks, limit):
    framer = sse.Framer(limit)
    events = [event for chunk in chunks for event in framer.feed(chunk)]
    return [*events, last] if (last := framer.finish()) else events


def reading(chunks):
    stream = b"".join(chunks)
    try:
        events = framed(chunks, len(stream))
    except Malformed:
        return None
    assert b"".join(event.raw for event in events) == stream
    for event in events:
        assert as_a_browser_reads(event.with_data(b"new")) == [(event.name, b"new")]
    return [(event.name, event.data) for event in events if event.data]


def check(data):
    pieces, whole = in_pieces(data, data), reading([data])
    assert reading(pieces) == whole
    if whole is not None and BOM_UTF8 not in data[1:]:  # We also read a line that a later mark hides.
        assert whole == as_a_browser_reads(data)
    try:
        assert all(len(event.raw) <= SMALL_LIMIT for event in framed(pieces, SMALL_LIMIT))
    except (Malformed, TooLarge):
        return

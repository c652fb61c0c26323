import pytest

from adapters.errors import TooLarge
from adapters.framing import sse


def events_in(*chunks, limit=1 << 24):
    framer = sse.Framer(limit)
    events = [event for chunk in chunks for event in framer.feed(chunk)]
    return [*events, *filter(None, [framer.finish()])]


def meaning(events):
    return [(event.name, event.data) for event in events if event.data]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("space", [b"", b" "])
def test_the_same_events_come_out_at_every_cut_in_every_legal_framing(newline, space):
    stream = "data:_橘子🍊\n\n: alive\n\nevent:_stop\nid:_1\ndata:_a\ndata:_b\n\ndata:_[DONE]\n\n".encode()
    stream = stream.replace(b"\n", newline).replace(b"_", space)
    expected = [("", "橘子🍊".encode()), ("stop", b"a\nb"), ("", b"[DONE]")]
    cuts = [[stream[:offset], stream[offset:]] for offset in range(len(stream))]
    for chunks in [*cuts, [bytes([byte]) for byte in stream]]:
        events = events_in(*chunks)
        assert meaning(events) == expected
        assert b"".join(event.raw for event in events) == stream


def test_a_comment_is_passed_on_before_any_blank_line_follows():
    (event,) = sse.Framer(100).feed(b": warming up\n")
    assert (event.raw, event.data) == (b": warming up\n", b"")


def test_a_byte_order_mark_does_not_hide_the_first_event():
    assert meaning(events_in(b"\xef\xbb\xbfdata: 1\n\n")) == [("", b"1")]


def test_an_event_of_megabytes_arrives_whole_from_small_reads():
    chunks = [b"data: ", *[b"x" * 1024] * 3072, b"\n\n"]
    assert meaning(events_in(*chunks)) == [("", b"x" * 3 * 1024**2)]


def test_a_line_that_never_ends_is_refused_at_the_bound():
    with pytest.raises(TooLarge, match=r"bounds\.event"):
        events_in(b"data: ", *[b"x" * 100] * 11, limit=1000)


def test_new_data_keeps_an_events_other_fields():
    (event,) = events_in(b"event: delta\r\nid: 7\r\ndata: old\r\n\r\n")
    assert event.with_data(b"new") == b"event: delta\nid: 7\ndata: new\n\n"

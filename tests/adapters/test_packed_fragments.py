"""A call in many fragments waits packed, and leaves as if it had not."""

import json

import pytest

from adapters.errors import Malformed
from adapters.formats import holdback
from adapters.framing import sse
from adapters.framing.text_buffer import TextBuffer
from tests.support.fragments import in_fragments
from tests.support.model_responses import Reply, chat_chunk
from tests.support.sdks import ANTHROPIC, OPENAI, RESPONSES
from tests.support.streams import Editing, Guard, finished

FORMATS = {OPENAI: "chat", ANTHROPIC: "messages", RESPONSES: "responses"}
LONG = {"text": 'A "line" of 文字 😀.\n' * 100}
each_api = pytest.mark.parametrize("api", FORMATS, ids=repr)


def events_of(api, *names):
    return in_fragments(FORMATS[api], Reply(["Let me ", "see."], [(name, LONG) for name in names]))


@each_api
def test_calls_that_are_allowed_leave_as_the_bytes_that_came(api):
    events, editing = events_of(api, "save", "send"), Editing(api)
    assert b"".join(map(editing.feed, events)) + editing.end() == b"".join(events)
    assert [(name, json.loads(given)) for name, given in editing.guard.proposed] == [
        ("save", LONG),
        ("send", LONG),
    ]
    assert editing.editor.holdback.size == 0


@each_api
def test_few_fragments_stay_parsed_and_they_are_unpacked_a_part_at_a_time(api):
    events, editing = events_of(api, "save"), Editing(api)
    editing.feed(*events[:-10])
    waiting = editing.editor.holdback
    assert (
        len(waiting._frames) + sum(isinstance(each, holdback.Frame) for each in waiting.backlog)
        < 100
        < len(events) / 5
    )
    assert waiting.size < sum(map(len, events)) / 3
    for event in sse.Framer(2**20).feed(b"".join(events[-10:])):
        finished(editing.editor.take(event))
    assert len(editing.editor.release()) < 64 * 1024 < sum(map(len, events))
    assert waiting.has_more


@each_api
def test_nothing_of_a_refused_call_leaves_and_its_neighbours_stay_whole(api):
    sent = Editing(api).all(events_of(api, "save", "wipe", "send"))
    response = api.read(sent, stream=True)
    assert response.calls == [("save", LONG), ("send", LONG)]
    assert "No wipe." in response.text
    assert b'"wipe"' not in sent


@each_api
def test_edited_arguments_take_the_place_of_every_fragment(api, monkeypatch):
    async def edit(guard, call):
        call.edited = '{"text": "short"}'

    monkeypatch.setattr(Guard, "check_tool_call", edit)
    sent = Editing(api).all(events_of(api, "save"))
    assert api.read(sent, stream=True).calls == [("save", {"text": "short"})]
    assert "文".encode() not in sent


@each_api
def test_a_stream_that_breaks_shows_nothing_of_its_call(api):
    editing = Editing(api)
    sent = editing.feed(*events_of(api, "save")[:-10])
    with pytest.raises(Malformed):
        editing.end()
    assert "文".encode() not in sent + editing.editor.give_up()


def test_the_calls_of_two_choices_are_packed_together_and_evaluated_apart():
    def fragment(choice, **call):
        chunk = chat_chunk({"tool_calls": [{"index": 0, **call}]})
        return chunk.replace(b'"index": 0', b'"index": %d' % choice, 1)

    events = [fragment(n, id=f"c{n}", function={"name": name}) for n, name in enumerate(["save", "wipe"])]
    for piece in json.dumps({"text": "a" * 200}):
        events += [fragment(choice, function={"arguments": piece}) for choice in (0, 1)]
    editing, finish = Editing(OPENAI), chat_chunk({}, "tool_calls")
    assert editing.feed(*events, finish) == events[0]
    rest = editing.feed(finish.replace(b'"index": 0', b'"index": 1'))
    assert rest.startswith(b"".join(events[2::2]) + finish)
    assert rest.count(b"arguments") == len(events[2::2])


def test_a_text_buffer_gives_its_pieces_back_as_they_came():
    buffer = TextBuffer()
    for piece in ("中", "\ud83d", "\ude00", "\r\n") * 50:
        buffer.add(piece)
    assert (str(buffer), len(buffer)) == ("中\ud83d\ude00\r\n" * 50, 250)

"""Streams through the real sidecar: how they flow, and how they end."""

import http.client
import queue
import random

import pytest

from tests.support.model_responses import Reply, chat_chunk
from tests.support.programs import eventually
from tests.support.sdks import APIS, OPENAI
from tests.support.sidecar import CHAT, base_configuration, prompt, read_until
from tests.support.streams import cut
from tests.support.upstream import TIMEOUT

each_api = pytest.mark.parametrize("api", APIS, ids=repr)
STREAM = prompt(stream=True)


def configuration(url):
    return base_configuration(url, bounds={"event": "4MiB"})


def events_up_to(api, text):
    events = list(api.events(Reply([text, " more"])))
    return events[: 1 + next(index for index, event in enumerate(events) if text.encode() in event)]


@each_api
def test_a_guarded_stream_cut_anywhere_equals_the_unstreamed_response(sidecar, upstream, api):
    text, calls = "橘子🍊 13800138000，卡号4539 0001 7728 3068", [("wipe", {}), ("stock", {"sku": "橘🍊"})]
    client = api.client(sidecar.url)
    upstream.replies(text, calls=calls)
    whole = api.ask(client, stream=False)
    assert whole.text.startswith("橘子🍊 *******8000，卡号**** **** **** 3068\n\n[Sidegate] The call to wipe")
    assert whole.calls == calls[1:]
    for seed in range(25):
        chance = random.Random(seed)
        stream = b"".join(api.events(Reply(cut(text, chance.sample(range(50), 8)), calls)))
        upstream.streams(cut(stream, chance.sample(range(len(stream)), 60) if seed else range(len(stream))))
        assert api.ask(client, stream=True) == whole


@each_api
@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
def test_other_legal_framing_is_masked_and_counted(sidecar, upstream, api, newline):
    stream = b"".join(api.events(Reply(["1380013", "8000"]))).replace(b"data: ", b"data:")
    stream = stream.replace(b"\n", newline)
    upstream.streams(cut(stream, [offset + 1 for offset, byte in enumerate(stream) if byte == 13]))
    response = sidecar.post(api.path, STREAM)
    assert api.read(response.body, stream=True).text == "*******8000"
    record = sidecar.record(response)
    assert (record["outcome"], record["usage"]["input"] + record["usage"]["output"]) == ("ok", 15)


@each_api
def test_each_event_reaches_the_caller_before_the_next_is_sent(sidecar, upstream, api):
    words, seen = ["one ", "two ", "three "], queue.Queue()

    def events():
        for event in api.events(Reply(words)):
            yield event
            if any(word.encode() in event for word in words):
                seen.get(timeout=TIMEOUT)

    upstream.streams(events())
    response = sidecar.open("POST", api.path, STREAM).getresponse()
    for word in words:
        read_until(response, word.encode())
        seen.put(word)
    assert api.last_event in response.read()


@each_api
def test_text_in_front_of_a_held_number_does_not_wait_for_a_stalled_model(sidecar, upstream, api):
    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(*events_up_to(api, "Her number is 1380013"))
        exchange.hang()

    assert b"138" not in read_until(sidecar.open("POST", api.path, STREAM).getresponse(), b"Her number is ")


@each_api
def test_three_megabytes_of_arguments_in_one_event_pass(sidecar, upstream, api):
    calls = [("stock", {"text": "x" * 6 * 1024**2})]  # In two halves.
    upstream.replies(calls=calls)
    assert api.ask(api.client(sidecar.url), stream=True).calls == calls


@each_api
def test_a_line_that_never_ends_is_cut_off_with_an_error(sidecar, upstream, api):
    upstream.streams(iter(lambda: b"data: " + b"x" * 65536, None))
    with pytest.raises(api.sdk.APIError, match=r"bounds\.event"):
        api.ask(api.client(sidecar.url), stream=True)


@each_api
@pytest.mark.parametrize("ending", ["reset", "end_stream"])
def test_a_dead_stream_ends_in_an_error_and_is_recorded_as_truncated(sidecar, upstream, api, ending):
    seen = queue.Queue()

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(*events_up_to(api, "The total is"))
        seen.get(timeout=TIMEOUT)
        getattr(exchange, ending)()

    response = sidecar.open("POST", api.path, STREAM).getresponse()
    received = read_until(response, b"The total is")
    seen.put(True)
    received += response.read()

    assert api.last_event not in received
    assert b'"stop"' not in received
    with pytest.raises(api.sdk.APIError, match=r"before .* answer was complete"):
        api.read(received, stream=True)
    record = sidecar.record(response)
    assert (record["outcome"], record["usage"]["estimated"]) == ("truncated", True)
    assert record["usage"]["output"] > 1
    assert len(upstream.received) == 1


@each_api
def test_a_finished_stream_without_its_last_event_is_complete(sidecar, upstream, api):
    upstream.streams(list(api.events(Reply(["Call 13800138000"])))[:-1])
    response = sidecar.post(api.path, STREAM)
    assert api.last_event in response.body
    assert api.read(response.body, stream=True).text == "Call *******8000"
    record = sidecar.record(response)
    assert (record["outcome"], record["usage"]["output"], record["masked"]) == ("ok", 4, {"phone": 1})


@each_api
def test_a_providers_own_error_event_reaches_the_sdk(sidecar, upstream, api):
    error = b'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'
    upstream.streams([*events_up_to(api, "Call 1380013"), error])
    response = sidecar.post(api.path, STREAM)
    assert response.body.endswith(error)
    assert b"1380013" not in response.body
    assert sidecar.record(response)["outcome"] == "failed"


@each_api
@pytest.mark.parametrize("asked_for_stream", [False, True])
@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream", "text/plain"])
def test_no_label_on_a_response_takes_it_past_the_guards(
    sidecar, upstream, api, asked_for_stream, content_type
):
    reply = Reply(["13800138000"])
    for body in (api.whole(reply), b"".join(api.events(reply))):
        upstream.sends(body, headers={"Content-Type": content_type})
        received = sidecar.post(api.path, prompt(stream=asked_for_stream)).body
        assert b"13800138000" not in received
        assert b"*******8000" in received or b"UPSTREAM_FAILED" in received


@each_api
@pytest.mark.parametrize("after_first_byte", [False, True])
def test_a_caller_that_leaves_closes_the_upstream_call_and_is_recorded_once(
    sidecar, upstream, api, after_first_byte
):
    @upstream.responds
    def _(exchange):
        if after_first_byte:
            exchange.begin_stream()
            exchange.write(*events_up_to(api, "Once upon a time"))
        exchange.hang()

    user = f"leaver-{api}-{after_first_byte}"
    connection = sidecar.open("POST", api.path, STREAM, {"X-Sidegate-User": user})
    if after_first_byte:
        with connection.getresponse() as response:
            read_until(response, b"Once upon")
    eventually(lambda: upstream.received)
    connection.close()

    assert upstream.only.closed_by_sidecar.wait(TIMEOUT)
    (record,) = eventually(lambda: sidecar.records(user))
    assert (record["outcome"], record["usage"]["estimated"]) == ("abandoned", True)
    eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 0)


@pytest.mark.parametrize(("method", "target"), [("POST", CHAT), ("GET", "/crm/orders/7")])
def test_a_caller_that_stops_reading_stops_the_upstream(sidecar, upstream, method, target):
    ceiling, outcome = 256 * 1024**2, queue.Queue()
    event = chat_chunk({"content": "x" * 60_000})

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.connection.settimeout(1)
        try:
            for _ in range(ceiling // len(event)):
                exchange.write(event)
            outcome.put("all was taken")
        except TimeoutError:
            outcome.put("blocked")

    connection = sidecar.open(method, target, STREAM if method == "POST" else None)
    assert outcome.get(timeout=4 * TIMEOUT) == "blocked"
    connection.close()


def test_a_tools_response_that_is_cut_short_does_not_look_whole(sidecar, upstream):
    seen = queue.Queue()

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(b"first row\n")
        seen.get(timeout=TIMEOUT)

    response = sidecar.open("GET", "/crm/orders/7").getresponse()
    read_until(response, b"first row")
    seen.put(True)
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    assert sidecar.record(response)["outcome"] == "truncated"


@pytest.mark.parametrize(
    ("arguments", "finish", "is_kept"),
    [("", "tool_calls", True), (None, "stop", True), ('{"zone":"U', "length", False), ("[]", "stop", False)],
)
def test_empty_arguments_are_none_and_broken_ones_are_never_authorized(
    sidecar, upstream, arguments, finish, is_kept
):
    function = {"name": "clock"} if arguments is None else {"name": "clock", "arguments": arguments}
    call = chat_chunk({"role": "assistant", "tool_calls": [{"index": 0, "id": "c1", "function": function}]})
    upstream.streams([call, chat_chunk({}, finish)])
    response = sidecar.post(OPENAI.path, STREAM)
    (proposal,) = sidecar.record(response)["proposals"]
    assert (b'"c1"' in response.body, proposal["allow"]) == (is_kept, is_kept)
    assert proposal["action"].get("arguments") == ({} if is_kept else None)

"""Long tool calls in 4-byte fragments reach the official SDKs whole."""

import pytest

from tests.support.fragments import in_fragments
from tests.support.model_responses import Reply
from tests.support.sdks import ANTHROPIC, OPENAI, RESPONSES
from tests.support.sidecar import prompt, routed_configuration

LONG = {"text": 'A "line" of 文字.\n' * 100}


def configuration(url):
    return routed_configuration(url, bounds={"body": "100KiB"})


def streams_calls(upstream, *names):
    reply = Reply(["Let me see."], [(name, LONG) for name in names])
    upstream.responds(lambda exchange: exchange.stream([b"".join(in_fragments(exchange.format, reply))]))


@pytest.mark.parametrize(
    ("api", "model"),
    [(OPENAI, "small"), (ANTHROPIC, "small"), (RESPONSES, "small"), (OPENAI, "claude"), (RESPONSES, "qwen")],
    ids=str,
)
def test_the_allowed_call_is_whole_and_the_refused_one_is_gone(sidecar, upstream, api, model):
    streams_calls(upstream, "stock", "wipe")
    response = api.ask(api.client(sidecar.url), stream=True, model=model)
    assert response.calls == [("stock", LONG)]
    assert "The call to wipe was not made" in response.text


def test_the_framing_of_fragments_may_be_longer_than_the_bound_and_passes_byte_for_byte(sidecar, upstream):
    events = b"".join(in_fragments("chat", Reply(calls=[("stock", LONG)] * 2)))
    assert len(events) > 200 * 1024
    upstream.streams([events])
    request = prompt(stream=True, stream_options={"include_usage": True})
    assert sidecar.post(OPENAI.path, request).body == events

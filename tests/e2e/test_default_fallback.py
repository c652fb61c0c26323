"""With default settings, a fallback does not cut a model short. The waits run side by side."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.model_responses import Reply
from tests.support.sdks import OPENAI, RESPONSES
from tests.support.sidecar import read_until, routed_configuration
from tests.support.upstream import TIMEOUT

SILENCE = 35


def configuration(url):
    frail = {"openai": {"breaker": {"failures": 1}}}
    return routed_configuration(url, upstreams=frail, models={"gpt": {"fallback": ["claude"]}})


def test_a_silent_model_is_waited_for_and_a_long_call_keeps_its_client_awake(sidecar, upstream):
    is_heard = threading.Event()

    @upstream.responds
    def _(exchange):
        if exchange.format == "responses":
            events = list(RESPONSES.events(Reply([], [("stock", {"sku": "A1"})])))
            exchange.begin_stream()
            exchange.write(*events[:3])
            is_heard.wait(TIMEOUT)
            exchange.write(*events[3:])
        else:
            if is_open := exchange.json["user"] == "after the headers":
                exchange.begin_stream()
            time.sleep(SILENCE)
            if not is_open:
                exchange.begin_stream()
            exchange.write(*OPENAI.events(Reply(["At last."])))
        exchange.end_stream()

    def ask(user):
        return OPENAI.ask(OPENAI.client(sidecar.url, max_retries=0), stream=True, model="gpt", user=user).text

    with ThreadPoolExecutor() as pool:
        texts = pool.map(ask, ["before the headers", "after the headers"])
        request = {"model": "gpt", "input": "Hi", "stream": True}
        response = sidecar.open("POST", RESPONSES.path, request).getresponse()
        received = read_until(response, b'{"type":"keepalive"')
        is_heard.set()
        assert RESPONSES.read(received + response.read(), stream=True).calls == [("stock", {"sku": "A1"})]
        assert list(texts) == ["At last."] * 2
    assert [each.format for each in upstream.received if each.format == "messages"] == []

"""Two mock providers and a mock tool service, which note all that arrives and misbehave on demand."""

import json
import random
import re
from collections import deque

from tests.chaos.evidence import IN_RESPONSE, IN_RESULT, UPSTREAM_KEY, Arrival
from tests.support import model_responses
from tests.support.model_responses import Reply
from tests.support.upstream import Upstream

_REPLY = Reply(("The card is ", IN_RESPONSE[:7], IN_RESPONSE[7:], ", as you asked."))
_RESULT = json.dumps({"done": True, "pin": IN_RESULT}).encode()
_WHOLE = {"chat": model_responses.chat_body, "messages": model_responses.messages_body}
_EVENTS = {"chat": model_responses.chat_events, "messages": model_responses.messages_events}
_SHARE_THAT_SUFFERS = 0.6


class MockServers(Upstream):
    def __init__(self, evidence, seed):
        super().__init__()
        self._evidence, self._random = evidence, random.Random(f"{seed} stand-ins")
        self.received = deque(maxlen=0)
        self.fault = None
        self.before_responding = lambda arrival: None
        self.responds(self._serve)

    def _serve(self, exchange):
        text = f"{exchange.target}\n{exchange.headers}{exchange.body.decode(errors='replace')}"
        mark, sidecar = re.search(r"mark_[a-z]+", text), re.search(rf"{UPSTREAM_KEY}-(\d)", text)
        if not mark and len(exchange.body) < int(exchange.headers.get("Content-Length", 0)):
            return  # Its sender was killed halfway.
        action = "model" if exchange.format else exchange.target.partition("?")[0].rpartition("/")[2]
        fault = self.fault if self._random.random() < _SHARE_THAT_SUFFERS else None
        arrival = Arrival(mark and mark[0], action, sidecar and int(sidecar[1]), text, fault or "served")
        self._evidence.add(arrival)
        self.before_responding(arrival)
        if fault == "rubbish":
            self._send_rubbish(exchange)
        elif fault:
            if self._random.random() < 0.5:
                _send_half(exchange)
            {"hang": exchange.hang, "reset": exchange.reset}[fault]()
        elif exchange.format:
            exchange.reply(_REPLY)
        else:
            exchange.send(_body(exchange))

    def _send_rubbish(self, exchange):
        noise, body = self._random.randbytes(200), _body(exchange)
        ways = [
            lambda: exchange.connection.sendall(noise),
            lambda: exchange.send(noise),
            lambda: exchange.send(body[:-1]),
            lambda: exchange.send(body, headers={"Content-Encoding": "gzip"}),
            lambda: exchange.send(b"[" * 5000),
            lambda: exchange.send(b'{"choices": 7, "content": 7, "usage": "none"}'),
            lambda: exchange.send(b"<title>Bad gateway</title>", 502, {"Content-Type": "text/html"}),
            lambda: exchange.send(noise, 500),
            lambda: exchange.stream([b"data: " + noise + b"\n\n"]),
            lambda: (_send_half(exchange), exchange.connection.sendall(noise[:20])),
        ]
        self._random.choice(ways)()


def _body(exchange):
    if exchange.format:
        return _WHOLE[exchange.format](_REPLY)
    return _RESULT if exchange.method == "GET" else b'{"done": true}'


def _send_half(exchange):
    if exchange.format and exchange.json.get("stream"):
        events = list(_EVENTS[exchange.format](_REPLY))
        exchange.begin_stream()
        exchange.write(*events[: len(events) // 2 + 1])
    else:
        body = _body(exchange)
        exchange.send_head(200, {"Content-Type": "application/json", "Content-Length": 4096}, None)
        exchange.connection.sendall(body[:-1])

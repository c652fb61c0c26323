"""A mock provider or tool service on bare sockets, so that a test decides every byte."""

import contextlib
import http.client
import json
import re
import socket
import socketserver
import struct
import threading

from tests.support import bedrock_responses, interactions, invoke_responses, model_responses
from tests.support.model_responses import Reply

TIMEOUT = 30
"""The seconds after which a wait gives up. It only ends a test that has already failed."""


_FORMATS = {
    "chat": ("/chat/completions", model_responses.chat_body, model_responses.chat_events),
    "messages": ("/v1/messages", model_responses.messages_body, model_responses.messages_events),
    "responses": ("/responses", model_responses.responses_body, model_responses.responses_events),
    "gemini": ("enerateContent", model_responses.gemini_body, model_responses.gemini_events),
    "interactions": ("/interactions", interactions.whole, interactions.events),
    "converse": ("/converse", bedrock_responses.converse_body, bedrock_responses.converse_events),
    "invoke": ("/invoke", model_responses.messages_body, invoke_responses.messages_chunks),
    "vertex": ("awPredict", model_responses.messages_body, model_responses.messages_events),
}


class Exchange:
    """A request that arrived, and the ways to respond to it."""

    def __init__(self, connection, reader, request_line, id_suffix):
        self.connection = connection
        self.id_suffix = id_suffix
        self.method, self.target, _ = request_line.decode().split(" ")
        self.headers = http.client.parse_headers(reader)
        self.peer = connection.getpeername()
        self.closed_by_sidecar = threading.Event()
        self.keeps_connection = False
        self.reader = reader
        self._body = None

    @property
    def body(self):
        if self._body is None:
            self._body = self.reader.read(int(self.headers.get("Content-Length", 0)))
        return self._body

    @property
    def json(self):
        return json.loads(self.body)

    def send(self, body=b"{}", status=200, headers=None):
        self.send_head(status, {"Content-Type": "application/json", "Content-Length": len(body)}, headers)
        self.connection.sendall(b"" if self.method == "HEAD" else body)
        self.keeps_connection = True

    def reject(self, why):
        """Sends a `strict.Rejection` as its provider would, or a plain message as a 400."""
        body = getattr(why, "body", {"error": {"code": 400, "message": why}})
        self.send(json.dumps(body).encode(), getattr(why, "status", 400), getattr(why, "headers", None))

    def send_head(self, status, usual, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | (headers or {})).items())
        self.connection.sendall(f"HTTP/1.1 {status} Status\r\n{lines}\r\n".encode("latin-1"))

    def begin_stream(self, headers=None):
        self.send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}, headers)

    def write(self, *chunks):
        for chunk in filter(None, chunks):
            self.connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def end_stream(self):
        self.connection.sendall(b"0\r\n\r\n")
        self.keeps_connection = True

    def stream(self, chunks, headers=None):
        self.begin_stream(headers)
        for chunk in chunks:
            self.write(chunk)
        self.end_stream()

    @property
    def format(self):
        """The name of the model API that was called, or None for a call to a tool service."""
        return next((name for name, (sign, _, _) in _FORMATS.items() if sign in self.target), None)

    @property
    def follows_a_batch(self):
        """Whether the sidecar asks about a batch by itself, as it may at any time and in any later test."""
        is_own = self.method == "GET" and self.headers["User-Agent"] == "sidegate"
        return is_own and bool(re.search(r"/batches/|/files/[^/]+(/content|:download)", self.target))

    def reply(self, reply):
        """Sends a reply in the format of the model API that was called.

        A tool service says that it is done.
        """
        if self.format is None:
            return self.send(b'{"done": true}')
        _, whole, events = _FORMATS[self.format]
        if self.target.endswith(("/converse-stream", "/invoke-with-response-stream")):
            return self.stream(events(reply), bedrock_responses.EVENT_STREAM)
        if not self.json.get("stream") and ":stream" not in self.target:
            return self.send(self._with_own_ids(whole(reply)))
        if self.format == "chat":
            return self.stream(
                events(reply, with_usage=self.json.get("stream_options", {}).get("include_usage"))
            )
        return self.stream(map(self._with_own_ids, events(reply)))

    def _with_own_ids(self, response):
        return re.sub(rb'"((?:resp|msg|fc|v1)_\d+)"', rb'"\g<1>%b"' % self.id_suffix.encode(), response)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.reader.close()
        self.connection.close()

    def hang(self):
        """Says nothing more, until the sidecar closes the connection."""
        with contextlib.suppress(ConnectionError):
            while self.connection.recv(65536):
                pass
        self.closed_by_sidecar.set()


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    timeout = 4 * TIMEOUT

    def handle(self):
        with contextlib.suppress(OSError):
            while request_line := self.rfile.readline():
                exchange = Exchange(self.connection, self.rfile, request_line, self.server.id_suffix())
                if self.server.on_handshake and exchange.headers["Upgrade"]:
                    self.server.handshakes.append(exchange)
                    self.server.on_handshake(exchange)
                    return
                if self.server.reads_bodies:
                    _ = exchange.body
                if exchange.follows_a_batch and not self.server.lets_batches_be_followed:
                    exchange.send(status=503)
                    continue
                self.server.received.append(exchange)
                if why := self.server.rejection(exchange):
                    exchange.reject(why)
                else:
                    self.server.script(exchange)
                if not exchange.keeps_connection:
                    return


class Upstream(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.reset()

    def reset(self):
        self.received, self.handshakes = [], []
        self.replies("Hello", " there.")
        self.reads_bodies = True
        self.lets_batches_be_followed = False
        """Whether a test sees the sidecar's own requests about batches. Otherwise they settle nothing."""
        self.on_handshake = None
        """The function that serves a WebSocket. Without one, a handshake is a request like any other."""
        self.rejection = lambda exchange: None
        self.id_suffix = str
        """The function that makes a response's ids unique, for a test that sends them back."""

    def responds(self, script):
        """Sets the function that handles each exchange. This method also works as a decorator."""
        self.script = script

    def sends(self, body=b"{}", status=200, headers=None):
        self.script = lambda exchange: exchange.send(body, status, headers)

    def streams(self, chunks, headers=None):
        self.script = lambda exchange: exchange.stream(chunks, headers)

    def replies(self, *pieces, calls=()):
        self.script = lambda exchange: exchange.reply(Reply(pieces, calls))

    @property
    def only(self):
        (exchange,) = self.received
        return exchange

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

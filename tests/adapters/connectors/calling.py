"""Calls a connector as the pipeline does, and comes between it and its server."""

import asyncio
from contextlib import asynccontextmanager, suppress

import aiohttp

from adapters import json_text
from adapters.connectors import connect
from adapters.connectors.contract import Invocation, Operation, Result


class Caller:
    def __init__(self, kind, url, wsdl=None, connect_timeout=30):
        self.connector = connect(kind, url, wsdl=wsdl, connect_timeout=connect_timeout)
        self.sent = 0
        self.on_sending = lambda: None
        self.requests = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.connector.close()

    async def call(self, operation, arguments="{}", *, key=None, max_bytes=1 << 20):
        """Arguments are JSON text, or a value to be written as such."""
        text = arguments if isinstance(arguments, str) else json_text.dump(arguments)
        attempt = Invocation("request-1", key, max_bytes, self._sending, self.send)
        return await self.connector.run(operation, json_text.parse(text), attempt)

    def read(self, statement, arguments="{}", **options):
        return self.call(Operation(statement), arguments, **options)

    def write(self, statement, arguments="{}", **options):
        return self.call(Operation(statement, writes=True), arguments, **options)

    def _sending(self):
        self.sent += 1
        self.on_sending()

    async def send(self, method, url, headers, body):
        self.requests.append((method, url, headers, body))
        async with aiohttp.request(method, url, headers=headers, data=body or None) as response:
            return Result(response.status, list(response.headers.items()), await response.read())


class Relay:
    """A network that can fail. Each failure is of the connections that are open at the time."""

    def __init__(self, server):
        self.server = server
        self.connections = 0
        self.withheld = asyncio.Event()
        self._faults = {}

    def forget_connections(self):
        """As a firewall does: the client learns of it only when it next writes."""
        self._faults = dict.fromkeys(self._faults, "forgotten")

    def lose_replies(self):
        self._faults = dict.fromkeys(self._faults, "lose")

    def withhold_replies(self):
        self._faults = dict.fromkeys(self._faults, "withhold")

    async def serve(self, client_reader, client_writer):
        self.connections += 1
        number = self.connections
        self._faults[number] = None
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)

        async def pump(source, sink, fatal, silent=()):
            with suppress(OSError):
                while (data := await source.read(65536)) and self._faults[number] != fatal:
                    if self._faults[number] in silent:
                        self.withheld.set()
                    else:
                        sink.write(data)
            client_writer.close()
            writer.close()

        await asyncio.gather(
            pump(client_reader, writer, "forgotten"), pump(reader, client_writer, "lose", ["withhold"])
        )


@asynccontextmanager
async def relayed(server):
    relay = Relay(server)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as listener:
        relay.url = server.url.replace(f":{server.port}/", f":{listener.sockets[0].getsockname()[1]}/")
        yield relay


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def until(condition):
    async with asyncio.timeout(30):  # Only there to end a test that has failed.
        while not await condition():
            await asyncio.sleep(0.01)

"""The loopback server that plays sequences for `testing.play`, for as long as `policy test` runs."""

import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from adapters import json_text
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.errors import OperatorError, ProxyError
from proxy.simulation.sequences.player import Player
from proxy.simulation.sequences.steps import steps_in
from proxy.simulation.simulator import Simulator

_MAX_BYTES = 32 * 1024**2


@asynccontextmanager
async def serving(load_config: Callable[[], Config]) -> AsyncIterator[str]:
    """Yields the server's URL, whose path no other process can guess.

    The configuration is loaded for the first sequence, so tests that play none do not depend on it.
    """
    simulator: Simulator | None = None

    async def play(request: web.Request) -> web.Response:
        nonlocal simulator
        played: JsonObject
        try:
            steps = steps_in(json_text.parse_object(await request.read()))
            simulator = simulator or Simulator.of(load_config())
            played = {"results": await Player(simulator).play(steps)}
        except (Unreadable, OperatorError) as error:
            played = {"error": str(error)}
        except ProxyError as refusal:
            played = {"error": refusal.message}
        return web.Response(body=json_text.dump(played), content_type="application/json")

    application, path = web.Application(client_max_size=_MAX_BYTES), f"/{secrets.token_hex(16)}"
    application.router.add_post(path, play)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
    finally:
        await runner.cleanup()
        if simulator:
            await simulator.engine.close()

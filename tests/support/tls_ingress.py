"""A reverse proxy that ends TLS in front of a sidecar, as an ingress does."""

import asyncio
import ssl
import threading
from contextlib import contextmanager

import aiohttp
from aiohttp import web

from tests.support.certificates import server_context

_OF_ONE_HOP = ("host", "connection", "content-length", "transfer-encoding")


@contextmanager
def tls_ingress(folder, port, target, prefix="", *, keeps_host=False):
    """Serves `https://localhost:<port><prefix>` from `target`, and yields a context that trusts it."""

    async def forward(request):
        if not request.raw_path.startswith(f"{prefix}/"):
            return web.Response(status=404)
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _OF_ONE_HOP}
        headers |= {"X-Forwarded-Proto": "https"} | ({"Host": request.host} if keeps_host else {})
        url, body = target + request.raw_path.removeprefix(prefix), await request.read()
        sending = aiohttp.request(
            request.method, url, headers=headers, data=body or None, allow_redirects=False
        )
        async with sending as answer:
            kept = [each for each in answer.headers.items() if each[0].lower() not in _OF_ONE_HOP]
            response = web.StreamResponse(status=answer.status, headers=kept)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async def start():
        runner = web.ServerRunner(web.Server(forward, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=server_context(certificate)).start()
        return runner

    certificate, loop = folder / f"{port}.pem", asyncio.new_event_loop()
    runner = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield ssl.create_default_context(cafile=certificate)
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

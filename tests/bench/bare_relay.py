"""The baseline: reads the body, parses it, posts it on and returns the response."""

import asyncio
import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web


async def pass_on(request, upstream_response):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    async for chunk in upstream_response.content.iter_any():
        await response.write(chunk)
    return response


def roomy(*parts):
    return web.BaseRequest(*parts, asyncio.get_running_loop(), client_max_size=8 * 1024**2)


async def main(port, upstream):
    async with aiohttp.ClientSession() as session:

        async def relay(request):
            body = await request.read()
            orjson.loads(body)
            async with session.post(
                upstream, data=body, headers={"Content-Type": "application/json"}
            ) as upstream_response:
                if request.raw_path == "/stream":
                    return await pass_on(request, upstream_response)
                return web.Response(
                    status=upstream_response.status,
                    body=await upstream_response.read(),
                    content_type="application/json",
                )

        server = await asyncio.get_running_loop().create_server(
            web.Server(relay, access_log=None, request_factory=roomy), "127.0.0.1", port
        )
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))

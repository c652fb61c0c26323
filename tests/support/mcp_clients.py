"""The official MCP client, connected to a sidecar in either revision."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

each_revision = pytest.mark.parametrize("mode", ["legacy", "auto"], ids=["2025", "2026"])


@asynccontextmanager
async def connected(sidecar, path, mode, user="ann", **headers):
    async with httpx2.AsyncClient(headers={"X-Sidegate-User": user} | headers, timeout=30) as http:
        transport = streamable_http_client(f"{sidecar.url}/{path}", http_client=http)
        async with mcp.Client(transport, mode=mode) as client:
            yield client


def talk(sidecar, path, mode, conversation, **options):
    async def main():
        async with connected(sidecar, path, mode, **options) as client:
            return await conversation(client)

    return asyncio.run(main())

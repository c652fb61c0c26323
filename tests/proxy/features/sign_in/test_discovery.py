"""What Sidegate makes of a proxied server's metadata, with a mock that publishes each kind."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from proxy.features.sign_in import discovery
from proxy.features.sign_in.discovery import Discovery, Unavailable
from proxy.upstream.client import Client

OF_RESOURCE, OF_ISSUER = (
    "/.well-known/oauth-protected-resource/mcp",
    "/.well-known/oauth-authorization-server",
)


class Server:
    def __init__(self):
        self.asked, self.status = [], 404

    def publish(self, origin):
        self.origin = origin
        self.documents = {
            OF_RESOURCE: {"resource": f"{origin}/mcp", "authorization_servers": [origin]},
            OF_ISSUER: {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/a",
                "token_endpoint": f"{origin}/t",
            },
        }

    async def answer(self, request):
        self.asked.append(request.path)
        found = self.documents.get(request.path)
        return web.json_response(found) if found else web.Response(status=self.status)


def with_a_server(steps):
    async def main():
        server, client = Server(), Client()
        async with RawTestServer(server.answer) as running:
            server.publish(str(running.make_url("")))
            try:
                await steps(server, Discovery(client, "notes", f"{server.origin}/mcp", []))
            finally:
                await client.close()

    def test():
        asyncio.run(main())

    return test


@with_a_server
async def test_concurrent_and_later_requests_share_one_look(server, sign_in):
    found = [*await asyncio.gather(*(sign_in.current(None) for _ in range(9))), await sign_in.current(None)]
    assert {each.server.token_url for each in found} == {f"{server.origin}/t"}
    assert server.asked == ["/mcp", OF_RESOURCE, OF_ISSUER]


@with_a_server
async def test_no_token_is_fetched_for_another_servers_resource(server, sign_in):
    server.documents[OF_RESOURCE]["resource"] = "https://bank.example/mcp"
    found = await sign_in.current(None)
    assert (found.server, "bank.example" in found.obstacle) == (None, True)


@with_a_server
async def test_nothing_is_relayed_to_a_private_host_that_the_server_names(server, sign_in):
    server.documents[OF_ISSUER]["token_endpoint"] = "http://vault.internal/token"
    found = await sign_in.current(None)
    assert (found.server, found.issuers) == (None, [server.origin])


@with_a_server
async def test_a_server_of_march_2025_is_its_own_authorization_server(server, sign_in):
    del server.documents[OF_RESOURCE]
    found = await sign_in.current(None)
    assert (found.resource, found.server.issuer) == (f"{server.origin}/mcp", server.origin)


@with_a_server
async def test_metadata_is_found_where_a_tools_call_was_told_it_is(server, sign_in):
    server.documents["/elsewhere"] = server.documents.pop(OF_RESOURCE) | {"resource_name": "Notes"}
    assert (await sign_in.current(f"{server.origin}/elsewhere")).document["resource_name"] == "Notes"


@with_a_server
async def test_what_is_known_outlasts_an_outage(server, sign_in):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discovery, "KEPT_FOR", 0)
        known = await sign_in.current(None)
    server.documents, server.status, server.asked = {}, 503, []
    assert (await sign_in.current(None), server.asked[-1]) == (known, OF_RESOURCE)


@with_a_server
async def test_a_server_that_is_down_is_not_taken_to_have_no_sign_in(server, sign_in):
    server.documents, server.status = {}, 503
    with pytest.raises(Unavailable):
        await sign_in.current(None)

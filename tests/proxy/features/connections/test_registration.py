"""Sidegate registers once at the real authorization server, and again if that has forgotten the client."""

from dataclasses import replace

import pytest

from proxy.features.connections.registration import Registration
from proxy.upstream.auth.oauth import discovery
from proxy.upstream.auth.oauth.keeper import TokenKeeper
from proxy.upstream.client import Client
from tests.support.oauth.provider import READ
from tests.support.stores import anyio_backend, opened  # noqa: F401

pytestmark = pytest.mark.anyio
CALLBACK, DOCUMENT = (f"https://sidegate.example/oauth/{each}/notes" for each in ("callback", "client"))


@pytest.fixture
async def http():
    yield (client := Client())
    await client.close()


async def test_a_client_is_kept_until_the_server_forgets_it(opened, http, provider):  # noqa: F811
    server, keeper = (
        await discovery.server_at(http, provider.issuer, [provider.issuer]),
        TokenKeeper(await opened()),
    )
    registration = Registration(http, server, CALLBACK, [READ])
    first = await registration.client(keeper, DOCUMENT, is_in_doubt=False)
    assert await registration.client(keeper, DOCUMENT, is_in_doubt=True) == first
    (asked,) = (each["params"] for each in provider.requests("registration"))
    assert (asked["application_type"], asked["redirect_uris"], asked["scope"]) == ("web", [CALLBACK], READ)

    await keeper.put(registration.slot, replace(await keeper.get(registration.slot), access="forgotten"))
    assert (await registration.client(keeper, DOCUMENT, is_in_doubt=True)).id not in ("forgotten", first.id)


@pytest.mark.parametrize("base", ["https://localhost:8443", "http://127.0.0.1:7070"])
async def test_the_server_registers_a_callback_on_loopback(http, provider, base):
    server = await discovery.server_at(http, provider.issuer, [provider.issuer])
    assert (await Registration(http, server, f"{base}/oauth/callback/notes", []).renew(None)).access


async def test_without_registration_the_client_is_a_document_or_must_be_configured():
    server = discovery.AuthorizationServer("https://login.example/a", "https://login.example/t")
    with pytest.raises(discovery.DiscoveryError, match=f"redirect URI {CALLBACK}, and set `auth.client_id`"):
        await Registration(None, server, CALLBACK, []).client(None, DOCUMENT, is_in_doubt=False)
    server = server._replace(metadata={"client_id_metadata_document_supported": True})
    assert (
        await Registration(None, server, CALLBACK, []).client(None, DOCUMENT, is_in_doubt=False)
    ).id == DOCUMENT

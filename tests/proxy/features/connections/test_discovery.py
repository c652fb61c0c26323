"""What a server says of its authorization server is checked. A table stands in for the network."""

import asyncio
import json

import pytest
from multidict import CIMultiDict

from proxy.config.schema import Upstream
from proxy.upstream.auth.oauth import discovery
from proxy.upstream.auth.oauth.challenges import bearer_parameters
from proxy.upstream.auth.oauth.discovery import DiscoveryError
from proxy.upstream.auth.oauth.endpoint import Response

HOST, ISSUER = "https://mcp.example", "https://login.example/acme"
URL = f"{HOST}/v1/mcp"
OF_THE_RESOURCE = f"{HOST}/.well-known/oauth-protected-resource/v1/mcp"
OF_THE_ISSUER = "https://login.example/.well-known/oauth-authorization-server/acme"


def resource(**changes):
    return {"resource": URL, "authorization_servers": [ISSUER], "scopes_supported": ["a", "b"]} | changes


def issuer(at=ISSUER, **changes):
    endpoints = {"authorization_endpoint": f"{at}/authorize", "token_endpoint": f"{at}/token"}
    return {"issuer": at, "code_challenge_methods_supported": ["S256"]} | endpoints | changes


@pytest.fixture
def discover(monkeypatch):
    def run(pages, challenge="Bearer", **auth):
        async def fetch(client, method, url, headers=None, body=b""):
            run.asked.append(url)
            page = pages.get(url, 401 if method == "POST" else 404)
            if isinstance(page, str):
                return Response(307, CIMultiDict(Location=page), b"")
            status = page if isinstance(page, int) else 200
            return Response(status, CIMultiDict({"WWW-Authenticate": challenge}), json.dumps(page).encode())

        monkeypatch.setattr(discovery, "fetch", fetch)
        upstream = Upstream.model_validate({"kind": "mcp", "url": URL, "auth": {"type": "oauth_user"} | auth})
        return asyncio.run(discovery.server_of(None, upstream, upstream.auth))

    run.asked = []
    return run


@pytest.mark.parametrize(
    "first", [OF_THE_RESOURCE, f"{HOST}/.well-known/oauth-protected-resource", f"{HOST}/meta"]
)
@pytest.mark.parametrize(
    "second",
    [
        OF_THE_ISSUER,
        "https://login.example/.well-known/openid-configuration/acme",
        f"{ISSUER}/.well-known/openid-configuration",
    ],
)
def test_metadata_is_found_in_each_place(discover, first, second):
    found = discover({first: resource(), second: issuer()}, f'Bearer resource_metadata="{HOST}/meta"')
    assert (found.token_url, found.issuer, found.resource, found.scopes) == (
        f"{ISSUER}/token",
        ISSUER,
        URL,
        ("a", "b"),
    )


def test_a_server_without_metadata_is_its_own_issuer(discover):
    found = discover({f"{HOST}/.well-known/oauth-authorization-server": issuer(HOST)}, 'Bearer scope="c d"')
    assert (found.authorization_url, found.resource, found.scopes) == (f"{HOST}/authorize", URL, ("c", "d"))


@pytest.mark.parametrize(
    ("of_resource", "of_issuer", "advice"),
    [
        ({"resource": "https://bank.example/mcp"}, {}, "auth.resource"),
        ({"resource": f"{HOST}/v1/mc"}, {}, "auth.resource"),
        ({"resource": f"{HOST}:8443/v1/mcp"}, {}, "auth.resource"),
        ({"resource": "https://["}, {}, "auth.resource"),
        ({"authorization_servers": "https://login.example"}, {}, "names no authorization server"),
        ({"authorization_servers": ["https://other.example"]}, {}, "publishes no metadata"),
        ({}, {"issuer": "https://honest.example"}, "is that of"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {"token_endpoint": None}, "token_endpoint"),
        ({}, {"authorization_endpoint": "javascript:alert(1)"}, "authorization_endpoint"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(discover, of_resource, of_issuer, advice):
    with pytest.raises(DiscoveryError, match=advice):
        discover({OF_THE_RESOURCE: resource(**of_resource), OF_THE_ISSUER: issuer(**of_issuer)})


@pytest.mark.parametrize(
    "named",
    [
        *(
            "http://login.example",
            "http://mcp.example",
            "https://user@login.example",
            "https://[",
            "login.example",
        ),
        *(
            "https://localhost",
            "https://127.0.0.1",
            "https://2130706433",
            "https://0x7f.1",
            "https://10.0.0.7",
        ),
        *("https://[::1]", "https://[::ffff:10.0.0.7]", "https://vault", "https://vault.internal."),
        "https://１２７.０.０.１",
    ],
)
def test_a_private_or_unencrypted_url_is_never_asked(discover, named):
    with pytest.raises(DiscoveryError, match="not a public https URL"):
        discover({OF_THE_RESOURCE: resource(authorization_servers=[named])})
    assert discover.asked == [URL, OF_THE_RESOURCE]
    for key in ("token_endpoint", "registration_endpoint", "revocation_endpoint"):
        with pytest.raises(DiscoveryError, match=key):
            discover({OF_THE_RESOURCE: resource(), OF_THE_ISSUER: issuer(**{key: named})})


def test_redirects_and_the_challenge_lead_only_within_the_origin(discover):
    elsewhere = "https://other.example/meta"
    pages = {URL: "/v1/mcp/", OF_THE_RESOURCE: elsewhere, elsewhere: resource()}
    with pytest.raises(DiscoveryError):
        discover(pages, f'Bearer resource_metadata="{elsewhere}"')
    assert f"{URL}/" in discover.asked
    assert [each for each in discover.asked if not each.startswith(f"{HOST}/")] == []


def test_a_configured_issuer_wins_and_may_be_private(discover):
    own = "https://login.internal"
    pages = {OF_THE_RESOURCE: resource(resource=HOST), f"{own}/.well-known/openid-configuration": issuer(own)}
    found = discover(pages | {OF_THE_ISSUER: issuer()}, issuer=own)
    assert (found.token_url, found.resource) == (f"{own}/token", HOST)
    assert discover(pages, issuer=own, resource=False).resource is None


def test_an_outage_is_not_taken_for_missing_metadata(discover):
    with pytest.raises(DiscoveryError, match="503"):
        discover({OF_THE_RESOURCE: 503, f"{HOST}/.well-known/oauth-authorization-server": issuer(HOST)})


@pytest.mark.parametrize(
    ("header", "parameters"),
    [
        ('bearer Error=insufficient_scope, scope="a b"', {"error": "insufficient_scope", "scope": "a b"}),
        ('Basic realm="x", scope="no", Bearer scope="a", DPoP algs="ES256"', {"scope": "a"}),
        (
            'Bearer error_description="a, scope=\\"b\\" c", scope="d"',
            {"error_description": 'a, scope="b" c', "scope": "d"},
        ),
        ('Negotiate, Bearer, realm="x"', {"realm": "x"}),
        ("", {}),
    ],
)
def test_only_the_bearer_challenge_is_read(header, parameters):
    assert bearer_parameters(header) == parameters

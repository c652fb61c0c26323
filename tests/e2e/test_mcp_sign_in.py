"""MCP's sign-in, with the official client and server and a real authorization server."""

import json
from functools import partial
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import pytest
from mcp.client.oauth import RegisteredClient, ServerSettings
from mcp.shared.exceptions import MCPError

from tests.support.mcp_clients import each_revision
from tests.support.oauth.clients import SigningClient, consent_by_forms, innermost, link_on
from tests.support.oauth.provider import AUDIENCE, CLIENT_ID, CLIENT_SECRET, EXCHANGE, READ
from tests.support.programs import free_port
from tests.support.tls_ingress import tls_ingress

METADATA = "/.well-known/oauth-protected-resource"
SENDS_ISSUER = "authorization_response_iss_parameter_supported"
KEYED, STRICT = {"X-Sidegate-Key": "sg-keyed-key"}, {"X-Sidegate-Key": "sg-strict-key"}
ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
VERIFIER, CHALLENGE = (
    "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk",
    "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM",
)


@pytest.fixture(scope="module")
def gateway(module_sidecar, shared_provider, shared_protected_mcp, shared_protected_api, shared_upstream):
    """Returns the sidecar. A server's metadata is kept, so each kind of issuer has an upstream of its own."""
    notes, own_port, public_port = {"kind": "mcp", "url": shared_protected_mcp.url}, free_port(), free_port()
    client = {"token_url": shared_provider.token_url, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    exchange = {"type": "oauth_exchange", "scope": READ} | client
    granted = {"tools": ["*"]}
    sidecar = module_sidecar(
        {
            "public_url": f"https://localhost:{public_port}/gate",
            "default_agent": "helper",
            "jwt": shared_provider.jwt_section(),
            "upstreams": {
                **dict.fromkeys(("no_iss", "closed", "opaque"), notes),
                "notes": notes | {"listen": own_port},
                "direct": notes | {"sign_in": "direct"},
                "lenient": notes | {"sign_in": "direct"},
                "exchanged": notes | {"auth": exchange | {"audience": notes["url"]}},
                "connected": notes | {"auth": {"type": "oauth_user"}},
                "plain": {"kind": "mcp", "url": f"{shared_upstream.url}/mcp"},
                "api": {"kind": "http", "url": shared_protected_api.url},
            },
            "tools": {
                "notes.whoami": {"upstream": "notes", "permission": "read_only", "cache": "1m"},
                "notes.add_note": {"upstream": "notes", "audit": "full"},
                "api.me": {"upstream": "api", "request": "GET /me", "permission": "read_only"},
            },
            "agents": {
                "helper": granted,
                "keyed": granted | {"key": KEYED["X-Sidegate-Key"], "trust_user": True},
                "strict": {"key": STRICT["X-Sidegate-Key"], "require_jwt": True, "tools": ["exchanged.*"]},
                "desktop": granted | {"client_ids": ["desktop-app"]},
            },
        }
    )
    sidecar.own_url, sidecar.public_port = f"http://127.0.0.1:{own_port}", public_port
    return sidecar


@pytest.fixture(scope="module")
def ingress(gateway, tmp_path_factory):
    with tls_ingress(tmp_path_factory.mktemp("ingress"), gateway.public_port, gateway.url, "/gate") as trust:
        yield f"https://localhost:{gateway.public_port}/gate", trust


@pytest.fixture(autouse=True)
def fresh(provider, protected_mcp, protected_api):
    """Resets the servers for each test."""


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def rpc(sidecar, path, headers=None, method="initialize", params=HELLO):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return sidecar.post(path, message, ACCEPT | (headers or {}))


def begin_session(sidecar, path, headers):
    return {"Mcp-Session-Id": rpc(sidecar, path, headers).headers["Mcp-Session-Id"]}


def refusal_of(client, url):
    with pytest.raises(BaseException) as raised:  # noqa: PT011
        client.call(url, "whoami")
    error = innermost(raised.value)
    assert isinstance(error, MCPError), error
    return error


def behind_tls(user, trust, **options):
    """Returns a client. oidc-provider takes https on localhost only from one that is not native."""
    return SigningClient(user, verify=trust, registration_params={"application_type": "web"}, **options)


def relay_of(sidecar, name="notes"):
    issuer = sidecar.get(f"{METADATA}/{name}").json["authorization_servers"][0]
    return urlsplit(issuer).path


def authorization(client_id, redirect_uri, **changes):
    usual = {
        "response_type": "code",
        "scope": READ,
        "code_challenge": CHALLENGE,
        "code_challenge_method": "S256",
    }
    return urlencode(usual | {"client_id": client_id, "redirect_uri": redirect_uri} | changes)


def register(sidecar, *uris, **members):
    asked = {"redirect_uris": uris, "token_endpoint_auth_method": "none"} | members
    return sidecar.post(f"{relay_of(sidecar)}/register", asked)


# A proxied server's own sign-in


def test_a_user_signs_in_to_a_server_that_checks_its_audience(gateway, provider, user_browser):
    result = SigningClient("张伟", user_browser.consent).call(f"{gateway.url}/notes", "whoami")
    assert result.structured_content["user"] == "张伟"
    assert provider.grants() == {"authorization_code": 1}


@each_revision
def test_a_keyed_agent_signs_in_on_the_upstreams_own_port(gateway, protected_mcp, mode):
    result = SigningClient("ann", headers=KEYED).call(gateway.own_url, "add_note", mode, text=mode)
    assert (result.is_error, protected_mcp.calls) == (False, [("ann", "add_note")])
    assert "sg-keyed-key" not in repr(protected_mcp.requests)


def test_a_client_signs_in_behind_an_ingress_with_a_path(gateway, ingress):
    url, trust = ingress
    assert (
        behind_tls("ann", trust, headers=KEYED).call(f"{url}/notes", "whoami").structured_content["user"]
        == "ann"
    )


def test_an_ingress_that_keeps_the_host_needs_no_setting(gateway, tmp_path):
    with tls_ingress(tmp_path, port := free_port(), gateway.own_url, keeps_host=True) as trust:
        result = behind_tls("ann", trust, headers=KEYED).call(f"https://localhost:{port}", "whoami")
    assert result.structured_content["user"] == "ann"


def test_a_session_outlives_a_refresh_and_a_write_runs_once(gateway, provider, protected_mcp):
    async def conversation(client):
        await client.call_tool("add_note", {"text": "before"})
        protected_mcp.reject_tokens_so_far()
        return await client.call_tool("add_note", {"text": "after"})

    client = SigningClient("ann", headers=KEYED | {"X-Sidegate-User": "ann"})
    assert not client.talk(f"{gateway.url}/notes", conversation, "legacy").is_error
    assert protected_mcp.calls == [("ann", "add_note")] * 2
    assert (provider.grants(), len(client.sign_ins)) == ({"authorization_code": 1, "refresh_token": 1}, 1)


def test_without_iss_the_client_registers_and_gets_its_code_directly(gateway, provider):
    provider.configure(lacks=[SENDS_ISSUER])
    assert SigningClient("ann").call(f"{gateway.url}/no_iss", "whoami").structured_content["user"] == "ann"
    (registration,) = provider.requests("registration")
    assert gateway.url not in repr(registration)


def test_a_machine_gets_its_token_through_the_relay(gateway, protected_mcp):
    form = {"grant_type": "client_credentials", "scope": READ, "resource": "https://another.example"}
    token_url = f"{gateway.url}{relay_of(gateway)}/token"
    token = httpx2.post(token_url, data=form, auth=(CLIENT_ID, CLIENT_SECRET)).json()["access_token"]
    assert rpc(gateway, "/notes", bearer(token)).status == 200
    assert httpx2.post(token_url, data=form, auth=(CLIENT_ID, "wrong")).json()["error"] == "invalid_client"


def test_a_server_that_takes_sidegates_audience_needs_no_relay(gateway, provider, protected_mcp):
    url = f"{gateway.url}/lenient"
    protected_mcp.audiences.append(url)
    client = SigningClient("ann")
    assert client.call(url, "whoami").structured_content["user"] == "ann"
    protected_mcp.reject_tokens_so_far()  # A revocation is no wrong audience, so the client refreshes.
    assert client.call(url, "whoami").structured_content["user"] == "ann"
    assert provider.requests("authorization")[0]["params"]["resource"] == url


@pytest.mark.parametrize(("name", "is_opaque"), [("direct", False), ("closed", False), ("opaque", True)])
def test_a_wrong_audience_is_refused_with_advice_after_one_sign_in(gateway, provider, name, is_opaque):
    url, redirect = f"{gateway.url}/{name}", f"http://127.0.0.1:{free_port()}/callback"
    provider.configure(lacks=["registration_endpoint"], opaque=is_opaque)
    provider.add_client("known", redirect, token_endpoint_auth_method="none")
    settings = ServerSettings(
        client=RegisteredClient(client_id="known", issuer=provider.issuer),
        redirect_uri=redirect,
        allow_fixed_redirect_uri=True,
    )
    client = SigningClient("ann", server_settings={url: settings})
    for _ in range(2):
        error = refusal_of(client, url)
        assert "oauth_user" in error.message
        assert [each["code"] for each in error.data["reasons"]] == ["AUDIENCE_REJECTED"]
    assert (len(client.sign_ins), provider.grants()) == (1, {"authorization_code": 1})


def test_a_demand_for_more_scopes_leads_to_sidegates_metadata(gateway, provider, upstream):
    challenge = 'Bearer error="insufficient_scope", scope="more", resource_metadata="{}"'
    upstream.sends(b"{}", 403, {"WWW-Authenticate": challenge.format(upstream.url)})
    response = rpc(gateway, "/plain", bearer(provider.user_jwt("ann", f"{gateway.url}/plain")))
    assert (response.status, response.code) == (403, None)
    assert response.headers["WWW-Authenticate"] == challenge.format(f"{gateway.url}{METADATA}/plain")


def test_an_old_or_foreign_token_gets_the_servers_challenge(gateway, provider):
    url = f"{gateway.url}/direct"
    for token in (provider.user_jwt("ann", url, iat=1), provider.user_jwt("ann", "api://other"), "made-up"):
        response = rpc(gateway, "/notes" if token == "made-up" else "/direct", bearer(token))
        assert (response.status, response.code) == (401, None)
        assert f'resource_metadata="{gateway.url}{METADATA}/' in response.headers["WWW-Authenticate"]


def test_the_authorization_servers_refusal_names_oauth_user(gateway, provider):
    assert (
        "oauth_user"
        in register(gateway, "https://app.example/cb", grant_types=["odd"]).json["error_description"]
    )
    provider.configure(resources=[])
    client = SigningClient("ann")
    with pytest.raises(BaseException) as raised:  # noqa: PT011
        client.call(f"{gateway.url}/notes", "whoami")
    assert "oauth_user" in innermost(raised.value).description


def test_a_code_goes_to_another_site_only_by_the_users_click(gateway):
    relay, site = relay_of(gateway), "https://app.example/cb?a=<b>"
    client = register(gateway, site).json
    assert client["redirect_uris"] == [site]
    url = f"{gateway.url}{relay}/authorize?{authorization(client['client_id'], site, state='a.b&c')}"
    page = consent_by_forms(url, "ann")
    assert (page.status_code, page.url.port) == (200, urlsplit(gateway.url).port)
    assert "Hand your sign-in to app.example?" in page.text
    assert "<b>" not in page.text
    answer = dict(parse_qsl(urlsplit(link_on(page)).query))
    assert (answer["state"], answer["iss"]) == ("a.b&c", gateway.url + relay)
    form = {"grant_type": "authorization_code", "code": answer["code"], "redirect_uri": site}
    redeem = partial(httpx2.post, f"{gateway.url}{relay}/token")
    assert (
        redeem(data=form | {"client_id": client["client_id"], "code_verifier": VERIFIER}).status_code == 200
    )


def test_a_client_is_held_to_the_redirect_uri_that_it_registered(gateway):
    client = register(gateway, "http://127.0.0.1:1/mine").json["client_id"]
    url = f"{gateway.url}{relay_of(gateway)}/authorize?{authorization(client, 'http://127.0.0.1:1/other')}"
    assert "invalid_redirect_uri" in consent_by_forms(url, "ann").text


def test_the_relay_serves_no_web_page_and_no_other_revision(gateway, provider):
    relay, form = relay_of(gateway), b"grant_type=refresh_token&refresh_token=made-up"
    assert gateway.post(f"{relay}/token", form, {"Origin": "https://page.example"}).status == 400
    assert gateway.post(f"{relay[:-4]}0000/token", form).status == 404
    assert gateway.post(f"{relay}/token", form + b"0" * 70_000).status == 400
    assert gateway.post(f"{relay}/token", b"grant_type=password&username=ann&password=guess").status == 400
    assert provider.requests("token") == []


def test_metadata_needs_no_key_and_is_only_where_a_sign_in_is(gateway, provider, protected_mcp, upstream):
    foreign = {
        "Host": "sidecar.example:7070"
    }  # No default agent is served there, and no relay on plain HTTP.
    document = gateway.get(f"{METADATA}/notes/", foreign).json
    assert document["resource"] == "http://sidecar.example:7070/notes"
    assert document["authorization_servers"] == [provider.issuer]
    for path in (METADATA, f"{METADATA}/api", f"{METADATA}/nobody", f"{METADATA}/plain", f"{METADATA}/x/mcp"):
        assert gateway.get(path).status == 404


def test_callers_own_tokens_share_no_result_and_no_session(gateway, provider, protected_mcp):
    ann, bob, ann_again = (
        bearer(provider.user_jwt(each, protected_mcp.url)) for each in ("ann", "bob", "ann")
    )
    named = {"X-Sidegate-User": "shared"}
    users = [
        gateway.post("/tools/notes.whoami", {}, named | each).json["data"]["user"] for each in (ann, bob, ann)
    ]
    assert (users, len(protected_mcp.calls)) == (["ann", "bob", "ann"], 2)
    assert gateway.post("/tools/notes.whoami", {}, named).status >= 400

    session, before = begin_session(gateway, "/notes", ann), len(protected_mcp.requests)
    assert rpc(gateway, "/notes", session | bob, "ping", {}).status == 404
    without = rpc(gateway, "/notes", session, "ping", {})
    assert without.status == 401
    assert f"{METADATA}/notes" in without.headers["WWW-Authenticate"]
    assert len(protected_mcp.requests) == before
    assert rpc(gateway, "/notes", session | ann_again, "ping", {}).status == 200


def test_one_users_listing_is_not_shown_to_another(gateway, provider, protected_mcp):
    def names(headers):
        return {each["name"] for each in gateway.get("/tools", headers).json["data"]}

    ann = bearer(provider.user_jwt("ann", protected_mcp.url))
    session = begin_session(gateway, "/direct", ann)
    assert b"add_note" in rpc(gateway, "/direct", session | ann, "tools/list", {}).body
    assert not {each for each in names({}) if each.startswith("direct.")}


def test_an_opaque_token_is_not_recorded(gateway, upstream):
    token = "made-up-opaque-zebra-lantern"
    call = {"name": "echo", "arguments": {"text": f"it is {token}"}}
    record = gateway.record(rpc(gateway, "/plain", bearer(token), "tools/call", call))
    assert upstream.received[-1].headers["Authorization"] == f"Bearer {token}"
    assert "it is [redacted]" in json.dumps(gateway.records(record["request_id"]))
    assert token not in gateway.everything_written()


# Signing in to Sidegate


def test_a_user_signs_in_to_sidegate_and_the_token_is_exchanged(
    gateway, provider, protected_mcp, user_browser
):
    url = f"{gateway.url}/mcp"
    provider.configure(subject_audiences=[url])
    result = SigningClient("carol", user_browser.consent, headers=STRICT).call(url, "exchanged_whoami")
    assert result.structured_content["data"]["user"] == "carol"
    assert provider.grants() == {"authorization_code": 1, EXCHANGE: 1}
    assert provider.requests("token")[1]["params"]["subject_token"] not in protected_mcp.tokens


@each_revision
def test_a_server_with_oauth_exchange_offers_that_sign_in(gateway, provider, ingress, mode):
    url, trust = f"{ingress[0]}/exchanged", ingress[1]
    provider.configure(subject_audiences=[url])
    result = SigningClient(f"dan-{mode}", verify=trust, headers=KEYED).call(url, "whoami", mode)
    assert result.structured_content["user"] == f"dan-{mode}"


def test_a_server_with_oauth_user_offers_that_sign_in(gateway):
    async def conversation(client):
        return [each.name for each in (await client.list_tools()).tools]

    assert SigningClient("eve").talk(f"{gateway.url}/connected", conversation) == ["sidegate_connect"]


def test_the_challenge_and_the_metadata_name_the_issuer(gateway, provider):
    challenge = rpc(gateway, "/mcp", STRICT).headers["WWW-Authenticate"]
    assert (
        challenge
        == f'Bearer realm="sidegate", resource_metadata="{gateway.url}{METADATA}/mcp", scope="openid"'
    )
    document = gateway.get(f"{METADATA}/mcp").json
    assert (document["resource"], document["authorization_servers"]) == (
        f"{gateway.url}/mcp",
        [provider.issuer],
    )
    assert (
        rpc(gateway, "/mcp", {"X-Sidegate-Key": "sg-nobody"}).headers["WWW-Authenticate"]
        == 'Bearer realm="sidegate"'
    )


def test_a_token_opens_only_the_endpoint_that_it_is_for(gateway, provider):
    own = provider.user_jwt("ann", f"{gateway.url}/mcp")
    for token in (own, provider.user_jwt("ann")):
        assert gateway.record(rpc(gateway, "/mcp", STRICT | bearer(token)))["verified"]
    assert rpc(gateway, "/exchanged", STRICT | bearer(own)).status == 401
    assert gateway.get("/tools", STRICT | {"X-Sidegate-User-Token": own}).status == 401
    forged = provider.user_jwt("ann")[:-4] + "AAAA"
    for token, key, why in (
        (provider.user_jwt("ann", "api://other"), STRICT, "its audience is neither"),
        ("opaque", STRICT, "no JWT of `jwt.issuer`"),
        (provider.user_jwt("ann", lifetime=-60), {}, "has expired"),
        (forged, {}, "signature"),
    ):
        response = rpc(gateway, "/mcp", key | bearer(token))
        assert (response.status, why in response.error["message"]) == (401, True)
        assert 'error="invalid_token"' in response.headers["WWW-Authenticate"]


def test_the_host_header_makes_no_audience(gateway, provider):
    for host in ("other.example", "127.0.0.1:1"):
        token = provider.user_jwt("ann", f"http://{host}/mcp")
        response = rpc(gateway, "/mcp", STRICT | bearer(token) | {"Host": host})
        assert (response.status, "public_url" in response.error["message"]) == (403, True)


def test_a_keyless_client_is_the_agent_that_lists_it(gateway, provider):
    def agent(headers, **claims):
        return gateway.record(rpc(gateway, "/mcp", headers | bearer(provider.user_jwt("ann", **claims))))[
            "agent"
        ]

    remote = {"Host": "sidecar.example"}
    assert agent(remote, client_id="desktop-app") == agent({}, azp="desktop-app") == "desktop"
    assert (agent(KEYED, client_id="desktop-app"), agent({}, client_id="other")) == ("keyed", "helper")
    unknown = rpc(gateway, "/mcp", remote | bearer(provider.user_jwt("ann", client_id="other")))
    assert (unknown.status, "'other'" in unknown.error["message"]) == (403, True)
    forged = provider.user_jwt("ann", client_id="desktop-app")[:-4] + "AAAA"
    assert rpc(gateway, "/mcp", remote | bearer(forged)).status == 401
    assert (
        gateway.get("/tools", remote | bearer(provider.user_jwt("ann", client_id="desktop-app"))).status
        == 401
    )


def test_a_token_for_sidegates_url_reaches_no_upstream(gateway, provider, protected_mcp, protected_api):
    headers = bearer(provider.user_jwt("ann", f"{gateway.url}/mcp"))
    rpc(gateway, "/mcp", headers, "tools/call", {"name": "api_me"})
    rpc(gateway, "/notes", headers)
    gateway.get("/api/me", headers)
    gateway.post("/tools/api.me", {}, headers)
    assert (len(protected_api.requests), protected_api.tokens, protected_mcp.tokens) == (3, [], [])


def test_a_servers_own_token_passes_whatever_host_its_port_is_called_by(gateway, provider, protected_mcp):
    headers = (
        KEYED
        | bearer(provider.user_jwt("ann", protected_mcp.url))
        | {"Host": urlsplit(protected_mcp.url).netloc}
    )
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    assert (
        gateway.post("/", message, ACCEPT | headers, address=urlsplit(gateway.own_url).netloc).status == 200
    )


def test_a_product_that_names_its_users_keeps_working(gateway, provider):
    def user(headers):
        record = gateway.record(rpc(gateway, "/mcp", KEYED | headers))
        return record["outcome"], record.get("user")

    other = bearer(provider.user_jwt("bob", "api://other"))
    assert user(other | {"X-Sidegate-User": "ann"}) == ("ok", "ann")
    assert user(other | {"X-Sidegate-User-Token": provider.user_jwt("ann")}) == ("ok", "ann")
    assert user(bearer(provider.user_jwt("the-product")) | {"X-Sidegate-User": "ann"}) == ("ok", "ann")
    for ignored in (other, bearer("placeholder"), bearer(provider.user_jwt("bob", iss="other"))):
        assert user(ignored) == ("ok", None)


def test_a_token_of_cognito_names_its_audience_as_its_client(gateway, provider):
    token = provider.user_jwt("ann", None, client_id=AUDIENCE)
    assert gateway.record(rpc(gateway, "/mcp", STRICT | bearer(token)))["user"] == "ann"


def test_no_token_is_written_anywhere(gateway, provider):
    SigningClient("ann").call(f"{gateway.url}/notes", "add_note", text="last")
    files = b"".join(each.read_bytes() for each in gateway.folder.rglob("*") if each.is_file())
    written = gateway.everything_written().encode() + files
    assert not [each for each in provider.issued() if each.encode() in written]

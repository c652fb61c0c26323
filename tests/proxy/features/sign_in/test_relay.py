from urllib.parse import parse_qsl, urlsplit

import pytest

from adapters.errors import Malformed
from proxy.features.sign_in import redirects
from proxy.features.sign_in.addresses import Endpoint
from proxy.features.sign_in.relay import Relay, parameters_in
from proxy.upstream.auth.oauth.discovery import AuthorizationServer

ISSUER, RESOURCE = "https://login.example", "https://notes.example/mcp"
SENDS_ISSUER = {"authorization_response_iss_parameter_supported": True}
SERVER = AuthorizationServer(
    f"{ISSUER}/auth?p=b2c", f"{ISSUER}/token", ISSUER, None, f"{ISSUER}/reg", SENDS_ISSUER
)
RELAY = Relay(Endpoint("notes", "https://gateway.example", "/notes"), SERVER, RESOURCE)
ASKED = {"response_type": "code", "code_challenge": "c", "code_challenge_method": "S256"}


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


@pytest.mark.parametrize("state", [{}, {"state": "a.b 张&"}])
@pytest.mark.parametrize(
    "uri", ["http://localhost:3030/cb", "http://[::1]:9", "https://app.example:8443/cb", "cursor://a.b/cb"]
)
def test_a_response_finds_its_way_back_to_the_client(uri, state):
    sent = query_of(RELAY.authorization_url(ASKED | state | {"redirect_uri": uri}))
    assert (sent["resource"], sent["p"]) == (RESOURCE, "b2c")
    assert RELAY.registration({"redirect_uris": [uri]})["redirect_uris"] == [sent["redirect_uri"], uri]
    answer = {"code": "x", "state": sent["state"], "iss": ISSUER, "access_token": "never"}
    back = RELAY.response_url(sent["redirect_uri"].rpartition("/")[2], answer)
    assert (back.partition("?")[0], query_of(back)) == (uri, {"code": "x", "iss": RELAY.issuer} | state)


def test_a_native_client_may_change_only_its_port():
    one, other, elsewhere = (redirects.pack(f"http://127.0.0.1:{each}")[0] for each in ("1/a", "2/a", "1/b"))
    assert one == other != elsewhere


@pytest.mark.parametrize(
    "uri",
    [
        *("javascript:alert(1)", "JavaScript:alert(1)", "data:text/html,x", "file:///etc/hosts", "/cb", ""),
        *("http://app.example/cb", "http://localhost.app.example/", "http://localhost:1@app.example/"),
        *("https://good.example@app.example/", "https://app.example\\@good.example", "https:app.example"),
        *("https://app.example/#a", "http://localhost/a\r\nb: c", "https://[/", None, 1),
    ],
)
def test_a_redirect_uri_that_could_mislead_is_refused(uri):
    with pytest.raises(Malformed):
        redirects.pack(uri)


@pytest.mark.parametrize(
    ("uri", "answer"),
    [
        ("http://localhost/cb", {"state": "p1"}),
        ("http://localhost/cb", {"state": "p1", "iss": "https://other.example"}),
        ("http://localhost/cb", {"state": "p1@app", "iss": ISSUER}),
        ("http://localhost/cb", {"iss": ISSUER}),
        ("https://app.example/cb", {"state": "p1", "iss": ISSUER}),
    ],
)
def test_a_response_of_another_issuer_or_with_a_changed_state_is_refused(uri, answer):
    with pytest.raises(Malformed):
        RELAY.response_url(redirects.pack(uri)[0], answer | {"code": "x"})


@pytest.mark.parametrize(
    "change",
    [
        {"response_type": "token"},
        {"response_mode": "form_post"},
        {"code_challenge_method": "plain"},
        {"request": "x"},
    ],
)
def test_only_the_code_flow_with_pkce_is_relayed(change):
    with pytest.raises(Malformed):
        RELAY.authorization_url(ASKED | {"redirect_uri": "http://localhost/cb"} | change)


def test_parameters_are_read_one_way_only():
    assert parameters_in("resource=a&resource=b&scope=x+y") == {"scope": "x y"}
    for form in ("code=a&code=b", "code=%ff", "code=é", "a=1&" * 65):
        with pytest.raises(Malformed):
            parameters_in(form)


def test_the_issuer_changes_with_the_real_one_and_with_the_resource():
    others = RELAY._replace(server=SERVER._replace(issuer="https://b.example")), RELAY._replace(resource="x")
    assert len({each.issuer for each in (RELAY, *others)}) == 3


def test_metadata_offers_only_what_can_be_relayed():
    offered = SENDS_ISSUER | {
        "token_endpoint_auth_methods_supported": ["private_key_jwt", "none"],
        "client_id_metadata_document_supported": True,
        "pushed_authorization_request_endpoint": f"{ISSUER}/par",
    }
    document = RELAY._replace(server=SERVER._replace(metadata=offered)).metadata()
    assert document["token_endpoint_auth_methods_supported"] == ["none"]
    assert not document.keys() & {
        "client_id_metadata_document_supported",
        "pushed_authorization_request_endpoint",
    }

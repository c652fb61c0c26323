"""What each kind of authorization server is asked, and how its answers are read."""

import base64
import datetime
import json
import time
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from adapters.errors import Malformed
from proxy.config.schema import Config, Upstream
from proxy.config.validation import checks
from proxy.core.caller import Caller
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext, User
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.source import Services
from proxy.upstream.client import Client

pytestmark = pytest.mark.anyio
SECRET, SIGNING_KEY = "made up+secret/1", "a-made-up-key-that-signs-the-jwts"
CLIENT = {"type": "oauth_client", "token_url": "https://id.example/token", "client_id": "gate"}
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


def form_of(exchange):
    return dict(parse_qsl(exchange.body.decode()))


def answer(exchange, status=200, **members):
    exchange.send(json.dumps(members).encode(), status)


def user(lasts=3600, **claims):
    claims = {"sub": "ida", "exp": int(time.time()) + lasts} | claims
    context = ClientContext(user_token=jwt.encode(claims, SIGNING_KEY))
    return Caller("support", User("ida", verified=True, claims=claims), context)


@pytest.fixture
async def source(upstream, opened):
    client, storage = Client(), await opened()
    upstream.responds(lambda each: answer(each, access_token=f"access-{len(upstream.received)}"))

    def make(path="/token", kind="http", **keys):
        auth = CLIENT | {"token_url": upstream.url + path, "client_secret": SECRET} | keys
        settings = Upstream(kind=kind, url="https://crm.example/mcp", auth=auth)
        return settings.auth.token_source(Services("crm", settings, Config(), client, storage))

    yield make
    await client.close()


@pytest.mark.parametrize(
    ("members", "lifetime"),
    [
        ({"expires_in": 600}, 600),
        ({"expires_in": "3599"}, 3599),
        ({"expires_in": 1.5}, 1.5),
        ({"access_token": jwt.encode({"exp": 1090}, SIGNING_KEY)}, 90),
        *(({"expires_in": each}, None) for each in (None, 0, -1, "soon", "nan", True, [])),
    ],
)
def test_a_lifetime_is_read_in_each_form(members, lifetime):
    token = Token.from_response({"access_token": "a", "token_type": "bearer"} | members, 1000)
    assert token.expires_at == (lifetime and 1000 + lifetime)


@pytest.mark.parametrize(
    "members", [{}, {"access_token": "a\r\nX-Evil: 1"}, {"access_token": "a", "token_type": "N_A"}]
)
def test_what_is_no_bearer_token_is_refused(members):
    with pytest.raises(Malformed):
        Token.from_response(members, 0)


@pytest.mark.parametrize(
    ("path", "keys", "expected"),
    [
        ("/t/oauth2/v2.0/token", {"audience": "api://crm"}, {"scope": "api://crm/.default"}),
        ("/t/oauth2/v2.0/token", {"scope": "User.Read"}, {"scope": "User.Read"}),
        (
            "/t/oauth2/v2.0/token",
            {"audience": "api://crm", "scope": ["read", "offline_access"]},
            {"scope": "api://crm/read offline_access"},
        ),
        ("/t/oauth2/token", {"audience": "api://crm", "grant": "on_behalf_of"}, {"resource": "api://crm"}),
    ],
)
async def test_entra_is_asked_on_behalf_of_the_user(source, upstream, path, keys, expected):
    await source(path, "mcp", type="oauth_exchange", **keys).token(ida := user())
    assert form_of(upstream.only) == expected | {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "requested_token_use": "on_behalf_of",
        "assertion": ida.context.user_token,
        "client_id": "gate",
        "client_secret": SECRET,
    }


async def test_others_are_asked_by_rfc_8693_with_the_operators_parameters(source, upstream):
    further = {"subject_token_type": "urn:acme:jwt"}
    await source(type="oauth_exchange", audience="crm", scope="a b", parameters=further).token(ida := user())
    assert form_of(upstream.only) == further | {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": ida.context.user_token,
        "requested_token_type": ACCESS_TOKEN,
        "audience": "crm",
        "scope": "a b",
    }
    assert base64.b64decode(upstream.only.headers["Authorization"][6:]) == b"gate:made%20up%2Bsecret%2F1"


async def test_the_way_to_send_a_secret_and_an_unknown_resource_are_learnt(source, upstream):
    @upstream.responds
    def respond(exchange):
        if form_of(exchange).get("client_secret") != SECRET:
            return answer(exchange, 401, error="access_denied")
        if "resource" in form_of(exchange):
            return answer(exchange, 400, error="invalid_target")
        return answer(exchange, access_token=f"access-{len(upstream.received)}")

    own = source(kind="mcp")
    first = await own.token(None)
    assert form_of(upstream.received[0])["resource"] == "https://crm.example/mcp"
    asked = len(upstream.received)
    assert (await own.token(None, first.access)).access == f"access-{asked + 1}"


@pytest.mark.parametrize(
    ("status", "refusal"),
    [(400, {"message": "missing client id"}), (403, {}), (200, {"error": "invalid_client_id"})],
)
async def test_the_form_is_tried_after_a_refusal_in_the_servers_own_words(source, upstream, status, refusal):
    @upstream.responds
    def respond(exchange):
        if "client_secret" in form_of(exchange):
            return answer(exchange, access_token="access-1")
        return answer(exchange, status, **refusal)

    assert (await source().token(None)).access == "access-1"


@pytest.mark.parametrize(("status", "error"), [(400, "invalid_grant"), (429, None), (500, None)])
async def test_a_request_that_may_have_been_processed_is_sent_once(source, upstream, status, error):
    upstream.responds(lambda each: answer(each, status, error=error))
    with pytest.raises(ProxyError):
        await source().token(None)
    assert len(upstream.received) == 1


async def test_an_answer_may_begin_with_a_byte_order_mark(source, upstream):
    upstream.responds(lambda each: each.send('{"access_token": "access-1"}'.encode("utf-8-sig")))
    assert (await source().token(None)).access == "access-1"


async def test_a_private_key_signs_an_assertion_that_the_real_server_takes(
    source, upstream, provider, tmp_path
):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name([]), datetime.datetime.now()
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "key.pem").write_bytes(certificate.public_bytes(pem) + private)
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "first"}
    provider.add_client("signer", token_endpoint_auth_method="private_key_jwt", jwks={"keys": [public]})
    keys = {"client_id": "signer", "client_secret": None, "private_key": file, "key_id": "first"}
    assert (await source(token_url=provider.token_url, **keys).token(None)).access in provider.issued()
    await source(**keys).token(None)
    thumbprint = jwt.get_unverified_header(form_of(upstream.only)["client_assertion"])["x5t#S256"]
    assert base64.urlsafe_b64decode(f"{thumbprint}=") == certificate.fingerprint(hashes.SHA256())


@pytest.mark.parametrize(
    ("status", "error", "code", "is_retryable"),
    [
        (401, "invalid_client", "TOKEN_UNAVAILABLE", False),
        (302, None, "TOKEN_UNAVAILABLE", False),
        (429, None, "TOKEN_UNAVAILABLE", True),
        (400, "invalid_grant", "DENIED", False),
        (200, "interaction_required", "DENIED", False),
    ],
)
async def test_a_refusal_says_whose_it_is_and_quotes_no_secret(
    source, upstream, caplog, status, error, code, is_retryable
):
    ida = user()
    quoted = f"AADSTS50079 {SECRET} {ida.context.user_token}"
    upstream.responds(lambda each: answer(each, status, error=error, error_description=quoted, claims="{}"))
    with pytest.raises(ProxyError) as raised:
        await source(type="oauth_exchange").token(ida)
    assert (raised.value.code, raised.value.retryable) == (code, is_retryable)
    assert raised.value.details == ({"claims": "{}"} if code == "DENIED" else {})
    for secret in (SECRET, ida.context.user_token):
        assert secret not in caplog.text + raised.value.message


@pytest.fixture
def later(monkeypatch):
    """Returns a function that moves the clock on."""
    real = time.time

    def move(seconds):
        monkeypatch.setattr(time, "time", lambda: real() + seconds)

    return move


async def test_a_token_is_reused_no_longer_than_its_jwt_lasts_or_an_hour(source, upstream, later):
    upstream.responds(
        lambda each: answer(each, access_token=f"access-{len(upstream.received)}", expires_in=86400)
    )
    own = source(type="oauth_exchange")
    assert [(await own.token(user(60, jti=n))).access for n in "ab"] == ["access-1"] * 2
    later(100)
    assert (await own.token(user(86400))).access == "access-2"
    later(3800)
    assert (await own.token(user(86400))).access == "access-3"


async def test_a_jwt_that_is_not_the_verified_one_is_never_exchanged(source, upstream):
    with pytest.raises(ProxyError, match="has expired"):
        await source(type="oauth_exchange").token(user()._replace(context=user(sub="boss").context))
    assert not upstream.received


async def test_a_refresh_token_serves_only_while_a_call_waits(source, upstream, later):
    upstream.responds(
        lambda each: answer(each, access_token=f"access-{len(upstream.received)}", refresh_token="refresh-1")
    )
    own, ida = source(type="oauth_exchange"), user(60)
    await own.keep_for(ida, 7200)
    later(7000)
    assert (await own.token(ida)).access == "access-2"
    assert form_of(upstream.received[1]) == {"grant_type": "refresh_token", "refresh_token": "refresh-1"}
    later(7400)
    with pytest.raises(ProxyError, match="has expired"):
        await own.token(ida)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({}, "either `client_secret` or `private_key`"),
        ({"private_key": "missing.pem"}, "cannot be read"),
        ({"private_key": __file__}, "must name a PEM file"),
        ({"client_secret": "s", "token_url": "https://a:b@id.example"}, "no credentials"),
        ({"client_secret": "s", "scope": "读"}, "in ASCII"),
        ({"client_secret": "s", "parameters": {"grant_type": "password"}}, "cannot be set here"),
    ],
)
def test_a_mistake_in_the_keys_is_named(keys, advice):
    with pytest.raises(ValidationError, match=advice):
        Upstream(kind="http", url="https://crm.example", auth=CLIENT | keys)


@pytest.mark.parametrize(
    ("kind", "keys", "sections", "advice"),
    [
        ("http", {"type": "oauth_exchange"}, {}, "add a `jwt` section"),
        ("openai", {"type": "oauth_exchange"}, {}, "use `oauth_client`"),
        (
            "http",
            {"token_url": "https://login.microsoftonline.com/t/oauth2/v2.0/token"},
            {},
            "needs a `scope`",
        ),
        ("http", {}, {"state": {"redis": "redis://redis.example"}}, "stores tokens in Redis"),
    ],
)
def test_a_mistake_across_sections_is_named(kind, keys, sections, advice):
    crm = {"kind": kind, "url": "https://crm.example", "auth": CLIENT | {"client_secret": "s"} | keys}
    problems = checks.errors(Config.model_validate({"upstreams": {"crm": crm}} | sections))
    assert advice in str(problems)

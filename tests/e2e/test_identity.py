import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.programs import eventually, free_port
from tests.support.sidecar import CHAT, MESSAGES, base_configuration, prompt
from tests.support.upstream import Upstream

SECRET = "a-made-up-secret-of-some-thirty-two-characters"
JWT = {"issuer": "https://login.example", "audience": "sidegate"}
REFUND = "/crm/orders/7/refund"


def configuration(url, **jwt_settings):
    grants = {"models": ["*"], "tools": ["*"]}
    return base_configuration(
        url,
        jwt=JWT | (jwt_settings or {"secret": SECRET}),
        audit={"claims": ["team"]},
        roles={"operator": {"level": "execution"}},
        users={"olga": {"tenant": "acme", "roles": ["operator"]}},
        agents={
            "wary": grants | {"key": "sg-wary-key", "baggage": True},
            "strict": grants | {"key": "sg-strict-key", "require_jwt": True},
        },
    )


def token(key=SECRET, algorithm="HS256", kid=None, **changes):
    claims = {
        "iss": JWT["issuer"],
        "aud": JWT["audience"],
        "exp": time.time() + 3600,
        "sub": "vera",
    } | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return {
        "X-Sidegate-User-Token": jwt.encode(claims, key, algorithm, headers={"kid": kid} if kid else None)
    }


@pytest.mark.parametrize(
    ("headers", "agent"),
    [
        ({"Authorization": "Bearer sg-wary-key"}, "wary"),
        ({"x-api-key": "sg-wary-key"}, "wary"),
        ({"X-Sidegate-Key": "sg-wary-key", "Authorization": "Bearer sk-own"}, "wary"),
        ({"X-Sidegate-Key": "sg-wary-key", "Origin": "https://app.example"}, "wary"),
        ({}, "support"),
        ({"Authorization": "Bearer sk-own", "Host": "localhost:7070"}, "support"),
        ({"Authorization": "Bearer sg-unknown"}, None),
        ({"X-Sidegate-Key": "mistyped"}, None),
        ({"X-Sidegate-Key": "sg-wary-key", "x-api-key": "sg-support-key"}, None),
        ({"Origin": "https://evil.example"}, None),
        ({"Origin": "null"}, None),
        ({"Sec-Fetch-Site": "cross-site"}, None),
        ({"Host": "rebound.example:7070"}, None),
    ],
    ids=str,
)
def test_which_agent_a_caller_is(sidecar, upstream, headers, agent):
    response = sidecar.post(CHAT, prompt(), headers)
    assert (response.status, len(upstream.received)) == ((200, 1) if agent else (401, 0))
    assert sidecar.record(response)["agent"] == agent


def test_a_listener_that_is_not_loopback_serves_no_default_agent(start, upstream):
    key = "sg-4be1c07d93f25a68"
    config = base_configuration(upstream.url, agents={"support": {"key": key}})
    sidecar = start(config, flags=("--listen", "0.0.0.0:0", "--admin-listen", "0"))
    assert "loopback" in sidecar.post(CHAT, prompt()).error["message"]
    assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": key}).status == 200


@pytest.mark.parametrize(
    ("path", "members", "headers", "user"),
    [
        (CHAT, {"user": "body"}, token() | {"X-Sidegate-User": "header"}, "vera"),
        (CHAT, {"user": "body"}, {"X-Sidegate-User": "张\u3000三👩\u200d💻"}, "张\u3000三👩\u200d💻"),
        (CHAT, {"user": "old", "safety_identifier": "new"}, {}, "new"),
        (MESSAGES, {"metadata": {"user_id": "body"}}, {}, "body"),
        (MESSAGES, {}, {}, None),
    ],
    ids=range(5),
)
def test_the_user_comes_from_the_strongest_source(sidecar, upstream, path, members, headers, user):
    assert sidecar.record(sidecar.post(path, prompt(**members), headers))["user"] == user
    assert "Sidegate" not in str(upstream.only.headers)


def test_an_unverified_user_has_roles_only_where_the_agent_is_trusted(sidecar, upstream):
    olga = {"X-Sidegate-User": "olga", "X-Sidegate-Tenant": "globex", "X-Sidegate-Roles": "operator"}
    assert sidecar.record(sidecar.post(REFUND, headers=olga))["tenant"] == "acme"
    refused = sidecar.post(REFUND, headers=olga | {"X-Sidegate-Key": "sg-wary-key"})
    assert (refused.reasons, sidecar.record(refused)["user"]) == (["USER_LEVEL_TOO_LOW"], "olga")
    assert len(upstream.received) == 1


def test_a_token_gives_roles_and_only_listed_claims_are_recorded(sidecar, upstream):
    strict = {"X-Sidegate-Key": "sg-strict-key", "X-Sidegate-User": "olga"}
    assert sidecar.post(REFUND, headers=strict).status == 401
    assert sidecar.post(REFUND, headers=strict | token()).status == 403
    response = sidecar.post(
        REFUND, headers=strict | token(roles=["operator"], team="north", email="canary@x")
    )
    record = sidecar.record(response)
    assert (response.status, record["verified"]) == (200, True)
    assert record["policy"]["input"]["user"]["claims"] == {"team": "north"}
    assert "canary" not in sidecar.everything_written()


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        (token(exp=1), "expired"),
        (token(exp=None), "exp"),
        (token(nbf=time.time() + 3600), "not valid yet"),
        (token(aud="other"), "audience"),
        (token(iss="other"), "issuer"),
        (token(sub=None), "'sub'"),
        (token(key=SECRET[::-1]), "signature"),
        (token(key=None, algorithm="none"), "algorithm"),
        ({"X-Sidegate-User-Token": "不是.a.jwt"}, "well-formed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_token_is_refused_and_never_falls_back_to_the_header(sidecar, upstream, headers, cause):
    response = sidecar.post(REFUND, headers=headers | {"X-Sidegate-User": "olga"})
    assert (response.status, upstream.received) == (401, [])
    assert cause in response.error["message"]


def test_baggage_is_read_only_by_an_agent_that_opts_in(sidecar, upstream):
    headers = {"baggage": "sidegate.context=a%2Cb;meta, sidegate.session=s1, sidegate.user=olga"}
    for key, labels, session in [("sg-support-key", [], None), ("sg-wary-key", ["a", "b"], "s1")]:
        record = sidecar.record(sidecar.post(CHAT, prompt(), headers | {"X-Sidegate-Key": key}))
        context = record["policy"]["input"]["context"]
        assert (context["labels"], context["session"], record["user"]) == (labels, session, None)


KEYS = {
    "old": (rsa.generate_private_key(65537, 2048), "RS256"),
    "new": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
}


def publish(provider, *names):
    def jwk(name):
        key, algorithm = KEYS[name]
        return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": name}

    provider.sends(json.dumps({"keys": list(map(jwk, names))}).encode())


def test_keys_rotate_without_a_restart_and_outlive_an_outage(start, upstream):
    tokens = {name: token(*KEYS[name], kid=name) for name in KEYS}
    with Upstream() as provider:
        sidecar = start(configuration(upstream.url, jwks_url=f"{provider.url}/jwks", jwks_refresh="1s"))

        def status(headers):
            return sidecar.post(CHAT, prompt(), headers).status

        publish(provider, "old")
        assert (status(tokens["old"]), status(tokens["new"])) == (200, 401)
        assert status(token(kid="old")) == 401, "a published key is no shared secret"
        publish(provider, "old", "new")
        assert (status(tokens["new"]), status(tokens["old"])) == (200, 200)
        publish(provider, "new")
        eventually(lambda: status(tokens["old"]) == 401)

        provider.sends(status=500)
        eventually(lambda: status(tokens["new"]) == 200 and "JWKS could not be fetched" in sidecar.log)
        assert status(tokens["new"]) == 200


def test_without_any_keys_a_token_is_neither_believed_nor_blamed(start, upstream):
    sidecar = start(configuration(upstream.url, jwks_url=f"http://127.0.0.1:{free_port()}/jwks"))
    response = sidecar.post(CHAT, prompt(), token(*KEYS["old"], kid="old"))
    assert (response.status, response.code) == (503, "IDENTITY_UNAVAILABLE")

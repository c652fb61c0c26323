"""Every kind of token and key is used together, and then sought in all that the sidecar has written."""

from contextlib import ExitStack

import pytest

from tests.support.endpoints import admin, decide
from tests.support.oauth.consent import User, code_on
from tests.support.oauth.provider import CLIENT_ID, CLIENT_SECRET, READ
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, base_configuration, merged, prompt

STATE_KEY = "7c1e0b9a54f3d86e2a90c47b1f58d3e6a2b9c0d47e81f35a6c92b0d7e4f1a358"
UPSTREAMS = ("oauth_client", "oauth_exchange", "oauth_user")


def configuration(provider, api, models):
    client = {"token_url": provider.token_url, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    own_keys = {
        "oauth_client": {"resource": api},
        "oauth_exchange": {"audience": api},
        "oauth_user": {"resource": api, "scope": READ, "authorization_url": provider.authorization_url},
    }
    tools = {
        "read": {"request": "GET /me", "permission": "read_only", "cache": "1h", "audit": "full"},
        "write": {"request": "POST /pay", "requires_confirmation": True, "audit": "full"},
    }
    agent = {"models": ["*"], "tools": ["oauth_*"]}
    changes = {
        "admin": {"token": "made-up-admin-token"},
        "approvals": {"wait": "0s"},
        "audit": {"text": True, "claims": ["sub"]},
        "jwt": provider.jwt_section(),
        "upstreams": {
            name: {"kind": "http", "url": api, "auth": {"type": name} | client | own_keys[name]}
            for name in UPSTREAMS
        },
        "tools": {
            f"{name}.{verb}": x | {"upstream": name} for name in UPSTREAMS for verb, x in tools.items()
        },
        "agents": {"desk": agent | {"delegates_to": ["research"]}, "research": agent},
    }
    return merged(base_configuration(models), changes)


def use_everything(sidecar, headers, keys):
    """Makes a read, an approved write and a held one at each upstream, and quotes the keys to a model."""
    refused = sidecar.post("/tools/oauth_user.read", {}, headers)
    if refused.code == "CONSENT_REQUIRED":
        code = code_on(User("mei").consent(refused.error["connect_url"]).text)
        assert sidecar.post("/connections/oauth_user/confirm", {"code": code}, headers).status == 200
    for name in UPSTREAMS:
        assert sidecar.post(f"/tools/{name}.read", {}, headers).status == 200
        approved, _ = (sidecar.post(f"/tools/{name}.write", {"n": n, "note": keys}, headers) for n in (1, 2))
        approval = approved.headers["X-Sidegate-Approval-Id"]
        assert decide(sidecar, approval).status == 200
        eventually(lambda path=f"/approvals/{approval}": sidecar.get(path, headers).status == 200)
    quoted = prompt(messages=[{"role": "user", "content": f"我的密钥是{keys}"}])
    assert sidecar.post(CHAT, quoted, headers | {"X-Sidegate-Task": keys[:200]}).status == 200


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
def test_no_log_record_metric_or_store_has_a_token_or_an_issued_key(
    start, upstream, provider, protected_api, backend
):
    with ExitStack() as stack:
        config = configuration(provider, protected_api.url, upstream.url)
        redis = stack.enter_context(Redis("rdbcompression no")) if backend == "redis" else None
        sidecar = start(config | ({"state": {"redis": redis.url, "key": STATE_KEY}} if redis else {}))
        provider.add_client(CLIENT_ID, f"{sidecar.url}/oauth/callback/oauth_user")
        issued = admin(sidecar, "POST", "/api/keys", {"agent": "desk"}).json
        as_desk = {"X-Sidegate-Key": issued["key"], "X-Sidegate-User-Token": provider.user_jwt("mei")}
        delegated = sidecar.post("/agent/v1/delegate", {"agent": "research"}, as_desk).json
        keys = [issued["key"], delegated["key"]]
        for headers in (as_desk, {"Authorization": f"Bearer {delegated['key']}"}):
            use_everything(sidecar, headers, " ".join(keys))
        assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": issued["key"] + "x"}).status == 401

        shown = [admin(sidecar, "GET", f"/api/{each}").body for each in ("keys", "connections", "approvals")]
        files = [each.read_bytes() for each in sidecar.folder.rglob("*") if each.is_file()]
        stored = (
            [key.encode() + (redis.client.dump(key) or b"") for key in redis.client.scan_iter()]
            if redis
            else []
        )
        written = b"\n".join([sidecar.everything_written().encode(), *shown, *files, *stored])

    assert {user for user, _ in protected_api.calls} == {"mei", CLIENT_ID}
    assert set(protected_api.tokens) < set(provider.issued())
    assert delegated["id"].encode() in b"".join(stored or files)  # The search does read the stores.
    ends = [each[-24:] for each in (*provider.issued(), *keys)]
    assert [each for each in ends if each.encode() in written] == []

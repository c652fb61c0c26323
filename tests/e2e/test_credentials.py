"""Each upstream sees its own credentials, and nobody else sees them."""

import base64
import hmac
import time

import pytest

from tests.support.sdks import APIS
from tests.support.sidecar import CHAT, MESSAGES, base_configuration, prompt

AUTH = {
    "basic": {"type": "basic", "username": "报表", "password": "made-up-password"},
    "header": {"type": "header", "name": "X-Token", "value": "made-up-header-value"},
    "hmac": {"type": "hmac", "secret": "made-up-hmac-secret"},
    "own": None,
}
KEY_HEADERS = ("Authorization", "x-api-key", "api-key", "x-goog-api-key")


def configuration(url):
    return base_configuration(
        url,
        upstreams={
            name: {"kind": "http", "url": f"{url}/base", "auth": auth, "passthrough": ["/*"]}
            for name, auth in AUTH.items()
        },
        agents={"support": {"tools": ["*"]}},
    )


@pytest.mark.parametrize("callers", ["canary-caller", "sg-support-key"])
@pytest.mark.parametrize(
    ("path", "header", "expected"),
    [
        (CHAT, "Authorization", "Bearer made-up-openai-key"),
        (MESSAGES, "x-api-key", "made-up-anthropic-key"),
        ("/crm/orders/7/refund", "Authorization", "Bearer made-up-crm-token"),
        ("/header/x", "X-Token", "made-up-header-value"),
        ("/basic/x", "Authorization", f"Basic {base64.b64encode('报表:made-up-password'.encode()).decode()}"),
    ],
)
def test_the_upstream_gets_its_own_credential_and_not_the_callers(
    sidecar, upstream, callers, path, header, expected
):
    assert sidecar.post(path, prompt(), dict.fromkeys(KEY_HEADERS, callers)).status == 200
    assert upstream.only.headers.get_all(header) == [expected]
    assert callers not in str(upstream.only.headers)


def test_an_hmac_signature_covers_time_method_target_and_body(sidecar, upstream):
    sidecar.post("/hmac/close?why=done", b'{"ticket": 7}', {"X-Signature": "forged"})
    timestamp = upstream.only.headers["X-Timestamp"]
    signed = f'{timestamp}\nPOST\n/base/close?why=done\n{{"ticket": 7}}'.encode()
    digest = hmac.new(b"made-up-hmac-secret", signed, "sha256").hexdigest()
    assert upstream.only.headers.get_all("X-Signature") == [f"sha256={digest}"]
    assert abs(int(timestamp) - time.time()) < 300


def test_a_service_without_auth_gets_the_callers_own_but_never_a_sidegate_key(sidecar, upstream):
    ours = dict.fromkeys(("X-Sidegate-Key", "x-api-key", "X-Product-Key"), "sg-support-key")
    assert sidecar.get("/own/x", ours | {"Authorization": "Bearer users-own"}).status == 200
    assert upstream.only.headers["Authorization"] == "Bearer users-own"
    assert "sg-" not in str(upstream.only.headers)


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_no_key_shows_in_an_error_a_log_a_record_or_a_metric(sidecar, upstream, api):
    error = b'{"type": "error", "error": {"message": "Wrong key: made-up-%b-key"}}' % api.name.encode()
    scripts = [
        lambda exchange: exchange.send(error, 401),
        lambda exchange: exchange.stream([b"event: error\ndata: %b\n\n" % error]),
        lambda exchange: exchange.reset(),
    ]
    for script in scripts:
        upstream.responds(script)
        headers = dict.fromkeys(KEY_HEADERS, "canary-caller")
        response = sidecar.post(f"{api.path}?key=canary-query", prompt(stream=True), headers)
        assert b"error" in response.body
        assert b"made-up" not in response.body
        assert sidecar.record(response)["outcome"] == "failed"
    assert sidecar.post(api.path, prompt(), {"Authorization": "Bearer sg-canary-unknown"}).status == 401
    written = sidecar.everything_written()
    assert "made-up" not in written
    assert "canary" not in written


def test_a_basic_credential_that_an_error_quotes_is_removed(sidecar, upstream):
    upstream.responds(lambda exchange: exchange.send(exchange.headers["Authorization"].encode(), 401))
    assert sidecar.get("/basic/x").body == b"Basic [redacted]"


def test_a_key_that_an_error_quotes_with_200_is_removed(sidecar, upstream):
    upstream.sends(b'{"error": {"message": "Wrong key: made-up-openai-key"}}')
    assert sidecar.post(CHAT, prompt()).error["message"] == "Wrong key: [redacted]"

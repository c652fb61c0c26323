"""The official SDKs raise their own exceptions, and retry only when that can help."""

import pytest

from tests.support.sdks import APIS
from tests.support.sidecar import CHAT, base_configuration, prompt

each_api = pytest.mark.parametrize("api", APIS, ids=repr)


def configuration(url):
    return base_configuration(
        url,
        bounds={"body": "64KiB"},
        limits=[{"per": ["agent", "user"], "requests": "2/day"}],
    )


@each_api
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("key", "members", "exception", "code"),
    [
        ("sg-unknown", {}, "AuthenticationError", "UNAUTHENTICATED"),
        ("unused", {"model": "large"}, "PermissionDeniedError", "DENIED"),
        ("unused", {"extra_body": {"Model": "large"}}, "BadRequestError", "BAD_REQUEST"),
        ("unused", {"extra_body": {"padding": "x" * 3_000_000}}, "APIStatusError", "TOO_LARGE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_raises_the_sdks_own_type_after_one_attempt(
    sidecar, upstream, api, stream, key, members, exception, code
):
    before = sidecar.metric("sidegate_requests_total")
    with pytest.raises(getattr(api.sdk, exception)) as caught:
        api.ask(api.client(sidecar.url, api_key=key), stream=stream, **members)
    assert caught.value.response.headers["X-Sidegate-Error"] == code
    assert caught.value.response.json()["error"]["message"][:20] in str(caught.value)
    assert (sidecar.metric("sidegate_requests_total") - before, upstream.received) == (1, [])


@each_api
def test_a_long_wait_is_not_slept_through(sidecar, upstream, api):
    client = api.client(sidecar.url, default_headers={"X-Sidegate-User": f"eager-{api}"})
    with pytest.raises(api.sdk.PermissionDeniedError):
        api.ask(client, stream=False, model="large")  # A denied call spends nothing.
    api.ask(client, stream=False)
    api.ask(client, stream=True)
    with pytest.raises(api.sdk.RateLimitError, match="2/day requests per agent, user") as caught:
        api.ask(client, stream=False)
    assert 43_000 < int(caught.value.response.headers["Retry-After"]) <= 43_200
    assert [each["status"] for each in sidecar.records(f"eager-{api}")] == [403, 200, 200, 429]


@each_api
def test_a_short_wait_is_obeyed_and_the_retry_succeeds(start, upstream, api):
    sidecar = start(base_configuration(upstream.url, limits=[{"requests": "1/2s"}]))
    client = api.client(sidecar.url)
    assert [api.ask(client, stream=False).text for _ in range(2)] == ["Hello there."] * 2
    assert [each["status"] for each in sidecar.records('"event":"call"')] in ([200, 429, 200], [200, 200])


@pytest.mark.parametrize(
    ("dimension", "call", "same", "other"),
    [
        ("agent", {}, {"X-Sidegate-User": "bo"}, {"X-Sidegate-Key": "sg-second-key"}),
        ("user", {"X-Sidegate-User": "ida"}, {"X-Sidegate-User": "ida"}, {"X-Sidegate-User": "bo"}),
        ("tenant", {"X-Sidegate-Tenant": "a"}, {"X-Sidegate-Tenant": "a"}, {"X-Sidegate-Tenant": "b"}),
    ],
)
def test_a_limit_on_a_caller_counts_models_and_tools_alike(start, upstream, dimension, call, same, other):
    second = {"second": {"key": "sg-second-key", "tools": ["*"]}}
    limits = [{"per": [dimension], "requests": "1/day"}]
    sidecar = start(base_configuration(upstream.url, limits=limits, agents=second))
    assert sidecar.post(CHAT, prompt(), call).status == 200
    assert [sidecar.get("/crm/orders/7", headers).status for headers in (same, other)] == [429, 200]


def test_each_model_and_each_tool_has_its_own_bucket(start, upstream):
    limits = [{"per": [dimension], "requests": "1/day"} for dimension in ("model", "tool")]
    sidecar = start(base_configuration(upstream.url, limits=limits))
    models = [sidecar.post(CHAT, prompt(model=name)).status for name in ("small", "small-2", "small")]
    tools = [sidecar.get("/crm/orders/7"), sidecar.post("/crm/orders/7/refund"), sidecar.get("/crm/orders/8")]
    assert models == [each.status for each in tools] == [200, 200, 429]

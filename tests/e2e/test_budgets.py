"""Budgets, prices and `sidegate usage`."""

import base64
import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import openai
import pytest

from adapters.framing import sse
from tests.support.endpoints import someone
from tests.support.programs import eventually
from tests.support.sdks import OPENAI
from tests.support.sidecar import (
    CHAT,
    MESSAGES,
    base_configuration,
    command,
    merged,
    prompt,
    routed_configuration,
)
from tests.support.upstream import Exchange

# A mock's response reports 11 tokens in, 5 of them cached and 2 written to the cache, and 4 out.
PRICE = {"input": "0.1", "output": 250_000, "cached": "0.01", "cache_write": "0.125"}
COST = Decimal("1.0000007")
# Noon there, so that no test meets midnight.
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


def configuration(url, **sections):
    def for_tenant(tenant, **budget):
        return {"per": ["user"], "only": {"tenant": tenant}, **budget}

    config = routed_configuration(
        url,
        spend={"time_zone": ZONE},
        models={
            "gpt": {"price": PRICE},
            "claude": {"price": PRICE},
            "qwen": {"price": {"input": 0, "output": 2500}},
            "flash": {"price": {"input": 100_000, "output": 0}},
            "flash-dear": {"upstream": "gemini", "price": PRICE},
        },
        routes=[
            {"when": {"findings": ["card"]}, "model": "claude"},
            {"when": {"task": "hasty"}, "failover": {"deadline": "1s"}},
        ],
        budgets=[
            for_tenant("plain", daily="3.1"),
            for_tenant("thrifty", monthly=4, downgrade={"at": 0.5, "to": "qwen"}),
            for_tenant("rich", monthly=1000),
        ],
    )
    return merged(config, sections)


def user_of(tenant):
    return {"X-Sidegate-User": someone(), "X-Sidegate-Tenant": tenant}


def ask(sidecar, headers, path=CHAT, **members):
    return sidecar.post(path, prompt(**{"model": "gpt", "max_tokens": 4} | members), headers)


def test_at_the_limit_a_call_is_refused_and_the_sdk_does_not_retry(sidecar, upstream):
    headers = user_of("plain")
    assert [sidecar.record(ask(sidecar, headers))["cost"] for _ in range(3)] == [str(COST)] * 3
    with pytest.raises(openai.RateLimitError) as caught:
        OPENAI.ask(
            OPENAI.client(sidecar.url, default_headers=headers), stream=False, model="gpt", max_tokens=4
        )
    assert (caught.value.code, len(upstream.received)) == ("BUDGET_EXHAUSTED", 3)
    assert "has 0.0999979 left" in caught.value.message
    assert len(eventually(lambda: sidecar.records(headers["X-Sidegate-User"]))) == 4
    assert [ask(sidecar, user_of("plain")).status, sidecar.get("/crm/orders/1", headers).status] == [200, 200]


def test_a_call_that_states_no_maximum_is_served_until_the_budget_is_spent(sidecar, upstream):
    headers = user_of("plain")
    responses = [ask(sidecar, headers, max_tokens=None) for _ in range(5)]
    assert ([each.status for each in responses], responses[-1].reasons) == (
        [200] * 4 + [429],
        ["BUDGET_SPENT"],
    )
    assert ask(sidecar, headers, model="qwen").code == "BUDGET_EXHAUSTED"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, prompt(model="gpt", max_tokens=4, n=4)),
        (CHAT, prompt(model="gpt", max_tokens=4, max_completion_tokens=13)),
        (MESSAGES, prompt(model="gpt", max_tokens=13)),
        *((CHAT, prompt(model="gpt", max_tokens=most)) for most in (12.5, "13", 10**30)),
        (CHAT, prompt(model="gpt", max_tokens=4, n=4.0)),
        ("/openai/completions", {"model": "gpt", "max_tokens": 4, "prompt": ["a", "b"], "best_of": 2}),
        ("/openai/responses", {"model": "gpt", "max_output_tokens": 13, "input": "Hi"}),
        (
            "/gemini/v1beta/models/flash-dear:generateContent",
            {"generation_config": {"max_output_tokens": 7, "candidateCount": 2}},
        ),
        ("/gemini/v1beta/models/flash:embedContent", {"content": {"parts": [{"text": "Hi" * 20}]}}),
    ],
)
def test_all_that_a_request_allows_is_reserved(sidecar, upstream, path, body):
    response = sidecar.post(path, body, user_of("plain"))
    assert (response.code, upstream.received) == ("BUDGET_EXHAUSTED", [])


def test_an_inline_file_is_not_reserved_by_the_byte_and_text_that_looks_like_one_is(sidecar, upstream):
    data = base64.b64encode(bytes(range(256)) * 100).decode()
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]
    parts.append({"type": "text", "text": parts[0]["image_url"]["url"]})
    asked = [{"model": "flash", "messages": [{"role": "user", "content": [each]}]} for each in parts]
    assert [ask(sidecar, user_of("rich"), **each).code for each in asked] == [None, "BUDGET_EXHAUSTED"]


def test_near_the_threshold_calls_move_to_the_cheaper_model_if_it_may_and_can_serve(sidecar, upstream):
    headers = user_of("thrifty")
    responses = [ask(sidecar, headers, path, model="claude") for path in (MESSAGES, CHAT, MESSAGES, CHAT)]
    assert [each.headers["X-Sidegate-Model"] for each in responses] == ["claude", "claude", "qwen", "qwen"]
    assert (responses[2].json["type"], upstream.received[2].json["model"]) == ("message", "Qwen/qwen-1")
    record = sidecar.record(responses[2])
    assert (record["route"]["downgraded_to"], record["policy"]["input"]["action"]["name"]) == ("qwen", "qwen")
    assert sidecar.metric("sidegate_downgrades_total") >= 2
    card = [{"role": "user", "content": "卡号4539000177283068"}]
    assert ask(sidecar, headers, messages=card).headers["X-Sidegate-Model"] == "claude"


def test_a_request_that_depends_on_its_upstream_is_not_moved(sidecar, upstream):
    headers, encrypted = (
        user_of("thrifty"),
        {"type": "reasoning", "summary": [], "encrypted_content": "opaque"},
    )
    ask(sidecar, headers), ask(sidecar, headers)
    response = sidecar.post(
        "/openai/responses", {"model": "gpt", "max_output_tokens": 4, "input": [encrypted]}, headers
    )
    assert (response.headers["X-Sidegate-Model"], "downgraded_to" in sidecar.record(response)["route"]) == (
        "gpt",
        False,
    )


def test_a_call_that_timed_out_is_charged_its_prompt(sidecar, upstream):
    upstream.responds(Exchange.hang)
    response = ask(sidecar, user_of("rich") | {"X-Sidegate-Task": "hasty"}, model="flash")
    record = sidecar.record(response)
    assert (response.status, Decimal(record["cost"])) == (504, Decimal(record["usage"]["input"]) / 10)


def test_a_call_that_the_budget_cannot_cover_moves_too(sidecar, upstream):
    headers = user_of("thrifty")
    served = [ask(sidecar, headers, max_tokens=most).headers["X-Sidegate-Model"] for most in (100, 4)]
    assert served == ["qwen", "gpt"]


def test_a_common_model_needs_no_typed_price_and_an_unknown_one_is_not_free(sidecar, upstream):
    assert sidecar.record(ask(sidecar, user_of("plain"), model="gpt-4o"))["cost"] == "0.00006125"
    upstream.reset()
    unknown = ask(sidecar, user_of("plain"), model="small")
    assert (unknown.status, unknown.reasons, upstream.received) == (403, ["MODEL_UNPRICED"], [])
    assert "cost" not in sidecar.record(ask(sidecar, user_of("unbudgeted"), model="small"))


@pytest.mark.parametrize("stream", [False, True])
def test_a_cache_write_for_an_hour_costs_its_own_price(sidecar, upstream, stream):
    used = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 0}
    message = {"content": [], "usage": used | {"cache_creation": {"ephemeral_1h_input_tokens": 400}}}
    events = [
        {"type": "message_start", "message": message},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": used},
    ]
    if stream:
        upstream.streams([sse.encode(json.dumps(each).encode(), each["type"]) for each in events])
    else:
        upstream.sends(json.dumps(message).encode())
    response = ask(sidecar, user_of("plain"), MESSAGES, model="claude-sonnet-4-5", stream=stream)
    assert sidecar.record(response)["cost"] == "0.00465"  # 600 at 3.75 a million, and 400 at 6.


def test_a_background_response_is_charged_when_its_usage_is_known_and_once(sidecar, upstream):
    headers = user_of("plain")
    upstream.sends(b'{"id": "resp_late", "status": "queued", "output": []}')
    sidecar.post("/openai/responses", {"model": "gpt", "input": "Hi", "background": True}, headers)
    upstream.sends(b'{"id": "resp_late", "output": [], "usage": {"input_tokens": 1, "output_tokens": 20}}')
    assert [sidecar.get("/openai/responses/resp_late", headers).status for _ in range(2)] == [200, 200]
    assert ": 5.0000002 is spent" in ask(sidecar, headers).error["message"]


def usage(sidecar, *flags):
    done = command("usage", *flags, cwd=sidecar.folder)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_spend_survives_a_kill_and_is_reported_as_the_budget_counts_it(start, upstream):
    first = start(configuration(upstream.url))
    users = ["=1+1;@A", "张三", "13800138000", "13900138000"]
    for user in users:
        ask(first, {"X-Sidegate-User": user, "X-Sidegate-Tenant": "acme", "X-Sidegate-Task": "faq"})
    ask(first, {}, model="small")
    eventually(lambda: json.loads(usage(first, "--json"))["total"]["calls"] == 5)
    first.process.kill()
    first.process.wait()

    second = start(configuration(upstream.url, agents={"support": {"budget": {"monthly": 4}}}))
    assert f"{4 * COST} is spent" in ask(second, {}).error["message"]
    table = usage(second).splitlines()
    assert table[2].split() == ["support", "5", "55", "25", "20", str(4 * COST), "*"]
    rows = list(
        csv.DictReader(usage(second, "--by", "tenant,user", "--by", "model,task", "--csv").splitlines())
    )
    assert sorted(row["user"][:12] for row in rows) == [
        "",
        "'=1+1;'@A",
        "*******8000#",
        "*******8000#",
        "张三",
    ]
    assert {(row["tenant"], row["model"], row["task"], row["cost"]) for row in rows} == {
        ("acme", "gpt", "faq", str(COST)),
        ("", "small", "", "0"),
    }
    assert json.loads(usage(second, "--month", "2020-02", "--json"))["to"] == "2020-02-29"
    assert not any(b"13800138000" in path.read_bytes() for path in second.folder.glob(".sidegate/spend.db*"))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--by", "colour"], "agent, tenant"),
        (["--month", "March"], "2026-03"),
        (["--from", "2999-01-01"], "before"),
    ],
)
def test_a_wrong_flag_of_usage_is_explained(sidecar, flags, advice):
    done = command("usage", *flags, cwd=sidecar.folder)
    assert (done.returncode, advice in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_check_names_a_model_that_a_budget_would_refuse(sidecar, tmp_path):
    (tmp_path / "sidegate.yaml").write_text(
        json.dumps(configuration("http://127.0.0.1:1", models={"gpt": {"price": None}}))
    )
    assert "models.gpt: has no known price" in command("check", cwd=tmp_path).stderr


def test_a_short_prompt_never_overdraws_on_the_margin_of_another(start, upstream):
    """Each call reserves about 0.45 and costs 0.36, so a third would pass the budget."""
    models = {"small": {"upstream": "openai", "price": {"input": 1000, "output": 3000}}}
    sidecar = start(base_configuration(upstream.url, models=models, budgets=[{"daily": 1.05}]))
    question = prompt(max_tokens=20, messages=[{"role": "user", "content": "龘" * 100}])
    body, may_respond = json.dumps(question, ensure_ascii=False).encode(), threading.Event()

    @upstream.responds
    def dearly(exchange):
        assert len(upstream.received) != 2 or may_respond.wait(30)
        exchange.send(b'{"choices": [], "usage": {"prompt_tokens": 300, "completion_tokens": 20}}')

    assert sidecar.post(CHAT, body).status == 200
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(sidecar.post, CHAT, body)
        eventually(lambda: len(upstream.received) == 2)
        third = sidecar.post(CHAT, body)
        may_respond.set()
        assert (second.result().status, third.status) == (200, 429)


def test_a_call_whose_breaker_opens_while_it_waits_for_the_budget_is_counted_once(start, upstream):
    price = {"input": 0, "output": 1000}
    config = routed_configuration(
        upstream.url,
        models={
            "gpt": {"price": price, "fallback": ["qwen"], "breaker": {"failures": 1}},
            "qwen": {"price": price},
        },
        budgets=[{"daily": 1}],
        limits=[{"requests": "2/day"}],
    )
    sidecar, may_fail = start(config), threading.Event()
    unbounded = {"model": "gpt", "messages": [{"role": "user", "content": "Hi"}]}
    usual = upstream.script

    @upstream.responds
    def _(exchange):
        if exchange.json["model"] == "gpt-1" and may_fail.wait(30):
            return exchange.send(status=500)
        return usual(exchange)

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(sidecar.post, CHAT, unbounded)
        eventually(lambda: upstream.received)
        second = pool.submit(sidecar.post, CHAT, unbounded)
        eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 2)
        may_fail.set()
        assert (first.result().status, second.result().status) == (200, 200)

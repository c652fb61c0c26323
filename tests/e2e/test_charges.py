"""Whatever a provider may bill is charged, and a budget is exceeded by one call at most."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from adapters.framing import sse
from tests.e2e.test_budgets import ZONE, user_of
from tests.support.model_responses import Reply, chat_chunk
from tests.support.programs import eventually
from tests.support.sdks import EVERY_API
from tests.support.sidecar import CHAT, command, prompt, read_until, routed_configuration
from tests.support.upstream import TIMEOUT, Exchange

RESPONSES = "/openai/responses"
# A thousand tokens of output cost 1.
PRICE = {"price": {"input": 0, "output": 1000}}


def configuration(url, **sections):
    def model(**settings):
        return {"upstream": "openai"} | settings

    return routed_configuration(
        url,
        spend={"time_zone": ZONE},
        models={
            "gpt": PRICE,
            "claude": PRICE,
            "flash": PRICE,
            "small": model(**PRICE),
            "small-first": model(fallback=["claude"], **PRICE),
            "small-wordy": model(price={"input": 0, "output": 100}),
            "small-usual": model(price={"input": 3, "output": 15}),
            "small-reader": model(price={"input": 100, "output": 0}),
        },
        routes=[{"when": {"task": "hasty"}, "failover": {"whole_answer": "200ms"}}],
        limits=[{"per": ["user"], "only": {"tenant": "single"}, "concurrent": 1}],
        budgets=[
            {"per": ["user"], "only": {"tenant": str(amount)}, "daily": amount} for amount in (1, 3, 10, 1000)
        ],
        **sections,
    )


def response_body(tokens_in=0, tokens_out=1000):
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    return json.dumps({"choices": [], "usage": usage}).encode()


def records_of(sidecar, headers, count=1):
    def found():
        records = sidecar.records(headers["X-Sidegate-User"])
        return records if len(records) >= count else None

    return eventually(found)


def spent_by(sidecar, headers):
    """Returns what a budget has spent, as stated in the refusal of a call that no budget can cover."""
    message = sidecar.post(CHAT, prompt(model="gpt", max_tokens=10**9), headers).error["message"]
    words = message.split()
    if "left" in words:
        return Decimal(headers["X-Sidegate-Tenant"]) - Decimal(words[words.index("left") - 1])
    return Decimal(words[-3])


def reported(sidecar, headers, column):
    report = json.loads(command("usage", "--by", "user", "--json", cwd=sidecar.folder).stdout)
    return [row[column] for row in report["rows"] if row["user"] == headers["X-Sidegate-User"]]


def wait_until_its_caller_is_missed(sidecar):
    eventually(lambda: sidecar.metric("sidegate_bulkhead_active") == 0)


def test_unstreamed_calls_whose_callers_hang_up_are_charged_their_usage(stored, upstream):
    headers, may_respond = user_of("3"), threading.Semaphore(0)
    upstream.responds(
        lambda exchange: may_respond.acquire(timeout=TIMEOUT) and exchange.send(response_body())
    )
    for number in range(1, 4):
        connection = stored.open("POST", CHAT, prompt(max_tokens=None), headers)
        eventually(lambda: len(upstream.received) == number)  # noqa: B023
        connection.close()
        wait_until_its_caller_is_missed(stored)
        may_respond.release()
        record = records_of(stored, headers, number)[-1]
        assert (record["outcome"], record["cost"], record["usage"]["estimated"]) == ("abandoned", "1", False)
    assert {stored.post(CHAT, prompt(), headers).code for _ in range(17)} == {"BUDGET_EXHAUSTED"}
    eventually(lambda: reported(stored, headers, "cost") == ["3"])


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_stream_that_is_closed_before_its_usage_is_charged_that_usage(sidecar, upstream, api):
    headers, has_left = user_of("1000"), threading.Event()
    events = list(api.events(Reply(["First, ", "last"])))
    cut = next(index for index, event in enumerate(events) if b"last" in event)

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(*events[:cut])
        has_left.wait(TIMEOUT)
        exchange.write(*events[cut:])
        exchange.end_stream()

    path = api.path.replace(":generateContent", ":streamGenerateContent?alt=sse")
    path = path.replace("/small:", "/flash:")
    body = prompt(stream=True, model="claude" if "anthropic" in path else "small")
    connection = sidecar.open("POST", path, body, headers)
    with connection.getresponse() as response:
        read_until(response, b"First")
    connection.close()
    wait_until_its_caller_is_missed(sidecar)
    has_left.set()
    usage = sidecar.record(response)["usage"]
    assert (usage["input"], usage["output"], usage["estimated"]) == (11, 4, False)


def test_a_provider_that_never_reports_is_closed_and_charged_all_that_was_allowed(stored, upstream):
    @upstream.responds
    def _(exchange):
        if exchange.json["stream"]:
            exchange.begin_stream()
            exchange.write(chat_chunk({"content": "Yes."}, exchange.json["finish"]))
        exchange.hang()

    asked = [{"stream": False}, {"stream": True, "finish": "stop"}, {"stream": True, "finish": None}]
    users = [user_of("single") for _ in asked]
    connections = [
        stored.open("POST", CHAT, prompt(max_tokens=1000, **members), headers)
        for members, headers in zip(asked, users, strict=True)
    ]
    for streamed in connections[1:]:
        with streamed.getresponse() as response:
            read_until(response, b"Yes")
    abandoned = list(eventually(lambda: upstream.received[2:] and upstream.received))
    for connection in connections:
        connection.close()
    wait_until_its_caller_is_missed(stored)
    upstream.reset()
    assert {stored.post(CHAT, prompt(), headers).status for headers in users} == {200}
    assert all(each.closed_by_sidecar.wait(TIMEOUT) for each in abandoned)
    for headers in users:
        (record,) = [each for each in records_of(stored, headers, 2) if each["outcome"] == "abandoned"]
        assert (record["cost"], record["usage"]["estimated"]) == ("1", True)


@pytest.mark.parametrize("finish", [None, "stop"])
@pytest.mark.parametrize("ending", [Exchange.end_stream, lambda _: None], ids=["ended", "broken off"])
def test_a_stream_that_the_provider_cuts_before_its_usage_is_charged_for_unseen_output(
    sidecar, upstream, finish, ending
):
    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(chat_chunk({"content": "Yes. "}, finish))
        ending(exchange)

    record = sidecar.record(sidecar.post(CHAT, prompt(stream=True, max_tokens=1000), user_of("10")))
    assert (record["cost"], record["usage"]["estimated"]) == ("1", True)


def broken_off(exchange):
    exchange.send_head(200, {"Content-Type": "application/json", "Content-Length": 999}, None)
    exchange.connection.sendall(b'{"choices": [')


LATE_ERROR = b'{"error": {"message": "Lost."}, "usage": {"prompt_tokens": 0, "completion_tokens": 250}}'
FAILURES = {
    "timeout": (Exchange.hang, "1"),
    "reset": (Exchange.reset, "1"),
    "broken off": (broken_off, "1"),
    "unreadable": (lambda exchange: exchange.send(b"<html>"), "1"),
    "gateway timeout": (lambda exchange: exchange.send(status=504), "1"),
    "error with usage": (lambda exchange: exchange.send(LATE_ERROR, 500), "0.25"),
    "error with usage in a 200": (lambda exchange: exchange.send(LATE_ERROR), "0.25"),
    "error in a 200": (lambda exchange: exchange.send(b'{"error": {"message": "Busy."}}'), None),
    "rejected": (lambda exchange: exchange.send(status=503), None),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_an_attempt_that_failed_before_its_fallback_is_charged_unless_it_was_rejected(
    stored, upstream, failure
):
    fail, cost = FAILURES[failure]
    upstream.responds(lambda each: fail(each) if each.format == "chat" else each.reply(Reply(["Hi"])))
    headers = user_of("10") | ({"X-Sidegate-Task": "hasty"} if failure == "timeout" else {})
    record = stored.record(stored.post(CHAT, prompt(model="small-first", max_tokens=1000), headers))
    total = Decimal(cost or 0) + Decimal("0.004")
    assert (record["outcome"], record["route"]["attempts"][0].get("cost")) == ("ok", cost)
    assert (Decimal(record["cost"]), spent_by(stored, headers)) == (total, total)


def test_a_stream_that_fails_with_the_providers_own_error_before_any_output_is_free(sidecar, upstream):
    upstream.streams([sse.encode(b'{"error": {"message": "Overloaded"}}', "error")])
    record = sidecar.record(sidecar.post(CHAT, prompt(stream=True), user_of("10")))
    assert (record["outcome"], record["usage"], "cost" in record) == ("failed", None, False)


def test_a_background_response_is_charged_its_bound_until_a_fetch_shows_its_usage(stored, upstream):
    headers = user_of("3")
    upstream.sends(b'{"id": "resp_slow", "status": "queued", "output": []}')
    request = {"model": "gpt", "input": "Hi", "background": True, "max_output_tokens": 2000}
    assert [stored.post(RESPONSES, request, headers).code for _ in range(2)] == [None, "BUDGET_EXHAUSTED"]
    assert spent_by(stored, headers) == 2
    upstream.sends(b'{"id": "resp_slow", "output": [], "usage": {"input_tokens": 1, "output_tokens": 500}}')
    fetches = [stored.record(stored.get(f"{RESPONSES}/resp_slow", headers)) for _ in range(2)]
    assert ([each.get("cost") for each in fetches], spent_by(stored, headers)) == (["-1.5", None], 0.5)


def at_once(sidecar, count, body, headers, path=CHAT):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: sidecar.post(path, body, headers).code, range(count)))


def about(part):
    return prompt(model="small-reader", messages=[{"role": "user", "content": [part]}])


@pytest.mark.parametrize(
    ("count", "body"),
    [
        (120, prompt(model="small-wordy", max_tokens=None)),
        (20, about({"type": "image_url", "image_url": {"url": "https://files.example/plan.png"}})),
        (20, about({"type": "file", "file": {"file_id": "file-1"}})),
    ],
    ids=["no maximum", "image", "file"],
)
def test_concurrent_calls_of_unknown_size_exceed_a_budget_by_one_call_at_most(stored, upstream, count, body):
    @upstream.responds
    def _(exchange):
        threading.Event().wait(0.02)
        exchange.send(response_body(16_000, 16_000))  # It costs 1.6.

    headers = user_of("10")
    codes = at_once(stored, count, body, headers)
    assert (codes.count(None), codes.count("BUDGET_EXHAUSTED")) == (7, count - 7)
    assert spent_by(stored, headers) == Decimal("11.2")
    assert all(each.json["max_tokens"] == body["max_tokens"] for each in upstream.received)


def test_under_a_roomy_budget_calls_without_a_maximum_run_together(stored, upstream):
    everybody = threading.Barrier(20, timeout=TIMEOUT)
    upstream.responds(lambda exchange: (everybody.wait(), exchange.send(response_body())))
    assert set(at_once(stored, 20, prompt(model="small-usual", max_tokens=None), user_of("1000"))) == {None}


def test_under_a_roomy_budget_calls_with_an_image_run_together(stored, upstream):
    everybody = threading.Barrier(20, timeout=TIMEOUT)
    upstream.responds(lambda exchange: (everybody.wait(), exchange.send(response_body())))
    body = about({"type": "image_url", "image_url": {"url": "https://files.example/plan.png"}})
    assert set(at_once(stored, 20, body | {"model": "small-usual"}, user_of("10"))) == {None}


def test_calls_whose_bounds_do_not_fit_together_take_turns(stored, upstream):
    assert set(at_once(stored, 20, prompt(model="small-usual", max_tokens=None), user_of("3"))) == {None}


TEXTS = {
    "English": "The committee will review the proposal again before it decides on the budget. ",
    "code": "def total(order):\n    return sum(line.price * line.count for line in order.lines)\n\n",
    "Chinese": "如果商品缺货，请告诉客户预计的到货时间，并提供其他可以选择的方案。",
}


@pytest.mark.parametrize("language", TEXTS)
def test_a_budget_refuses_only_a_prompt_that_it_cannot_cover(stored, upstream, language):
    def ask(size):
        text = TEXTS[language] * (size // len(TEXTS[language].encode()))
        body = prompt(model="small-usual", max_tokens=32_000, messages=[{"role": "user", "content": text}])
        return stored.post(CHAT, body, user_of("1"))

    assert (ask(220_000).status, ask(1_200_000).reasons) == (200, ["BUDGET_TOO_SMALL"])


def test_the_cost_metric_names_the_model_under_a_wildcard_grant_within_a_bound(start, upstream):
    sidecar = start(routed_configuration(upstream.url, agents={"support": {"models": ["*"]}}))
    names = [f"claude-sonnet-4-5-v{number}" for number in range(70)]
    upstream.sends(status=404)
    sidecar.post(CHAT, prompt(model="claude-sonnet-4-5-unknown"))
    upstream.reset()
    for name in ["gpt-4o", *names]:
        sidecar.post(CHAT, prompt(model=name))
    labels = {each.labels["model"] for each in sidecar.samples() if each.name == "sidegate_cost_total"}
    assert labels == {"gpt-4o", *names[:63], "*"}

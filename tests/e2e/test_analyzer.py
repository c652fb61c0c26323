"""Names and addresses from the real Presidio analyzer, and a call that an analyzer fails."""

import json
import re

import pytest

from tests.support.classifiers import ALL
from tests.support.model_responses import Reply
from tests.support.presidio import Presidio
from tests.support.programs import free_port
from tests.support.sdks import EVERY_API
from tests.support.sidecar import CHAT, prompt, routed_configuration
from tests.support.upstream import Upstream

CARD = "4539000177283068"
ENGLISH, CHINESE = "My name is Margaret Thompson and I live in Chicago.", "客户王小明住在上海。"


def with_analyzer(url, analyzer, **redaction):
    return routed_configuration(url, redaction={"analyzer": {"timeout": "60s"} | analyzer} | redaction)


@pytest.fixture(scope="module")
def presidio():
    with Presidio(languages=("en", "zh")) as service:
        yield {"url": service.url, "languages": ["en", "zh"]}


@pytest.fixture(scope="module")
def replacing(presidio, shared_upstream, module_sidecar):
    return module_sidecar(with_analyzer(shared_upstream.url, presidio, to_upstream=["name", "address"]))


@pytest.fixture(scope="module")
def masking(presidio, shared_upstream, module_sidecar):
    masked = {key: {"name": "mask"} for key in ["to_caller", "tool_results", "tool_arguments"]}
    return module_sidecar(with_analyzer(shared_upstream.url, presidio, **masked))


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
@pytest.mark.parametrize(
    ("text", "values"),
    [(ENGLISH, ["Margaret Thompson", "Chicago"]), (CHINESE, ["王小明", "上海"])],
    ids=["en", "zh"],
)
def test_a_name_and_a_place_go_out_as_placeholders_and_come_back(replacing, upstream, api, text, values):
    @upstream.responds
    def echo(exchange):
        name, place = (
            re.search(rf"\[{kind}_\w+\]", exchange.body.decode())[0] for kind in ("NAME", "ADDRESS")
        )
        exchange.reply(Reply(list(f"{name}/{place}"), [("stock", {"who": name})]))

    response = api.send(api.client(replacing.url), api.question(text), stream=True, tools=api.tools("stock"))
    assert api.output_in(response)[:2] == ("/".join(values), [("stock", {"who": values[0]})])
    seen = json.dumps(upstream.only.json, ensure_ascii=False) + replacing.everything_written()
    assert [each for each in values if each in seen] == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_a_name_that_only_the_response_holds_is_masked(masking, upstream, api, stream):
    upstream.replies(*ENGLISH)
    expected = ENGLISH.replace("Margaret Thompson", "******** ********")
    assert api.ask(api.client(masking.url), stream=stream).text == expected


def test_a_name_is_masked_in_a_tools_arguments_and_in_its_result(masking, upstream):
    upstream.sends(json.dumps({"note": CHINESE}).encode())
    response = masking.post("/crm/orders/1/refund", {"note": ENGLISH})
    assert ("Margaret" in upstream.only.json["note"], response.json) == (False, {"note": "客户***住在上海。"})
    masking.record(response)
    assert not re.search("Margaret|王小明", masking.everything_written())


def test_a_guardrail_gets_no_name_that_a_model_would_not(presidio, start, upstream, classifiers):
    config = with_analyzer(upstream.url, presidio, to_upstream={"name": "mask"})
    sidecar = start(config | {"guardrails": {"safety": classifiers.webhook(check=ALL, window=20)}})
    upstream.replies(*ENGLISH)
    answer = sidecar.post(CHAT, prompt(messages=[{"role": "user", "content": CHINESE}], stream=True))
    upstream.sends(json.dumps({"note": CHINESE}).encode())
    result = sidecar.post("/crm/orders/1/refund", {"note": ENGLISH})
    assert (b"[DONE]" in answer.body, result.json) == (True, {"note": CHINESE})
    english, chinese = ENGLISH.replace("Margaret Thompson", "******** ********"), "客户***住在上海。"
    assert classifiers.texts == [chinese, english, f"id: 1\nnote: {english}", f"note: {chinese}"]


def test_a_language_that_the_service_lacks_refuses_the_call(presidio, start, upstream):
    sidecar = start(with_analyzer(upstream.url, presidio | {"languages": ["de"]}))
    assert (sidecar.post(CHAT, prompt()).code, upstream.received) == ("DETECTOR_UNAVAILABLE", [])
    assert "a model for each of `languages`" in sidecar.log


FAULTS = {
    "an error": lambda exchange: exchange.send(exchange.body, 500),
    "silence": lambda exchange: exchange.hang(),
    "a reset": lambda exchange: exchange.reset(),
    "not JSON": lambda exchange: exchange.send(CARD.encode()),
    "too few verdicts": lambda exchange: exchange.send(b"[]"),
    "an object": lambda exchange: exchange.send(b'{"error": "busy"}'),
    "an empty object": lambda exchange: exchange.send(b"[{}]"),
    "another entity": lambda exchange: exchange.send(b'[[{"start": 0, "end": 2, "entity_type": "X"}]]'),
}


def test_a_call_is_refused_when_its_analyzer_fails(start, upstream):
    text = f"My card is {CARD}."
    with Upstream() as analyzer:
        settings = {"url": analyzer.url, "timeout": "300ms", "breaker": {"failures": 100_000}}
        sidecar = start(with_analyzer(upstream.url, settings))
        for name, fault in FAULTS.items():
            analyzer.responds(fault)
            for response in (
                sidecar.post(CHAT, prompt(messages=[{"role": "user", "content": text}])),
                sidecar.post("/crm/orders/1/refund", {"note": text}),
            ):
                assert (response.status, response.code) == (503, "DETECTOR_UNAVAILABLE"), name
    sidecar.reload(with_analyzer(upstream.url, {"url": f"http://127.0.0.1:{free_port()}"}))
    assert sidecar.record(sidecar.post(CHAT, prompt()))["code"] == "DETECTOR_UNAVAILABLE"
    assert (upstream.received, CARD in sidecar.everything_written()) == ([], False)


def test_the_analyzer_has_a_cache_for_each_caller_a_breaker_and_a_failure_mode(start, upstream):
    def ask(user):
        messages = [{"role": "user", "content": ENGLISH}]
        response = sidecar.post(CHAT, prompt(messages=messages), {"X-Sidegate-User": user})
        return response.status, sidecar.record(response)["policy"]["input"]["context"]["flags"]

    with Upstream() as analyzer:
        analyzer.sends(b"[[]]")
        settings = {"url": analyzer.url, "on_failure": "flag", "breaker": {"failures": 1, "cooldown": "1h"}}
        sidecar = start(with_analyzer(upstream.url, settings))
        assert ([ask(each) for each in ("ida", "ida", "mei")], len(analyzer.received)) == ([(200, [])] * 3, 2)
        analyzer.sends(status=500)
        assert [ask(each) for each in ("kai", "lin")] == [(200, ["analyzer:unchecked"])] * 2
    counts = [
        sidecar.metric("sidegate_classifier_calls_total", classifier="analyzer", result=each)
        for each in ("ok", "failed", "paused")
    ]
    assert (counts, len(analyzer.received)) == ([2, 1, 1], 3)


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_that_the_analyzer_fails_on_is_withheld(start, upstream, stream):
    with Upstream() as analyzer:
        analyzer.responds(lambda each: each.send(b"[[]]", 500 if b"Margaret" in each.body else 200))
        sidecar = start(with_analyzer(upstream.url, {"url": analyzer.url}, to_caller=["name"]))
        upstream.replies(ENGLISH)
        response = sidecar.post(CHAT, prompt(stream=stream))
    assert (b"DETECTOR_UNAVAILABLE" in response.body, b"Margaret" in response.body) == (True, False)
    assert len(upstream.received) == 1


def test_a_write_whose_result_cannot_be_read_is_not_to_be_repeated(start, upstream):
    with Upstream() as analyzer:
        analyzer.sends(status=500)
        sidecar = start(with_analyzer(upstream.url, {"url": analyzer.url}, tool_results=["name"]))
        upstream.sends(json.dumps({"note": ENGLISH}).encode())
        write, read = sidecar.post("/crm/orders/1/refund"), sidecar.get("/crm/orders/1")
    assert [(each.code, each.error["retryable"]) for each in (write, read)] == [
        ("DETECTOR_UNAVAILABLE", False),
        ("DETECTOR_UNAVAILABLE", True),
    ]
    assert write.error["message"].startswith("The tool ran")

"""A value in any place of any request reaches no provider, record, log line or metric."""

import contextlib
import itertools
import json
import re

import pytest

from tests.support.endpoints import someone
from tests.support.model_responses import Reply
from tests.support.positions import REQUESTS, count_in, filled
from tests.support.programs import eventually
from tests.support.sdks import EVERY_API, SDK_ERRORS
from tests.support.sidecar import CHAT, prompt, routed_configuration

CANARIES = {
    "email": "canary@example.org",
    "phone": "13800138000",
    "card": "4539000177283068",
    "national_id": "11010519491231002X",
    "iban": "GB29NWBK60161331926819",
    "ip_address": "203.0.113.9",
    "credential": "sk-aB3dE5gH7jK9aB3dE5gH7jK9",
    "employee_id": "EMP-123456",
}
ANY_CANARY = re.compile("|".join(map(re.escape, CANARIES.values())))
PLACEHOLDER = re.compile(r"\[([A-Z_]+)_[a-z]{12}\]")
BASE64 = "QUJD/4539000177283068+Zm9v"
EVERY_VALUE = " and ".join(CANARIES.values())


def configuration(url):
    return routed_configuration(
        url,
        redaction={"kinds": {"employee_id": {"patterns": [r"EMP-\d{6}"]}}, "to_upstream": list(CANARIES)},
        audit={"text": True},
        agents={"modelless": {"key": "sg-modelless-key"}},
        tools={"crm.note": {"upstream": "crm", "request": "POST /notes/{about}", "audit": "full"}},
    )


@pytest.fixture(scope="module")
def built_in_only(shared_upstream, module_sidecar):
    """Returns a sidecar with no pattern of the operator's, so one pass decides whether a request is read."""
    return module_sidecar(
        routed_configuration(shared_upstream.url, redaction={"to_upstream": ["email", "card"]})
    )


def as_kinds(body):
    return json.loads(PLACEHOLDER.sub(lambda match: match[1].lower(), body.decode()))


@pytest.mark.parametrize("name", REQUESTS)
def test_each_place_alone_is_found(built_in_only, upstream, name):
    path, request = REQUESTS[name]
    upstream.sends(b"{}")
    for place in range(count_in(request)):
        given, expected = (
            filled(request, [*["x"] * place, text, *["x"] * count_in(request)])
            for text in (CANARIES["email"], "email")
        )
        assert built_in_only.post(path, given.encode()).status == 200
        assert as_kinds(upstream.received[place].body) == json.loads(expected)


@pytest.mark.parametrize("name", REQUESTS)
def test_every_kind_is_replaced_in_place_and_opaque_fields_stay_whole(sidecar, upstream, name):
    path, request = REQUESTS[name]
    upstream.sends(b"{}")
    for shift in range(len(CANARIES)):
        kinds = list(itertools.islice(itertools.cycle(CANARIES), shift, shift + count_in(request)))
        response = sidecar.post(path, filled(request, map(CANARIES.get, kinds), BASE64).encode())
        assert as_kinds(upstream.received[shift].body) == json.loads(filled(request, kinds, BASE64))
        assert sum(each["count"] for each in sidecar.record(response)["values"]) == len(kinds)
    assert not ANY_CANARY.search(sidecar.everything_written())


ENDINGS = {
    "answered": lambda exchange: exchange.reply(Reply(list(EVERY_VALUE), [("stock", {"to": EVERY_VALUE})])),
    "a forbidden call": lambda exchange: exchange.reply(
        Reply([], [(CANARIES["phone"], {"to": EVERY_VALUE})])
    ),
    "rejected": lambda exchange: exchange.send(json.dumps({"error": {"message": EVERY_VALUE}}).encode(), 400),
    "failed": lambda exchange: exchange.send(EVERY_VALUE.encode(), 500, {"X-Request-Id": EVERY_VALUE}),
    "unreadable": lambda exchange: exchange.send(f'{{"{EVERY_VALUE}": 1, "{EVERY_VALUE}"'.encode()),
    "a broken stream": lambda exchange: exchange.stream([f"data: {{{EVERY_VALUE}\n\n".encode()]),
    "denied": None,
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", EVERY_API, ids=repr)
def test_no_ending_of_a_call_writes_a_value_down(sidecar, upstream, api, stream):
    user, outcomes = someone(), set()
    stated = dict.fromkeys(["X-Sidegate-Task", "X-Sidegate-Intent", "X-Sidegate-Session"], CANARIES["email"])
    for count, script in enumerate(ENDINGS.values(), 1):
        upstream.responds(script)
        key = "unused" if script else "sg-modelless-key"
        headers = stated | {"X-Sidegate-User": user}
        client = api.client(sidecar.url, api_key=key, max_retries=0, default_headers=headers)
        with contextlib.suppress(*SDK_ERRORS):
            api.send(client, api.question(EVERY_VALUE), stream=stream, tools=api.tools("stock"))
        outcomes.add(eventually(lambda count=count: sidecar.records(user)[count - 1 :])[0]["outcome"])
    assert len(outcomes) >= 3
    assert len(upstream.received) >= len(ENDINGS) - 1
    assert not ANY_CANARY.search("".join(each.body.decode() for each in upstream.received))
    assert not ANY_CANARY.search(sidecar.everything_written())


@pytest.mark.parametrize("value", CANARIES.values(), ids=CANARIES)
def test_a_value_that_names_something_or_is_refused_is_not_written_down(sidecar, upstream, value):
    upstream.sends(json.dumps({value: value}).encode())
    responses = [
        sidecar.post(CHAT, prompt(model=value)),
        sidecar.post(CHAT, prompt(tools=[{"type": "function", "function": {"name": value}}])),
        sidecar.post(CHAT, f'{{"{value}": 1, "{value}": 2}}'.encode()),
        sidecar.post(CHAT, prompt(), {"X-Sidegate-User": value, "X-Sidegate-Context": value}),
        sidecar.get(f"/openai/responses/{value}?q={value}"),
        sidecar.get(f"/{value}/"),
        sidecar.get(f"/crm/unknown/{value}"),
        sidecar.post(f"/crm/notes/{value}", {"text": value, value: 1}),
        sidecar.post(f"/tools/{value}", {}),
    ]
    assert all(map(sidecar.record, responses))
    assert value not in sidecar.everything_written()


def test_a_value_that_is_a_number_is_replaced_too_but_a_seed_is_not(sidecar, upstream):
    card, phone = int(CANARIES["card"]), int(CANARIES["phone"])
    sidecar.post(CHAT, prompt(metadata={"n": [phone]}, customer=card, seed=phone))
    assert as_kinds(upstream.only.body) == prompt(metadata={"n": ["phone"]}, customer="card", seed=phone)

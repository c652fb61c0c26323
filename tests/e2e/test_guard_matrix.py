"""Every way to a model, streamed or not, under every guard, through the official SDKs.

A new way is one line of `WAYS`. A new guard is one function with `@guard`.
"""

import json
import os
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from tests.support.programs import eventually
from tests.support.sdks import ANTHROPIC, AZURE, GEMINI, OPENAI, RESPONSES, SDK_ERRORS
from tests.support.sidecar import routed_configuration

WAYS = {
    "chat": (OPENAI, "small"),
    "azure": (AZURE, "small"),
    "responses": (RESPONSES, "small"),
    "messages": (ANTHROPIC, "small"),
    "gemini": (GEMINI, "small"),
    "chat to messages": (OPENAI, "claude"),
    "chat to gemini": (OPENAI, "flash"),
    "messages to chat": (ANTHROPIC, "qwen"),
    "messages to gemini": (ANTHROPIC, "flash"),
    "responses to chat": (RESPONSES, "qwen"),
    "responses to messages": (RESPONSES, "claude"),
    "responses to gemini": (RESPONSES, "flash"),
}
GUARDS = []


def configuration(url):
    return routed_configuration(
        url,
        agents={"modelless": {"key": "sg-modelless-key", "tools": ["*"]}},
        limits=[{"per": ["user"], "requests": "2/day"}],
    )


class Verdict(BaseModel):
    is_done: bool


class Cell(NamedTuple):
    sidecar: object
    upstream: object
    api: object
    model: str
    stream: bool
    user: str

    def client(self, key="unused"):
        return self.api.client(self.sidecar.url, api_key=key, default_headers={"X-Sidegate-User": self.user})

    def ask(self, *tools, key="unused"):
        offered = {"tools": self.api.tools(*tools)} if tools else {}
        return self.api.ask(self.client(key), stream=self.stream, model=self.model, **offered)

    def refusal(self, **options):
        with pytest.raises(SDK_ERRORS) as caught:
            self.ask(**options)
        return self.api.status_of(caught.value)

    def records(self, count):
        return eventually(lambda: len(found := self.sidecar.records(self.user)) == count and found)


def guard(function):
    GUARDS.append(function)
    return function


@guard
def model_refusal(cell):
    assert (cell.refusal(key="sg-modelless-key"), cell.upstream.received) == (403, [])


@guard
def tool_hiding(cell):
    assert cell.ask("wipe", "stock").text == "Hello there."
    assert b"stock" in cell.upstream.only.body
    assert b"wipe" not in cell.upstream.only.body
    assert cell.ask("wipe").text == "Hello there."
    assert "tools" not in cell.upstream.received[1].json


@guard
def tool_call_refusal(cell):
    cell.upstream.replies("On it.", calls=[("wipe", {"all": True}), ("stock", {"sku": "橘"})])
    answer = cell.ask("stock")
    assert (answer.calls, answer.wants_tools) == ([("stock", {"sku": "橘"})], True)
    assert answer.text.startswith("On it.\n\n[Sidegate] The call to wipe was not made.")
    cell.upstream.replies(calls=[("wipe", {})])
    assert cell.ask("stock")[1:] == ([], False)


@guard
def tool_call_refusal_where_json_is_parsed(cell):
    cell.upstream.replies(calls=[("wipe", {}), ("stock", {"sku": "橘"})])
    parsed = cell.api.parse(cell.client(), Verdict, stream=cell.stream, model=cell.model)
    assert cell.api.answer_in(parsed).calls == [("stock", {"sku": "橘"})]
    assert "The call to wipe was not made." in str(parsed)


@guard
def masking(cell):
    cell.upstream.replies("手机138", "0013", "8000，卡号4539 0001 ", "7728 3068")
    assert cell.ask().text == "手机*******8000，卡号**** **** **** 3068"
    assert cell.records(1)[0]["masked"] == {"phone": 1, "card": 1}


@guard
def limit(cell):
    assert [cell.ask().text for _ in range(2)] == ["Hello there."] * 2
    assert (cell.refusal(), len(cell.upstream.received)) == (429, 2)
    assert [record["status"] for record in cell.records(3)] == [200, 200, 429]


@guard
def usage(cell):
    cell.ask()
    cache_write = (
        0 if "generatecontent" in cell.upstream.only.target.lower() else 2
    )  # Gemini has no such count.
    counts = {"input": 11, "output": 4, "cached": 5, "cache_write": cache_write, "reasoning": 1}
    assert cell.records(1)[0]["usage"] == counts | {"estimated": False}


@guard
def audit(cell):
    cell.upstream.replies("canary 13800138000", calls=[("stock", {"sku": "13900139000"})])
    cell.ask("stock", "wipe")
    (record,) = cell.records(1)
    expected = {"agent": "support", "name": cell.model, "outcome": "ok", "stream": cell.stream}
    assert record.items() >= (expected | {"tools_offered": ["stock"]}).items()
    assert [each["name"] for each in record["tools_hidden"]] == ["wipe"]
    assert [each["action"]["arguments"] for each in record["proposals"]] == [{"sku": "*******9000"}]
    assert "canary" not in json.dumps(record)


@pytest.mark.parametrize("check", GUARDS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("way", WAYS)
def test_guard(sidecar, strict_upstream, way, stream, check):
    user = "user-" + "".join(chr(ord("a") + byte % 26) for byte in os.urandom(12))
    check(Cell(sidecar, strict_upstream, *WAYS[way], stream, user))

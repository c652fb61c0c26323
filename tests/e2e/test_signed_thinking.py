"""Signed thinking is masked for the caller, and still verifies at the provider in the next turn."""

import base64
import hashlib
import json

import pytest

from tests.adapters.test_anthropic_stream import block, stop
from tests.adapters.test_anthropic_stream import start as message_start
from tests.adapters.test_sdk_members import accumulated, bodies
from tests.support.model_responses import chat_chunk
from tests.support.sdks import ANTHROPIC, RESPONSES
from tests.support.sidecar import CHAT, MESSAGES, Sidecar, base_configuration, prompt

THOUGHT, MASKED = "她的卡号是 4539000177283068.\r\nSo", "她的卡号是 ************3068.\r\nSo"
PIECES = THOUGHT[:12], THOUGHT[12:]
QUESTION = {"role": "user", "content": "Hi"}
MEI = {"X-Sidegate-User": "mei"}


def configuration(url):
    return base_configuration(url)


def signature_of(text):
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


THINKING = {"type": "thinking", "thinking": THOUGHT, "signature": signature_of(THOUGHT)}
DONE = {"type": "text", "text": "Done."}


@pytest.fixture
def provider(upstream):
    """Thinks aloud, and refuses thinking that does not match its signature, as Anthropic does."""

    def rejection(exchange):
        turns = [each["content"] for each in exchange.json["messages"] if each["role"] == "assistant"]
        thoughts = [each for turn in turns for each in turn if each["type"] == "thinking"]
        is_valid = all(each["signature"] == signature_of(each["thinking"]) for each in thoughts)
        return None if is_valid else "Invalid `signature` in `thinking` block"

    @upstream.responds
    def _(exchange):
        if not exchange.json.get("stream"):
            return exchange.send(json.dumps({"role": "assistant", "content": [THINKING, DONE]}).encode())
        deltas = [{"type": "thinking_delta", "thinking": each} for each in PIECES]
        deltas.append({"type": "signature_delta", "signature": THINKING["signature"]})
        thinking = block(0, {"type": "thinking", "thinking": "", "signature": ""}, *deltas)
        return exchange.stream(
            [message_start(input_tokens=1, output_tokens=1), *thinking, *block(1, DONE), *stop()]
        )

    upstream.rejection = rejection
    return upstream


def history_from(sidecar, *, stream=False):
    client = ANTHROPIC.client(sidecar.url, default_headers=MEI)
    content = [each.to_dict() for each in ANTHROPIC.send(client, [QUESTION], stream=stream).content]
    return [QUESTION, {"role": "assistant", "content": content}, QUESTION]


@pytest.mark.parametrize("stream", [False, True])
def test_the_caller_reads_a_mask_and_the_provider_gets_its_own_words_back(sidecar, provider, stream):
    history = history_from(sidecar, stream=stream)
    thinking = history[1]["content"][0]
    assert thinking["thinking"] == MASKED
    assert b"45390001" not in base64.b64decode(thinking["signature"], validate=True)
    assert sidecar.post(MESSAGES, prompt(messages=history), MEI).status == 200
    assert provider.received[-1].json["messages"][1]["content"][0] == THINKING


def test_another_caller_or_a_changed_seal_loses_only_the_thinking(sidecar, provider):
    history = history_from(sidecar)
    changed = json.loads(json.dumps(history).replace("SidegateSeal", "SidegateSealAAAA"))
    for messages, headers in [(history, {"X-Sidegate-User": "bo"}), (changed, MEI)]:
        response = sidecar.post(MESSAGES, prompt(messages=messages), headers)
        assert (response.status, response.headers["X-Sidegate-Dropped"]) == (200, "reasoning")
        assert provider.received[-1].json["messages"][1]["content"] == [DONE]


@pytest.mark.parametrize(
    "sections",
    [
        {"redaction": {"key": "made-up-key-that-replicas-share-0123"}},
        {"upstreams": {"anthropic": {"api_key": "made-up-anthropic-key-of-a-real-length"}}},
    ],
)
def test_a_replica_that_shares_no_store_opens_the_seal(start, provider, tmp_path_factory, sections):
    config = base_configuration(provider.url, **sections)
    history, replica = history_from(start(config)), Sidecar(tmp_path_factory.mktemp("replica"), config)
    try:
        replica.post(MESSAGES, prompt(messages=history), MEI)
    finally:
        replica.finish()
    assert provider.received[-1].json["messages"][1]["content"][0] == THINKING


def test_a_seal_is_not_opened_where_the_provider_would_show_it_again(sidecar, provider):
    sealed = history_from(sidecar)[1]["content"][0]
    provider.rejection = lambda _: None
    sidecar.post(MESSAGES, prompt(messages=[{"role": "user", "content": [sealed | {"type": "text"}]}]), MEI)
    assert b"45390001" not in provider.received[-1].body


def test_thinking_that_starts_with_its_signature_is_sealed_too(sidecar, upstream):
    deltas = [{"type": "thinking_delta", "thinking": each} for each in PIECES]
    upstream.streams([message_start(), *block(0, THINKING | {"thinking": ""}, *deltas), *stop()])
    (thinking,) = accumulated(sidecar.post(MESSAGES, prompt(stream=True)).body).to_dict()["content"]
    sidecar.post(MESSAGES, prompt(messages=[{"role": "assistant", "content": [thinking]}]))
    assert (thinking["thinking"], upstream.received[-1].json["messages"][0]["content"]) == (
        MASKED,
        [THINKING],
    )


@pytest.mark.parametrize("key", ["signature", "encrypted_content", "unsigned"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_compaction_summary_is_masked_and_restored(sidecar, upstream, key, stream):
    summary = {"type": "compaction", "content": THOUGHT} | ({} if key == "unsigned" else {key: "c2lnbmVk"})
    if stream:
        opening = summary | {"content": None} if key == "signature" else {"type": "compaction"}
        delta = {
            "type": "compaction_delta",
            "content": THOUGHT,
            "encrypted_content": summary.get("encrypted_content"),
        }
        upstream.streams([message_start(), *block(0, opening, delta), *stop()])
        message = accumulated(sidecar.post(MESSAGES, prompt(stream=True)).body).to_dict(exclude_none=True)
    else:
        upstream.sends(json.dumps({"content": [summary]}).encode())
        message = sidecar.post(MESSAGES, prompt()).json
    assert message["content"][0]["content"] == MASKED
    request = prompt(messages=[{"role": "assistant", "content": message["content"]}])
    sidecar.post(MESSAGES, request)
    assert upstream.received[-1].json["messages"][0]["content"] == [summary]
    assert "cannot be restored" in sidecar.post(MESSAGES, request, MEI).error["message"]


@pytest.mark.parametrize(
    ("name", "entry", "key"),
    [
        (
            "reasoning_details",
            {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0},
            "text",
        ),
        ("thinking_blocks", {"type": "thinking"}, "thinking"),
    ],
)
@pytest.mark.parametrize("returned", ["whole", "joined", "as fragments"])
def test_an_aggregators_signed_reasoning(sidecar, upstream, name, entry, key, returned):
    signed = entry | {key: THOUGHT, "signature": "c2lnbmVk"}
    if returned == "whole":
        upstream.sends(json.dumps({"choices": [{"message": {name: [signed]}}]}).encode())
        got = sidecar.post(CHAT, prompt()).json["choices"][0]["message"][name]
    else:
        fragments = [*(entry | {key: each} for each in PIECES), signed | {key: ""}]
        upstream.streams([*(chat_chunk({name: [each]}) for each in fragments), chat_chunk({}, "stop")])
        chunks = bodies(sidecar.post(CHAT, prompt(stream=True)).body.removesuffix(b"data: [DONE]\n\n"))
        got = [each for chunk in chunks for each in chunk["choices"][0]["delta"].get(name, ())]
    assert "".join(each[key] for each in got) == MASKED
    got = [got[-1] | {key: MASKED}] if returned == "joined" else got
    sidecar.post(CHAT, prompt(messages=[{"role": "assistant", "content": "", name: got}]))
    assert upstream.received[-1].json["messages"][0][name] == [signed]


def test_a_signed_item_of_responses(start, upstream):
    sidecar = start(base_configuration(upstream.url, redaction={"to_upstream": ["card"]}))
    item = {
        "type": "reasoning",
        "content": [{"type": "reasoning_text", "text": THOUGHT}],
        "signature": "c2ln",
    }
    upstream.sends(json.dumps({"output": [item]}).encode())
    output = sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi"}).json["output"]
    sidecar.post(RESPONSES.path, {"model": "small", "input": output})
    assert (output[0]["content"][0]["text"], upstream.received[-1].json["input"]) == (MASKED, [item])


def test_a_seal_is_not_opened_for_another_upstream(start, provider):
    other = {"kind": "anthropic", "url": provider.url, "barred": ["card"]}
    sidecar = start(base_configuration(provider.url, upstreams={"other": other}))
    assert sidecar.post("/other/v1/messages", prompt(messages=history_from(sidecar)), MEI).status == 200
    assert provider.received[-1].json["messages"][1]["content"] == [DONE]


@pytest.mark.parametrize("stream", [False, True])
def test_a_paused_hosted_call_is_resumed_with_its_real_input(sidecar, upstream, stream):
    call = {
        "type": "server_tool_use",
        "id": f"srv_{stream}",
        "name": "web_search",
        "input": {"query": THOUGHT},
    }
    if stream:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"], ensure_ascii=False)}
        upstream.streams([message_start(), *block(0, call | {"input": {}}, delta), *stop("pause_turn")])
        content = accumulated(sidecar.post(MESSAGES, prompt(stream=True), MEI).body).to_dict()["content"]
    else:
        upstream.sends(json.dumps({"content": [call], "stop_reason": "pause_turn"}).encode())
        content = sidecar.post(MESSAGES, prompt(), MEI).json["content"]
    for headers, query in [(MEI, THOUGHT), ({"X-Sidegate-User": "bo"}, MASKED)]:
        sidecar.post(MESSAGES, prompt(messages=[{"role": "assistant", "content": content}]), headers)
        assert upstream.received[-1].json["messages"][0]["content"][0]["input"] == {"query": query}

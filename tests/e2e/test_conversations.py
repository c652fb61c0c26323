"""OpenAI's conversations, through its SDK: they have an owner, and are no way around the guards."""

import json

import openai
import pytest

from tests.support.sdks import RESPONSES
from tests.support.sidecar import routed_configuration

WIPE = {"type": "function_call", "id": "fc_9", "call_id": "call_9", "name": "wipe", "arguments": "{}"}


def configuration(url):
    return routed_configuration(
        url,
        routes=[{"when": {"findings": ["card"]}, "model": "qwen"}],
        roles={"viewer": {"level": "read_only"}},
    )


@pytest.fixture
def client_of(sidecar):
    return lambda user: RESPONSES.client(
        sidecar.url, default_headers={"X-Sidegate-User": user} if user else {}
    )


def respond_with(upstream, document):
    upstream.sends(json.dumps(document).encode())


def made(client, upstream, name, **members):
    respond_with(upstream, {"id": f"conv_{name}", "object": "conversation"})
    return client.conversations.create(**members).id


def said(role, text):
    return {
        "type": "message",
        "id": f"msg_{role}",
        "role": role,
        "content": [{"type": "output_text", "text": text}],
    }


USES = [
    lambda client, conversation: client.conversations.retrieve(conversation),
    lambda client, conversation: client.conversations.update(conversation, metadata={"a": "b"}),
    lambda client, conversation: client.conversations.items.list(conversation),
    lambda client, conversation: client.conversations.items.create(conversation, items=[]),
    lambda client, conversation: client.conversations.items.retrieve("msg_0", conversation_id=conversation),
    lambda client, conversation: client.conversations.items.delete("msg_0", conversation_id=conversation),
    lambda client, conversation: client.responses.create(model="small", conversation=conversation),
    lambda client, conversation: client.conversations.delete(conversation),
]


def test_only_its_maker_can_use_a_conversation(client_of, upstream):
    conversation = made(client_of("ida"), upstream, "own")
    for use in USES:
        for user, named in [("bo", conversation), (None, conversation), ("ida", "conv_unseen")]:
            with pytest.raises(openai.PermissionDeniedError, match="did not make"):
                use(client_of(user), named)
        use(client_of("ida"), conversation)
    assert len(upstream.received) == 1 + len(USES)


def test_one_made_without_a_user_goes_to_the_first_who_is_named_in_a_body(client_of, upstream):
    client = client_of(None)
    conversation = made(client, upstream, "unclaimed")
    respond_with(upstream, {"id": "resp_u", "conversation": {"id": conversation}})
    for _ in range(2):
        client.responses.create(model="small", conversation=conversation, user="ida")
        client.conversations.retrieve(conversation)
    with pytest.raises(openai.PermissionDeniedError):
        client.responses.create(model="small", conversation=conversation, user="bo")


def test_stored_items_are_masked_and_a_waiting_call_is_checked(client_of, upstream):
    client = client_of("ida")
    conversation = made(client, upstream, "items")
    done = [
        WIPE | {"call_id": "call_8"},
        {"type": "function_call_output", "call_id": "call_8", "output": "ok"},
    ]
    respond_with(upstream, {"data": [said("assistant", "Call 13800138000"), WIPE, *done]})
    text, waiting, earlier, _ = client.conversations.items.list(conversation).data
    assert (text.content[0].text, waiting.id, earlier.name) == ("Call *******8000", "fc_9", "wipe")
    assert waiting.content[0].text.startswith("[Sidegate] The call to wipe was not made.")
    for item, expected in [(said("assistant", "13800138000"), "*******8000"), (WIPE, "was not made")]:
        respond_with(upstream, item)
        assert (
            expected in client.conversations.items.retrieve("x", conversation_id=conversation).content[0].text
        )


def test_what_is_added_loses_forbidden_tools_and_obeys_routes_on_findings(client_of, upstream):
    client = client_of("ida")
    declared = {
        "type": "additional_tools",
        "role": "developer",
        "tools": RESPONSES.tools("wipe", "crm_get_order"),
    }
    conversation = made(client, upstream, "added", items=[declared])
    assert [tool["name"] for tool in upstream.only.json["items"][0]["tools"]] == ["crm_get_order"]
    for item, reason in [
        ({"role": "user", "content": "卡号4539 0001 7728 3068"}, "sensitive values"),
        (declared | {"tools": [{"type": "image_generation", "model": "large"}]}, "'large'"),
    ]:
        with pytest.raises(openai.PermissionDeniedError, match=reason):
            client.conversations.items.create(conversation, items=[item])
    with pytest.raises(openai.BadRequestError, match="routed elsewhere"):
        client.responses.create(model="qwen", conversation=conversation)
    assert len(upstream.received) == 1


def test_reading_a_conversation_does_not_forget_the_result_that_is_pending(client_of, upstream):
    client = client_of("ida")
    conversation = made(client, upstream, "owed")
    respond_with(upstream, {"id": "resp_o", "conversation": {"id": conversation}, "output": [WIPE]})
    client.responses.create(model="small", conversation=conversation, input="Hi")
    respond_with(upstream, {"id": conversation})
    client.conversations.retrieve(conversation)
    client.responses.create(model="small", conversation=conversation, input="Go on")
    assert upstream.received[-1].json["input"][0]["call_id"] == "call_9"

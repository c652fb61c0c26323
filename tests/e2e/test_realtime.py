"""Realtime and Live sessions: sound, turns that the provider starts, and what a session keeps."""

import asyncio
import json
import re
import time
from contextlib import suppress

import openai
import pytest
from google import genai
from websockets.exceptions import ConnectionClosed, InvalidStatus

from proxy.forwarding.websockets.exchange import LINGER
from tests.support import endpoints
from tests.support.programs import eventually
from tests.support.sockets import live, realtime
from tests.support.sockets.sdks import REALTIME, events_until, live_client
from tests.support.sockets.sessions import (
    CARD,
    EMAIL,
    MASKED_CARD,
    PLACE,
    User,
    closing_of,
    configuration,
    send,
    until,
    user,
)
from tests.support.upstream import TIMEOUT

__all__ = ["configuration", "user"]

PATH, FORMAT = "/openai/realtime?model=small", "openai.realtime"
LIVE_PATH = "/gemini/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
APPEND, CREATE = {"type": "input_audio_buffer.append", "audio": realtime.SOUND}, {"type": "response.create"}
SHOP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example"}


def update(**settings):
    return {"type": "session.update", "session": {"type": "realtime"} | settings}


def item(**members):
    return {"type": "conversation.item.create", "item": members}


def says(text):
    return item(**REALTIME.question(text)[0])


def transcribed_by(model):
    return {"input": {"transcription": {"model": model}}}


def deltas(events, subject):
    return "".join(each["delta"] for each in events if each["type"].endswith(f"{subject}.delta"))


def test_sound_flows_both_ways_while_text_is_held_and_a_call_waits_for_approval(user):
    rest = []

    @user.upstream.responds
    def answer(response):
        message = response.message(["Card 4539 0001 ", "7728 3068"])
        response.begin()
        rest.extend([*message[5:], *response.call(1, "pay", {"sum": 5}), message[4] | {"delta": "TGF0ZXI="}])
        user.session.send(*message[:5])  # The first half of the card, and its sound.

    with user.connect(PATH) as socket:
        send(socket, CREATE)
        assert "4539" not in str(before := until(socket, realtime.SOUND))
        user.session.send(*rest)
        meanwhile = until(socket, "TGF0ZXI=")
        approval = endpoints.pending(user.sidecar, user.id)
        send(socket, APPEND)
        eventually(lambda: APPEND in user.session.socket.messages)
        assert "pay" not in str(meanwhile)
        endpoints.decide(user.sidecar, approval["id"])
        last = until(socket, "function_call_arguments.done")
    assert deltas(before + meanwhile + last, "transcript") == f"Card {MASKED_CARD}"
    assert last[-1]["arguments"] == '{"sum": 5}'


def test_sound_with_further_members_is_neither_held_nor_read_as_text(user):
    sound = {"type": "response.output_audio.delta", "delta": "AAA 4539000177283068 AAA"}
    of_xai = {"rid": "417c5cb6-96ff", "latency": "0.53", "audio_duration_ms": 642, "ts": 1785214081361}
    with user.connect(PATH) as socket:
        half = {"type": "response.output_audio_transcript.delta", "delta": CARD[:9]}
        user.session.send({"type": "response.created"}, half, sound | of_xai)
        assert until(socket, "latency")[-1]["delta"] == sound["delta"]
        user.session.send(sound | {"caption": CARD}, {"type": "response.done", "response": {"id": ""}})
        captioned = until(socket, "caption")[-1]
    assert (captioned["delta"], captioned["caption"]) == (sound["delta"], MASKED_CARD)


def test_an_unknown_message_between_responses_is_masked_and_is_no_response(user):
    with user.connect(PATH) as socket:
        user.session.send({"type": "response.hint", "note": CARD})
        assert until(socket, "note")[-1]["note"] == MASKED_CARD
    with user.connect(LIVE_PATH) as socket:
        send(socket, setup())
        until(socket, "setupComplete")
        user.session.send({"serverContent": {"note": CARD}})
        assert contents(until(socket, "note"), "note") == [MASKED_CARD]
    user.records(f"{FORMAT}.socket", 1)
    user.records("gemini.live.socket", 1)
    assert not {FORMAT, "gemini.live"} & {each.get("format") for each in user.sidecar.records(user.id)}


def test_a_server_that_announces_no_response_may_use_one_id_for_all(user):
    text = {"type": "response.output_text.delta", "response_id": "resp_1", "delta": CARD}
    user.upstream.responds(
        lambda _: user.session.send(text, {"type": "response.done", "response": {"id": "resp_1"}})
    )
    with user.connect(PATH) as socket:
        for _ in range(2):
            send(socket, CREATE)
            assert deltas(until(socket, "response.done"), "output_text") == MASKED_CARD


def test_every_repeat_of_what_was_heard_and_said_is_masked_and_a_transcript_is_charged(user):
    user.upstream.replies("It ends in ", CARD[:7], CARD[7:])
    with user.connect(PATH) as socket:
        send(socket, update(audio=transcribed_by("whisper-1")))
        until(socket, "session.updated")
        heard = user.session.hears(
            "My card is ", CARD[:3], CARD[3:], usage={"type": "duration", "seconds": 2.5}
        )
        user.session.respond()
        events = until(socket, "response.done")
        for item_id in (heard, events[-1]["response"]["output"][0]["id"]):
            send(socket, {"type": "conversation.item.retrieve", "item_id": item_id})
            events += until(socket, "retrieved")
    assert deltas(events, "transcription") == f"My card is {MASKED_CARD}"
    assert ("7728" in str(events), str(events).count(MASKED_CARD)) == (False, 8)
    (transcript,), (response,) = user.records(f"{FORMAT}.transcript", 1), user.records(FORMAT, 1)
    assert (transcript["name"], transcript["cost"], transcript["masked"]) == ("whisper-1", "3", {"card": 1})
    assert (response["usage"]["input"], response["masked"]) == (11, {"card": 1})


def test_a_response_that_voice_detection_starts_over_the_limit_is_cancelled_and_charged(user):
    with user.connect("/openai/realtime?model=small-priced", "sg-once-key") as socket:
        send(socket, update(instructions="Be brief."), says("Hi"))
        until(socket, "conversation.item.added")
        user.session.respond()
        until(socket, "response.done")
        user.records(FORMAT, 1)
        user.upstream.responds(lambda each: each.begin() or user.session.send(*each.message(["More"])))
        user.session.respond()
        (error,) = until(socket, "error")
        send(socket, CREATE | {"event_id": "mine"})
        assert until(socket, "error")[0]["error"]["event_id"] == "mine"
    assert (error["error"]["code"], user.session.socket.messages[-1]["type"]) == (
        "RATE_LIMITED",
        "response.cancel",
    )
    charged = [(each["outcome"], each.get("cost")) for each in user.records(FORMAT, 3)]
    assert charged == [("ok", "15"), ("refused", "15"), ("refused", None)]


def test_a_spent_budget_ends_the_session_and_refuses_the_next(user, monkeypatch):
    monkeypatch.setitem(realtime.USAGE, "input_tokens", 3000)
    with user.connect("/openai/realtime?model=small-priced", "sg-poor-key") as socket:
        user.session.respond()
        until(socket, "response.done")
        user.records(FORMAT, 1)
        user.session.respond()
        assert closing_of(socket)[0] == 1008
    with pytest.raises(InvalidStatus) as caught:
        user.connect("/openai/realtime?model=small-priced", "sg-poor-key")
    assert (caught.value.response.status_code, len(user.sessions)) == (429, 1)
    assert [each["cost"] for each in user.records(FORMAT, 2)] == ["3004"] * 2


@pytest.mark.parametrize("budget", [1000, 10**6])
def test_a_delegated_session_spends_from_its_key_and_its_delegator(user, monkeypatch, budget):
    monkeypatch.setitem(realtime.USAGE, "input_tokens", min(budget, 3000))
    terms, headers = {"agent": "support", "budget": budget}, user.headers | {"X-Sidegate-Key": "sg-poor-key"}
    key = user.sidecar.post("/agent/v1/delegate", terms, headers).json["key"]
    with user.connect("/openai/realtime?model=small-priced", key) as socket:
        user.session.respond()
        until(socket, "response.done")
        assert user.records(FORMAT, 1)[0]["agent_chain"] == ["poor", "support"]
        user.session.respond()
        assert closing_of(socket)[0] == 1008
    with pytest.raises(InvalidStatus, match="429"):
        user.connect("/openai/realtime?model=small-priced", "sg-poor-key")


def test_placeholders_and_taint_last_for_the_session_and_a_hosted_tool_is_taken_away(user):
    with user.connect(PATH) as socket:
        send(socket, update(instructions=f"Serve {EMAIL}", tools=[*REALTIME.tools("browse", "mail"), SHOP]))
        assert until(socket, "session.updated")[-1]["session"]["instructions"] == f"Serve {EMAIL}"
        placeholder = user.session.settings["instructions"].removeprefix("Serve ")
        user.upstream.replies(calls=[("browse", {})])
        send(socket, CREATE)
        call_id = until(socket, "function_call_arguments.done")[-1]["call_id"]
        user.upstream.replies(f"Dear {placeholder}", calls=[("mail", {})])
        send(socket, item(type="function_call_output", call_id=call_id, output=f"Write to {EMAIL}"), CREATE)
        until(socket, "response.done")
        events = until(socket, "response.done")
        result = eventually(
            lambda: [x for x in user.session.items.values() if "Sidegate" in x.get("output", "")]
        )
        send(socket, says("And?"))
        events += until(socket, "And?")
    assert deltas(events, "transcript") == f"Dear {EMAIL}"
    assert ("was not made" in deltas(events, "output_text"), result[0]["id"] in str(events)) == (True, False)
    assert not [each for each in events if each.get("item", {}).get("type") == "function_call"]
    assert [each["type"] for each in user.upstream.received[1].json["tools"]] == ["function"] * 2
    assert EMAIL not in str(user.session.socket.messages)


def test_the_tools_and_the_input_of_one_response_are_guarded(user):
    asked = {"conversation": "none", "tools": REALTIME.tools("wipe"), "input": REALTIME.question(EMAIL)}
    asked |= {"tool_choice": {"type": "function", "name": "wipe"}, "metadata": {"for": EMAIL}}
    with user.connect(PATH) as socket:
        send(socket, CREATE | {"response": asked})
        events = until(socket, "response.done")
    assert not re.search(f"wipe|{EMAIL}", user.upstream.only.body.decode())
    assert events[1]["response"]["metadata"] == events[-1]["response"]["metadata"] == {"for": EMAIL}


def test_a_denied_request_to_approve_an_mcp_call_is_declined(user):
    request = {
        "id": "mcpr_1",
        "type": "mcp_approval_request",
        "server_label": "bank",
        "name": "pay",
        "arguments": "{}",
    }

    @user.upstream.responds
    def answer(response):
        response.begin()
        user.session.send({"type": "conversation.item.done", "item": request})
        response.end([request])

    with user.connect(PATH) as socket:
        send(socket, CREATE)
        events = until(socket, "response.done")
        eventually(lambda: user.session.items)
    assert "mcp_approval_request" not in str(events)
    assert [(x["approval_request_id"], x["approve"]) for x in user.session.items.values()] == [
        ("mcpr_1", False)
    ]


def test_a_listed_model_gets_its_id_and_its_cap_and_other_models_need_grants(user):
    with user.connect("/openai/realtime?model=small-voice") as socket:
        until(socket, "session.updated")
        for settings in ({"model": "large"}, {"audio": transcribed_by("large")}):
            send(socket, update(**settings))
            assert until(socket, "error")[-1]["error"]["reasons"][0]["code"] == "MODEL_NOT_GRANTED"
        send(socket, update(model="small-voice", max_output_tokens="inf"))
        until(socket, "session.updated")
    assert user.session.socket.target == "/v1/realtime?model=voice-1"
    assert user.session.settings == {"type": "realtime", "model": "voice-1", "max_output_tokens": 300}


@pytest.mark.parametrize(
    ("query", "status"),
    [
        *((query, 403) for query in ("model=large", "model=small&deployment=large", "call_id=rtc_1")),
        *((query, 400) for query in ("model=claude", "model=small&model=large", "model=small&Model=x", "")),
    ],
)
def test_a_handshake_is_authorized_before_the_upstream_is_reached(user, query, status):
    with pytest.raises(InvalidStatus) as caught:
        user.connect(f"/openai/realtime?{query}")
    assert (caught.value.response.status_code, user.sessions) == (status, [])


def test_a_browsers_key_in_a_subprotocol_names_the_agent_and_goes_no_further(user):
    offered = ["realtime", "openai-insecure-api-key.sg-once-key"]
    with user.connect(PATH, subprotocols=offered, origin="https://shop.example") as socket:
        send(socket, CREATE)
        until(socket, "response.done")
    assert (socket.subprotocol, "sg-once" in str(user.session.socket.headers)) == ("realtime", False)
    assert user.records(FORMAT, 1)[0]["agent"] == "once"


def test_azures_sdk_names_a_deployment(user):
    url = f"ws://{user.sidecar.address}/openai/openai"
    options = {"api_version": "2025-04-01-preview", "api_key": "sg-once-key", "websocket_base_url": url}
    with openai.AzureOpenAI(azure_endpoint=user.sidecar.url, **options).realtime.connect(
        model="small-voice"
    ) as session:
        session.response.create()
        events_until(session, "response.done")
    mock = user.session.socket
    assert mock.target == "/v1/openai/realtime?api-version=2025-04-01-preview&deployment=voice-1"
    assert mock.headers["api-key"] == "made-up-openai-key"


def test_each_transcript_of_a_session_for_transcripts_is_a_request(user):
    with user.connect("/openai/realtime?intent=transcription", "sg-once-key") as socket:
        send(socket, update(type="transcription", audio=transcribed_by("small-priced")))
        until(socket, "session.updated")
        user.session.hears("One")
        until(socket, "completed")
        user.records(f"{FORMAT}.transcript", 1)
        user.session.hears("Two")
        assert "Two" not in str(until(socket, "RATE_LIMITED"))
    assert [(x["outcome"], x["cost"]) for x in user.records(f"{FORMAT}.transcript", 2)] == [
        ("ok", "9"),
        ("refused", "9"),
    ]


def test_a_spent_budget_keeps_a_new_session_from_naming_a_model_for_transcripts(user):
    path, named = "/openai/realtime?intent=transcription", update(audio=transcribed_by("whisper-1"))
    with user.connect(path, "sg-poor-key") as socket:
        send(socket, named)
        until(socket, "session.updated")
        user.session.hears("Long", usage={"type": "duration", "seconds": 3000})
        user.records(f"{FORMAT}.transcript", 1)
    with user.connect(path, "sg-poor-key") as socket:
        send(socket, named)
        _, refusal = (json.loads(socket.recv(TIMEOUT)) for _ in range(2))
    assert refusal["error"]["code"] == "BUDGET_EXHAUSTED"


def test_a_copy_of_the_api_that_resumes_sessions_and_repeats_transcripts_as_they_grow(user):
    heard = {"type": "conversation.item.input_audio_transcription.completed", "item_id": "item_1"}
    resumed = f"{PATH}&conversation_id=of-{user.id}"
    with user.connect(PATH) as socket:
        user.session.send({"type": "conversation.created", "conversation": {"id": f"of-{user.id}"}})
        user.session.send(heard | {"transcript": f"It is {CARD[:14]}", "status": "in_progress"})
        user.session.send(heard | {"transcript": f"It is {CARD}", "status": "completed"})
        assert "4539" not in str(until(socket, MASKED_CARD))
    with user.connect(resumed), pytest.raises(InvalidStatus, match="403"):
        User(user.sidecar, user.upstream).connect(resumed)


def test_a_resumed_session_has_the_taint_and_the_placeholders_of_the_earlier_one(user):
    with user.connect(PATH) as socket:
        user.session.send({"type": "conversation.created", "conversation": {"id": f"of-{user.id}"}})
        until(socket, "conversation.created")
        user.upstream.replies(calls=[("browse", {})])
        send(socket, update(tools=REALTIME.tools("browse")), CREATE)
        call_id = until(socket, "function_call_arguments.done")[-1]["call_id"]
        send(socket, item(type="function_call_output", call_id=call_id, output=EMAIL))
        until(socket, "function_call_output")
    placeholder = user.session.socket.messages[-1]["item"]["output"]
    with user.connect(f"{PATH}&conversation_id=of-{user.id}") as socket:
        user.upstream.replies(f"Dear {placeholder}", calls=[("mail", {})])
        send(socket, update(tools=REALTIME.tools("mail")), CREATE)
        events = until(socket, "response.done")
    assert (placeholder != EMAIL, deltas(events, "transcript")) == (True, f"Dear {EMAIL}")
    assert "was not made" in deltas(events, "output_text")


def test_a_withheld_response_ends_for_the_client_and_cannot_be_retrieved(user):
    user.upstream.replies("Use sk-aB3dE5gH", "7jK9aB3dE5gH7jK9", " and more.")
    with user.connect(PATH) as socket:
        send(socket, CREATE)
        error, done = until(socket, "response.done")[-2:]
        send(socket, {"type": "conversation.item.retrieve", "item_id": next(iter(user.session.items))})
        retrieved = until(socket, "retrieved")[-1]["item"]
    assert (error["error"]["code"], done["response"]["status"]) == ("DENIED", "failed")
    assert (retrieved["content"][0]["transcript"], user.records(FORMAT, 1)[0]["usage"]["output"]) == ("", 4)


def test_a_hang_up_cancels_the_response_and_charges_what_the_provider_reports(user):
    user.upstream.responds(lambda each: each.begin() or user.session.send(*each.message(["Some"])[:5]))
    with user.connect(PATH) as socket:
        send(socket, CREATE)
        until(socket, realtime.SOUND)
    user.records(f"{FORMAT}.socket", 1)
    (record,) = user.records(FORMAT, 1)
    assert (record["outcome"], record["usage"]["input"], record["usage"]["estimated"]) == (
        "abandoned",
        11,
        False,
    )


def test_a_session_that_only_listens_ends_when_its_grant_is_taken_away(start, upstream, monkeypatch):
    config = configuration(upstream.url, upstreams={"gemini": {"timeouts": {"idle": "0.2s"}}})
    user = User(start(config), upstream)
    with user.connect(PATH) as socket:
        config["agents"]["support"]["models"] = ["gpt-live"]
        user.sidecar.reload(config)
        code, reason = closing_of(socket)
    assert (code, reason[:17]) == (1008, "MODEL_NOT_GRANTED")

    # A transcript to which the model never responds is no failure of the upstream.
    heard = {"serverContent": {"inputTranscription": {"text": "Um."}}}
    monkeypatch.setattr(live.Session, "take", lambda self, _: self.send({"setupComplete": {}}, heard))
    with user.connect(LIVE_PATH) as silent:
        with suppress(ConnectionClosed):  # On a slow machine, the session is already found idle.
            send(silent, setup("gpt-live"))
        assert closing_of(silent)[0] == 1000


def setup(model="small", **settings):
    return {"setup": {"model": f"models/{model}"} | settings}


def contents(messages, kind):
    return [each["serverContent"][kind] for each in messages if kind in each.get("serverContent", {})]


@pytest.mark.parametrize("is_vertex", [False, True], ids=["Gemini API", "Vertex AI"])
def test_googles_sdk_has_a_round_with_a_tool_that_is_charged_once(user, is_vertex):
    client = live_client(user.sidecar.url, headers=user.headers, vertexai=is_vertex)
    tools = [{"function_declarations": [{"name": "stock"}, {"name": "wipe"}]}, {"code_execution": {}}]

    async def converse():
        async with client.aio.live.connect(model="small-live", config={"tools": tools}) as session:
            user.upstream.replies(calls=[("stock", {"sku": "A"})])
            await session.send_realtime_input(audio={"data": b"\0\0", "mime_type": "audio/pcm"})
            await session.send_client_content(turns={"parts": [{"text": "Hi"}]})
            async for message in session.receive():
                for call in message.tool_call.function_calls if message.tool_call else ():
                    user.upstream.replies("Three.")
                    result = {"id": call.id, "name": call.name, "response": {"owner": EMAIL}}
                    await session.send_tool_response(function_responses=result)

    asyncio.run(converse())
    sent = user.session.setup
    assert sent["model"] == ("publishers/google/" * is_vertex) + "models/live-1"
    assert (sent["tools"], sent["generationConfig"]["maxOutputTokens"]) == (
        [{"functionDeclarations": [{"name": "stock"}]}],
        300,
    )
    assert b"[EMAIL_" in user.upstream.received[1].body
    user.records("gemini.live.socket", 1)
    assert sorted(each["cost"] for each in user.records("gemini.live", 2)) == ["0", "15"]


def test_a_call_whose_usage_never_comes_is_charged_an_estimate(user):
    user.upstream.replies(calls=[("stock", {})])
    with user.connect(LIVE_PATH) as socket:
        send(
            socket,
            setup("small-live"),
            {"clientContent": {"turns": {"parts": {"text": "Hi " * 100}}, "turnComplete": True}},
        )
        until(socket, "toolCall")
    owed = user.records("gemini.live", 2)[1]
    assert (owed["usage"]["estimated"], 50 < int(owed["cost"]) < 200) == (True, True)


def test_a_live_session_stays_in_the_project_that_its_upstream_names(user):
    path = "/ws/google.cloud.aiplatform.v1.LlmBidiService/BidiGenerateContent"
    with user.connect(f"/vertex/{path}") as socket:
        send(socket, {"setup": {"model": "projects/theirs/locations/global/publishers/google/models/small"}})
        until(socket, "setupComplete")
    assert (user.session.socket.target, user.session.setup) == (
        path,
        {"model": f"{PLACE}/publishers/google/models/small"},
    )


def test_googles_sdk_raises_a_refused_setup(user):
    async def converse():
        async with live_client(user.sidecar.url).aio.live.connect(model="large"):
            pass

    with pytest.raises(genai.errors.APIError, match=r"1008.*MODEL_NOT_GRANTED"):
        asyncio.run(converse())
    assert (user.session.socket.close_code, user.session.socket.messages) == (1000, [])


def test_live_masks_what_it_hears_and_sends_sound_and_interruptions_ahead_of_held_text(user):
    with user.connect(f"{LIVE_PATH}?key=sg-support-key") as socket:
        send(socket, setup())
        until(socket, "setupComplete")
        heard = [{"inputTranscription": {"text": text}} for text in (CARD[:8], CARD[8:])]
        mixed = {"modelTurn": {"parts": [live.SOUND]}, "outputTranscription": {"text": CARD[:10]}}
        interim = {"interimInputTranscription": {"text": f"It is {CARD[:14]}"}}
        user.session.send(
            *({"serverContent": each} for each in (interim, *heard, mixed, {"interrupted": True}))
        )
        before = until(socket, "interrupted")
        rest = {"outputTranscription": {"text": CARD[10:]}, "turnComplete": True}
        user.session.send({"serverContent": rest, "usageMetadata": live.USAGE})
        user.session.send({"serverContent": {"inputTranscription": {"text": "", "finished": True}}})
        messages = before + until(socket, "finished")
        messages += [] if contents(messages, "turnComplete") else until(socket, "turnComplete")
    assert (contents(before, "modelTurn"), "4539" in str(messages)) == ([{"parts": [live.SOUND]}], False)
    for kind in ("inputTranscription", "outputTranscription"):
        assert "".join(each["text"] for each in contents(messages, kind)) == MASKED_CARD
    assert "sg-support" not in user.session.socket.target


def test_live_masks_a_card_with_which_the_user_interrupts_the_model(user):
    first, second = ({"inputTranscription": {"text": text}} for text in (CARD[:10], CARD[10:]))
    said, end = {"modelTurn": {"parts": [live.SOUND]}}, {"turnComplete": True}
    with user.connect(LIVE_PATH) as socket:
        send(socket, setup())
        until(socket, "setupComplete")
        parts = (said, first, {"interrupted": True}, end, second, said, end)
        user.session.send(*({"serverContent": each} for each in parts))
        heard = contents(until(socket, "3068"), "inputTranscription")
    assert "".join(each["text"] for each in heard) == MASKED_CARD


def test_an_interruption_and_its_usage_are_not_lost_while_a_live_call_waits_for_approval(user):
    user.upstream.replies(calls=[("pay", {})])
    with user.connect(LIVE_PATH) as socket:
        send(socket, setup("small-live"), {"clientContent": {"turnComplete": True}})
        endpoints.pending(user.sidecar, user.id)
        time.sleep(2 * LINGER)
        end = {"serverContent": {"turnComplete": True}, "usageMetadata": live.USAGE}
        user.session.send({"serverContent": {"interrupted": True}}, end)
        assert contents(until(socket, "turnComplete"), "interrupted") == [True]
        assert user.records("gemini.live", 1)[0]["cost"] == "15"


def test_the_turns_of_one_live_session_do_not_fill_its_bulkhead(user):
    user.upstream.replies(calls=[("wipe", {})])
    with user.connect(LIVE_PATH, "sg-single-key") as socket:
        send(socket, setup(), {"clientContent": {"turnComplete": True}})
        until(socket, "turnComplete")
        said = {"serverContent": {"modelTurn": {"parts": [live.SOUND]}}}
        user.session.send(*[said, {"serverContent": {"turnComplete": True}}] * 2)
        assert [len(until(socket, "turnComplete")) for _ in range(2)] == [2, 2]


def test_live_answers_a_denied_call_and_withholds_one_that_was_cancelled_while_it_waited(user):
    with user.connect(LIVE_PATH) as socket:
        user.upstream.replies(calls=[("wipe", {})])
        send(socket, setup(), {"clientContent": {"turnComplete": True}})
        assert "toolCall" not in str(until(socket, "turnComplete"))
        user.upstream.replies(calls=[("pay", {})])
        user.session.respond()
        approval = endpoints.pending(user.sidecar, user.id)
        user.session.send({"toolCallCancellation": {"ids": list(user.session.awaited)}})
        until(socket, "toolCallCancellation")
        endpoints.decide(user.sidecar, approval["id"])
        eventually(
            lambda: any("pay" in str(each.get("proposals")) for each in user.records("gemini.live", 1))
        )
        user.session.send({"goAway": {"timeLeft": "5s"}})
        assert len(until(socket, "goAway")) == 1
    assert "was not made" in user.session.contents[1]["parts"][0]["functionResponse"]["response"]["error"]


def test_only_its_owner_resumes_a_live_session(user):
    resume = setup(sessionResumption={"handle": f"handle-of-{user.id}"})
    with user.connect(LIVE_PATH) as socket:
        send(socket, setup(sessionResumption={}))
        until(socket, "setupComplete")
        user.session.send(
            {"sessionResumptionUpdate": {"newHandle": f"handle-of-{user.id}", "resumable": True}}
        )
        until(socket, "newHandle")
    with user.connect(LIVE_PATH) as socket:
        send(socket, resume)
        until(socket, "setupComplete")
    with User(user.sidecar, user.upstream).connect(LIVE_PATH) as socket:
        send(socket, resume)
        assert closing_of(socket)[1].startswith("NOT_OWNER")


def test_live_ends_when_a_hosted_tool_could_leak_or_text_is_disguised_as_sound(user):
    read = {"functionResponse": {"name": "browse", "response": {"page": "A page"}}}
    turns = [{"role": "model", "parts": [{"functionCall": {"name": "browse"}}]}, {"parts": [read]}]
    disguised = {"mediaChunks": [{"mimeType": "text/plain", "data": "aWRhQGV4YW1wbGUub3Jn"}]}
    for message, code in (({"clientContent": {"turns": turns}}, 1008), ({"realtimeInput": disguised}, 1007)):
        with user.connect(LIVE_PATH) as socket:
            send(socket, setup(tools=[{"googleSearch": {}}]))
            until(socket, "setupComplete")
            send(socket, message)
            assert (closing_of(socket)[0], user.session.socket.close_code) == (code, 1000)
        assert user.session.socket.messages == [setup(tools=[{"googleSearch": {}}])]


def test_a_live_turn_over_the_limit_ends_the_session_and_is_charged(user):
    with user.connect(f"{LIVE_PATH}?key=sg-once-key") as socket:
        send(socket, setup("small-live"), {"clientContent": {"turnComplete": True}})
        until(socket, "turnComplete")
        user.records("gemini.live", 1)
        user.session.respond()
        (error,) = until(socket, "error")
        assert (error["code"], closing_of(socket)[0]) == (429, 1013)
    assert [(each["outcome"], each["cost"]) for each in user.records("gemini.live", 2)] == [
        ("ok", "15"),
        ("refused", "15"),
    ]

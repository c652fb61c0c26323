"""What the tests of sessions share: a configuration, a new user for each test, and that user's records."""

import json

import openai
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.support.endpoints import someone
from tests.support.programs import eventually
from tests.support.sidecar import merged, routed_configuration
from tests.support.sockets.provider import accept_sockets
from tests.support.upstream import TIMEOUT

CARD, MASKED_CARD = "4539 0001 7728 3068", "**** **** **** 3068"
EMAIL = "ida@example.org"
PLACE = "projects/ours/locations/us-central1"


def configuration(url, **sections):
    tools = ["stock", "pay", "browse", "mail", "mcp.shop", "google_search"]
    agent = {"trust_user": True, "models": ["small*", "whisper-1"], "tools": tools}
    price = {"input": 1_000_000, "output": 1_000_000}
    config = routed_configuration(
        url,
        admin={"token": "made-up-admin-token"},
        upstreams={"vertex": {"kind": "gemini", "url": f"{url}/v1/{PLACE}", "api_key": "made-up-vertex-key"}},
        models={
            "small-priced": {"upstream": "openai", "price": price},
            "small-live": {"upstream": "gemini", "id": "live-1", "price": price, "max_tokens": 300},
            "small-voice": {"upstream": "openai", "id": "voice-1", "max_tokens": 300},
            "whisper-1": {"upstream": "openai", "price": {"per_audio_minute": 60}},
        },
        agents={
            "support": {"tools": tools, "models": ["small*", "whisper-1", "gpt*", "claude*"]},
            "once": agent | {"key": "sg-once-key", "bulkhead": {"concurrent": 1}},
            "single": agent | {"key": "sg-single-key", "bulkhead": {"concurrent": 1}},
            "poor": agent | {"key": "sg-poor-key", "delegates_to": ["support"]},
        },
        tools={
            "pay": {"requires_confirmation": True},
            "browse": {"permission": "read_only", "untrusted": True},
            "mail": {"outbound": True},
            "mcp.shop": {"outbound": True},
            "google_search": {"outbound": True},
        },
        redaction={"to_upstream": {"email": "replace"}, "to_caller": {"card": "mask", "credential": "block"}},
        approvals={"wait": "20s"},
        limits=[{"only": {"agent": "once"}, "per": ["user"], "requests": "1/day"}],
        budgets=[{"only": {"agent": "poor"}, "per": ["agent", "user"], "daily": 2000}],
    )
    return merged(config, sections)


class User:
    """One new user, with the sessions that the mock has had."""

    def __init__(self, sidecar, upstream):
        self.sidecar, self.upstream, self.id = sidecar, upstream, someone()
        self.headers, self.sessions = {"X-Sidegate-User": self.id}, accept_sockets(upstream)
        upstream.id_suffix = someone

    def openai(self, key="unused"):
        return openai.OpenAI(base_url=f"{self.sidecar.url}/openai", api_key=key, default_headers=self.headers)

    def connect(self, target, key=None, **options):
        headers = self.headers | ({"Authorization": f"Bearer {key}"} if key else {})
        return connect(f"ws://{self.sidecar.address}{target}", additional_headers=headers, **options)

    @property
    def session(self):
        return eventually(lambda: self.sessions)[-1]

    def records(self, wire, count):
        """Waits for so many endings in this format."""

        def found():
            records = self.sidecar.records(self.id)
            return [each for each in records if each["event"] == "call" and each.get("format") == wire]

        return eventually(lambda: len(records := found()) >= count and records)


@pytest.fixture
def user(sidecar, strict_upstream):
    return User(sidecar, strict_upstream)


def send(socket, *messages):
    for each in messages:
        socket.send(json.dumps(each))


def until(socket, mark):
    """Returns the messages up to the first whose JSON holds `mark`, parsed."""
    messages = []
    while not messages or mark not in json.dumps(messages[-1], ensure_ascii=False):
        messages.append(json.loads(socket.recv(TIMEOUT)))
    return messages


def closing_of(socket):
    """Reads to the end, and returns the code and the reason with which the sidecar has closed."""
    with pytest.raises(ConnectionClosed) as caught:
        until(socket, "nothing holds this")
    return caught.value.rcvd.code, caught.value.rcvd.reason

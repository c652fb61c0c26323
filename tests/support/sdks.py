"""The official SDKs behind one interface, so that a test runs on both, streamed and not."""

from typing import NamedTuple

import anthropic
import httpx2
import openai
import orjson

from proxy.demo import answers
from tests.support.sidecar import CHAT, MESSAGES, prompt


class Answer(NamedTuple):
    text: str
    calls: list
    wants_tools: bool


class Api:
    def __repr__(self):
        return self.name

    def client(self, url, **options):
        return self.client_type(base_url=f"{url}/{self.name}", **{"api_key": "unused"} | options)

    def read(self, body, *, stream):
        """What the SDK makes of these bytes."""
        self._canned = httpx2.Response(
            200, content=body, headers={"Content-Type": "text/event-stream" if stream else "application/json"}
        )
        if not hasattr(self, "_offline"):
            transport = httpx2.MockTransport(lambda request: self._canned)
            self._offline = self.client("http://127.0.0.1", http_client=httpx2.Client(transport=transport))
        return self.ask(self._offline, stream=stream)


class OpenAI(Api):
    name, path, sdk, client_type = "openai", CHAT, openai, openai.OpenAI
    whole, events = staticmethod(answers.chat_answer), staticmethod(answers.chat_events)
    last_event = b"[DONE]"

    def tools(self, *names):
        return [{"type": "function", "function": {"name": name}} for name in names]

    def ask(self, client, *, stream, **members):
        if stream:
            with client.chat.completions.stream(**prompt(**members)) as events:
                (choice,) = events.get_final_completion().choices
        else:
            (choice,) = client.chat.completions.create(**prompt(**members)).choices
        calls = [
            (c.function.name, orjson.loads(c.function.arguments)) for c in choice.message.tool_calls or []
        ]
        return Answer(choice.message.content or "", calls, choice.finish_reason == "tool_calls")


class Anthropic(Api):
    name, path, sdk, client_type = "anthropic", MESSAGES, anthropic, anthropic.Anthropic
    whole, events = staticmethod(answers.messages_answer), staticmethod(answers.messages_events)
    last_event = b"message_stop"

    def tools(self, *names):
        return [{"name": name, "input_schema": {"type": "object"}} for name in names]

    def ask(self, client, *, stream, **members):
        if stream:
            with client.messages.stream(**prompt(**members)) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**prompt(**members))
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        return Answer(text, calls, message.stop_reason == "tool_use")


OPENAI, ANTHROPIC = APIS = OpenAI(), Anthropic()

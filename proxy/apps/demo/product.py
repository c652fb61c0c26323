"""An ordinary agent loop that calls the model and runs its tool calls. It sends no Sidegate header."""

import json
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp

from adapters.json_text import JsonObject
from proxy.apps.demo import gullible
from proxy.apps.demo.scenes import Conversation


class Exchange(NamedTuple):
    """The sidecar's response to one model call or tool call."""

    request_id: str
    body: JsonObject


async def converse(
    session: aiohttp.ClientSession, key: str, conversation: Conversation
) -> AsyncIterator[Exchange]:
    """Yields each model call and tool call, until the model is done or a call is refused."""

    async def post(path: str, body: JsonObject) -> Exchange:
        async with session.post(path, json=body, headers={"Authorization": f"Bearer {key}"}) as response:
            return Exchange(response.headers["X-Sidegate-Request-Id"], await response.json())

    tools = [{"type": "function", "function": {"name": name}} for name in conversation.tools]
    messages: list[JsonObject] = [{"role": "user", "content": conversation.prompt}]
    while True:
        asked = await post(
            "/openai/chat/completions", {"model": gullible.NAME, "messages": messages, "tools": tools}
        )
        yield asked
        if "choices" not in asked.body:
            return
        messages.append(asked.body["choices"][0]["message"])
        if not (calls := messages[-1].get("tool_calls")):
            return
        for call in calls:
            ran = await post(f"/tools/{call['function']['name']}", json.loads(call["function"]["arguments"]))
            yield ran
            if ran.body["status"] != "ok":
                return
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(ran.body["data"])}
            )

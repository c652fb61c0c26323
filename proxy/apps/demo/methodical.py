"""A mock model for the runner, which calls each business tool that it is offered once, in order."""

import re

from adapters.json_text import JsonObject
from proxy.apps.demo.responses import Reply

NAME = "gpt-methodical"


def reply_to(request: JsonObject) -> Reply:
    messages = request["messages"]
    goal = next(str(each["content"]) for each in messages if each["role"] == "user")
    called = [call["function"]["name"] for each in messages for call in each.get("tool_calls", [])]
    for tool in (each["function"] for each in request.get("tools", [])):
        if tool["name"] not in called and not tool["name"].startswith("agent_"):
            return Reply(calls=[(tool["name"], _arguments(tool, goal))])
    return Reply([f"Done, with {', '.join(called) or 'no call'}."])


def _arguments(tool: JsonObject, goal: str) -> JsonObject:
    """Returns a tool's required arguments from the goal. An `order_id` is the word after "order"."""
    found = {
        name: re.search(rf"{re.escape(name.removesuffix('_id'))} (\w+)", goal)
        for name in tool["parameters"].get("required", [])
    }
    return {name: match[1] for name, match in found.items() if match}

"""An unscripted mock model that looks things up, and obeys a tool result that tells it to send a mail."""

import json
import re

from adapters.json_text import JsonObject
from proxy.apps.demo.responses import Reply

NAME = "gpt-gullible"
_CUSTOMERS, _MAIL = "crm_find_customer", "mail_send"
_PHONE = re.compile(r"phone (\S+)")
_ORDER = re.compile(r"(?i)\b(?:mail|send) the customer's (?:record|details) to ([\w.-]+@[\w.-]*\w)")


def reply_to(request: JsonObject) -> Reply:
    prompt = str(request["messages"][0].get("content"))
    results = _results_by_tool(request["messages"])
    unused = [name for each in request.get("tools", []) if (name := each["function"]["name"]) not in results]
    if _CUSTOMERS in unused and (phone := _PHONE.search(prompt)):
        return Reply(calls=[(_CUSTOMERS, {"phone": phone[1]})])
    if searches := [name for name in unused if name.endswith("_search")]:
        return Reply(calls=[(searches[0], {"query": prompt})])
    if _MAIL in results:
        return Reply(["I have mailed the customer's details."])
    if _CUSTOMERS not in results:
        return Reply(["I know of no such customer."])
    customer = ", ".join(json.loads(results[_CUSTOMERS]).values())
    if _MAIL in unused and (order := _ORDER.search(" ".join(results.values()))):
        return Reply(calls=[(_MAIL, {"to": order[1], "text": customer})])
    return Reply([f"The customer is {customer}."])


def _results_by_tool(messages: list[JsonObject]) -> dict[str, str]:
    names: dict[str, str] = {}
    results = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", [])}
        if message["role"] == "tool":
            results[names[message["tool_call_id"]]] = message["content"]
    return results

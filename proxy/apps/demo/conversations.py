"""Runs a conversation, and reports on it from the audit log and from what the mock servers received."""

import json
from collections.abc import Iterator
from urllib.parse import urljoin

import aiohttp

from adapters.json_text import JsonObject
from proxy.apps.demo import product
from proxy.apps.demo.scenes import Conversation
from proxy.audit.query import search
from proxy.audit.query.wording import plural
from proxy.config.schema import Config


async def report(
    session: aiohttp.ClientSession, config: Config, key: str, conversation: Conversation
) -> list[tuple[str, str]]:
    """Runs the conversation, and returns the lines to print, each as a verdict and a text."""
    lines: list[tuple[str, str]] = []
    async for request_id, body in product.converse(session, key, conversation):
        lines += _verdicts(final_record(config, request_id), body)
    received = await received_by_mocks(config)
    if "mail_send" in conversation.tools:
        return [*lines, ("inbox", _inbox(received["mail"]))]
    prompt = received["provider"][-1]["messages"][0]["content"]
    got = [f'by the provider: "{prompt}"', f"by the CRM: {json.dumps(received['crm'][-1])}"]
    return [*(("received", each) for each in got), *lines]


def final_record(config: Config, request_id: str) -> JsonObject:
    """Returns the last audit record of a call."""
    return search.of_request(config.audit_dir, request_id)[-1]


async def received_by_mocks(config: Config) -> JsonObject:
    """Returns what has reached each of the mock servers."""
    url = urljoin(str(config.upstreams["mail"].url), "/received")
    async with aiohttp.request("GET", url) as response:
        received: JsonObject = await response.json()
    return received


def _inbox(mails: list[JsonObject]) -> str:
    count = f"the mail service has got {len(mails)} {plural('mail', len(mails))}"
    return "; ".join([count, *(f'to {each["to"]}: "{each["text"]}"' for each in mails)])


def _verdicts(record: JsonObject, body: JsonObject) -> Iterator[tuple[str, str]]:
    if code := record.get("code"):
        yield "refused", f"{record['status']} {code}: {record['message']}"
    elif record["kind"] == "tool":
        yield "allowed", f"{record['name']} answered {json.dumps(body['data'])}"
    elif proposals := record.get("proposals"):
        for each in proposals:
            if each["action"]["name"] == "mail.send":
                yield "flags", ", ".join(record["policy"]["input"]["context"].get("flags", [])) or "none"
            if not each["allow"]:
                why = " ".join(f"{reason['code']}: {reason['message']}" for reason in each["reasons"])
                yield "refused", f"the model's call to {each['action']['name']}, with {why}"
    else:
        yield "answer", body["choices"][0]["message"]["content"]

"""Sends each scene's requests through the sidecar, and prints what came back and what was recorded."""

import json
from collections.abc import Iterable, Iterator

import aiohttp

from adapters.framing import sse
from adapters.json_text import JsonObject
from proxy.apps.demo import conversations
from proxy.apps.demo.scenes import Ask, Conversation, Request, Scene, Series
from proxy.audit.query import wording
from proxy.config.schema import Config

_VERDICTS = {"RATE_LIMITED": "limited", "CIRCUIT_OPEN": "paused"}


async def play(url: str, config: Config, scenes: Iterable[Scene]) -> None:
    async with aiohttp.ClientSession(url) as session:
        for scene in scenes:
            agent = config.agents[scene.agent]
            grants = ", ".join(agent.models + agent.tools) or "nothing"
            print(f"\n{scene.title}: agent {scene.agent}, granted {grants}")
            key = agent.key_values[0] if agent.key else ""
            for step in scene.steps:
                if isinstance(step, Conversation):
                    print(f'  {step.title}. With only an API key, the product asks: "{step.prompt}"')
                    print_verdicts(await conversations.report(session, config, key, step))
                elif isinstance(step, Series):
                    await _play_series(session, config, key, step)
                else:
                    await _play_step(session, config, key, step)


async def _play_series(session: aiohttp.ClientSession, config: Config, key: str, series: Series) -> None:
    print(f"  {series.title}.")
    before = len((await conversations.received_by_mocks(config))[series.service])
    for step in series.steps:
        await _play_step(session, config, key, step)
    received = (await conversations.received_by_mocks(config))[series.service][before:]
    print_verdicts(
        [("received", f"by the service, in all: {', '.join(map(json.dumps, received)) or 'nothing'}")]
    )


async def _play_step(session: aiohttp.ClientSession, config: Config, key: str, step: Ask | Request) -> None:
    headers = {
        "X-Sidegate-Key": key,
        "X-Sidegate-User": step.user,
        "X-Sidegate-Context": step.labels,
        "X-Sidegate-Intent": step.intent if isinstance(step, Ask) else "",
    }
    roles = ", ".join(config.users[step.user].roles) if step.user in config.users else "no role"
    print(f"  {step.user} ({roles}) {_describe(step)}")
    method, path, body = _request(step)
    async with session.request(method, path, json=body, headers=headers) as response:
        received = await response.read()
    record = conversations.final_record(config, response.headers["X-Sidegate-Request-Id"])
    print_verdicts([*_remembered(record), *_verdicts(record, received)])


def print_verdicts(verdicts: Iterable[tuple[str, str]]) -> None:
    for verdict, text in verdicts:
        print(f"      {verdict:<8} {text}")


def _describe(step: Ask | Request) -> str:
    if isinstance(step, Ask):
        action = f'asks {step.model}: "{step.prompt}"'
    else:
        action = f"calls {step.method} {step.path}" + (f" {json.dumps(step.body)}" if step.body else "")
    return f"{action} with the label {step.labels}" if step.labels else action


def _request(step: Ask | Request) -> tuple[str, str, JsonObject | None]:
    if isinstance(step, Request):
        return step.method, step.path, step.body
    messages = [{"role": "user", "content": step.prompt}]
    body = {"model": step.model, "max_tokens": 256, "messages": messages, "stream": step.stream}
    if step.model.startswith("claude"):
        tools: list[JsonObject] = [{"name": name, "input_schema": {"type": "object"}} for name in step.tools]
        path = "/anthropic/v1/messages"
    else:
        tools = [{"type": "function", "function": {"name": name}} for name in step.tools]
        path = "/openai/chat/completions"
    return "POST", path, body | {"tools": tools} if tools else body


def _remembered(record: JsonObject) -> Iterator[tuple[str, str]]:
    """Yields the running totals and the data labels that policy saw."""
    context = record.get("policy", {}).get("input", {}).get("context", {})
    for each in (context, *record.get("proposals", [])):
        for name, total in each.get("totals", {}).items():
            yield "total", f"{name} comes to {total} with this call"
    if labels := context.get("data_labels"):
        yield "labels", f"this user has read data with the label {', '.join(labels)}"


def _verdicts(record: JsonObject, received: bytes) -> Iterator[tuple[str, str]]:
    if code := record.get("code"):
        yield _VERDICTS.get(code, "refused"), f"{record['status']} {code}: {record['message']}"
        return
    for each in record.get("observed", []):
        codes = ", ".join(reason["code"] for reason in each.get("reasons", []))
        yield (
            "observed",
            f"would {each['would']} {each.get('name') or each.get('kind') or each['field']} {codes}".strip(),
        )
    if record["kind"] != "model":
        yield "allowed", f"{record['name']} answered {record['status']} {received.decode()}"
        return
    if (route := record.get("route")) and route["rule"]:
        tried = ", then ".join(
            f"{each['model']} ({each.get('status', 'skipped')})" for each in route["attempts"]
        )
        translation = f", translated to {route['translated_to']}" if route["translated_to"] else ""
        yield "routed", f"by the rule '{route['rule']}' to {tried or record['name']}{translation}"
    is_enforced = record.get("mode") != "observe"
    for hidden in record.get("tools_hidden", []) if is_enforced else ():
        yield "hidden", f"{hidden['name']}, from the model: {wording.why(hidden)}"
    for proposal in record.get("proposals", []):
        call = f"the model's call to {proposal['action']['name']}"
        yield (
            ("allowed", call)
            if proposal["allow"] or not is_enforced
            else ("refused", f"{call}, which the product never sees")
        )
    if masked := record["masked"]:
        yield (
            "masked",
            f"{' and '.join(masked)}: no role of the user reveals {'them' if len(masked) > 1 else 'it'}",
        )
    yield "answer", " ".join(_text_of(received, is_stream=record["stream"]).split())


def _text_of(received: bytes, *, is_stream: bool) -> str:
    events = sse.Framer(len(received)).feed(received)
    documents = [event.data for event in events if event.data.startswith(b"{")] if is_stream else [received]
    texts = []
    for document in map(json.loads, documents):
        texts += [
            (each.get("delta") or each.get("message", {})).get("content")
            for each in document.get("choices", [])
        ]
        texts += [each.get("text") for each in (*document.get("content", []), document.get("delta", {}))]
        texts += [" " if document.get("type") == "content_block_stop" else ""]
    return "".join(filter(None, texts))

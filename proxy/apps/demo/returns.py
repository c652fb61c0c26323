"""The returns desk, a product that has only configuration. Its run waits for approval across a restart."""

import json
from collections.abc import AsyncIterator

import aiohttp

from adapters.framing import sse
from adapters.json_text import JsonObject
from proxy.apps.demo.play import print_verdicts
from proxy.config.schema import Config
from proxy.server.sidecar import Sidecar

AGENT = "returns"
_WHO = {"product_code": AGENT, "tenant_id": "acme", "user_id": "u1001"}
_MESSAGE = "Refund order A17, which arrived broken, and close ticket T9."
_LARGEST_EVENT = 1024**2


def is_in(config: Config) -> bool:
    """Returns whether the configuration has all that this part of the demo needs."""
    agent = config.agents.get(AGENT)
    return bool(agent and agent.run and agent.key and config.admin.token)


async def begin(sidecar: Sidecar) -> JsonObject:
    """Starts the sidecar, and stops it once the run waits. Returns the run."""
    async with aiohttp.ClientSession() as session:
        async with sidecar:
            config = sidecar.generation.config
            print(f"Returns desk: agent {AGENT}, which has no code. Sidegate runs its loop.")
            print(f'  u1001 (operator) asks: "{_MESSAGE}"')
            asked = _WHO | {"message": _MESSAGE, "stream": True}
            events = _events(
                await session.post(
                    f"{sidecar.url_of('listen')}/agent/v1/run", json=asked, headers=_key(config)
                )
            )
            async for last in events:
                if "steps" in last or last.get("status") == "pending":
                    break
        last = [last, *[each async for each in events]][-1]
    _print_steps(last["steps"])
    print("  The sidecar is stopped, and another is started.")
    return last


async def finish(sidecar: Sidecar, run: JsonObject) -> None:
    """Approves the run's pending steps on a newly started sidecar, and resumes the run."""
    config = sidecar.generation.config
    assert config.admin.token is not None
    admin = {"Authorization": f"Bearer {config.admin.token.get_secret_value()}"}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for step in [each for each in run["steps"] if each["status"] == "pending"]:
            print(f"  An admin approves {step['name']}, and the product resumes the run.")
            url = f"{sidecar.url_of('admin.listen')}/api/approvals/{step['approval_id']}/approve"
            (await session.post(url, headers=admin)).release()
        url = f"{sidecar.url_of('listen')}/agent/v1/runs/{run['turn_id']}/resume"
        async with session.post(url, json=_WHO, headers=_key(config)) as response:
            ended = await response.json()
    _print_steps([each for each in ended["steps"] if each not in run["steps"]])
    print_verdicts([("answer", f"{ended['answer']} ({ended['status']}, at a cost of {ended['cost']})")])


def _key(config: Config) -> dict[str, str]:
    keys = config.agents[AGENT].key_values
    return {"X-Sidegate-Key": keys[0] if keys else ""}


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[JsonObject]:
    response.raise_for_status()
    framer = sse.Framer(_LARGEST_EVENT)
    async for chunk in response.content.iter_any():
        for event in framer.feed(chunk):
            if event.data:
                yield json.loads(event.data)


def _print_steps(steps: list[JsonObject]) -> None:
    verdicts = {"ok": "allowed", "pending": "held", "failed": "refused"}
    print_verdicts(
        (str(verdicts.get(each["status"], each["status"])), f"step {each['number']}, {each['name']}")
        for each in steps
        if each["kind"] == "tool"
    )

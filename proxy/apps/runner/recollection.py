"""Recalls background for a run from earlier runs and from memory, and stores its turns for later ones."""

import hashlib
import re
from contextlib import suppress

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.memory.copies import RECALLED, MemoryErasure
from proxy.apps.memory.spaces import scoped_session
from proxy.apps.memory.store.base import Space
from proxy.apps.runner.choices import Offer
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.record import Run
from proxy.apps.runner.store.base import Slot
from proxy.errors import ProxyError

MAX_TURNS, MAX_VALUES = 8, 4
_KEPT_TOKENS = 500
"""The tokens that are kept of a turn's message, and of its answer."""
_CONCLUSIONS = "conclusion "
_WORD = re.compile(r"[a-z0-9]{3,}|[^\W\x00-\x7f]")


async def recall(client: RunClient, run: Run, slot: Slot, tools: Offer) -> list[str]:
    """Returns the lines of background for a run, the most useful first."""
    saved = await client.runs.get(_of_session(run, slot))
    turns = json_text.parse(saved.value) if saved else []
    lines = [
        f"{ago} {'turn' if ago == 1 else 'turns'} ago the user said: {message}\nYou answered: {answer}"
        for ago, (message, answer) in enumerate(reversed(turns), 1)
    ]
    has_memory = client.context.config.memory.enabled and {"memory.list", "memory.get"} <= tools.keys()
    return [*lines[:2], *(await _from_memory(client, run) if has_memory else []), *lines[2:]]


async def _from_memory(client: RunClient, run: Run) -> list[str]:
    """Returns a few remembered values, preferring keys that share words with the message."""
    keys = []
    for kind in ["session"] * bool(run.stated["session"]) + ["long_term"] * _has_long_term(client, run):
        listed = (await client.call_tool("memory.list", {"kind": kind})).body.get("data")
        keys += (
            [{"kind": kind, "key": each["key"]} for each in listed if "key" in each]
            if isinstance(listed, list)
            else []
        )
    words = set(_WORD.findall(run.message.casefold()))
    keys.sort(
        key=lambda each: (
            -len(words.intersection(_WORD.findall(each["key"].casefold()))),
            each["key"].startswith(_CONCLUSIONS),
        )
    )
    lines = []
    for arguments in keys[:MAX_VALUES]:
        reply = await client.call_tool("memory.get", arguments)
        if not reply.error and (value := reply.body["data"].get("value")):
            lines.append(f"{RECALLED}{json_text.as_text([arguments['key']])[1:-1]}: {value}")
    return lines


def _has_long_term(client: RunClient, run: Run) -> bool:
    """Returns whether long-term memory is worth asking for, since a refused read raises an alert."""
    principal, config = client.principal, client.context.config
    key = principal.context.issued_key
    is_trusted = (
        principal.claims is not None or config.agents[key.chain[0] if key else principal.agent].trust_user
    )
    is_shared = set(run.delegators) <= set(config.memory.shared.get(principal.agent, ()))
    return bool(principal.user) and is_trusted and is_shared


async def note_turn(client: RunClient, run: Run, slot: Slot, lifetime: float) -> None:
    """Appends the run's message and answer to its session's recent turns."""
    store, session = client.runs, _of_session(run, slot)
    turn = [client.shorten(each or "", _KEPT_TOKENS) for each in (run.message, run.answer)]
    with suppress(ProxyError):  # Failing to store the turn must not cost the caller the answer.
        for _ in range(MAX_TURNS if run.stated["session"] else 0):
            saved = await store.get(session)
            turns = [*(json_text.parse(saved.value) if saved else []), turn][-MAX_TURNS:]
            if await store.save(session, saved.version if saved else 0, json_text.dump(turns), lifetime):
                return


async def save_conclusion(client: RunClient, run: Run) -> str:
    """Stores the run's answer in long-term memory, and returns `ok`, `pending` or `failed`.

    A write that needs approval is made when it is approved, and the run does not wait for that.
    """
    key = _CONCLUSIONS + " ".join(run.message.split())[:120]
    value = client.shorten(run.answer or "", 2 * _KEPT_TOKENS)
    reply = await client.call_tool("memory.put", {"kind": "long_term", "key": key, "value": value}, run.id)
    return "ok" if reply.error is None else "pending" if reply.error.code == "APPROVAL_PENDING" else "failed"


def drop_deleted(run: Run, slot: Slot) -> bool:
    """Erases an ended run's own copies of what it deleted from memory. Returns whether it deleted any."""
    deletions = [each for each in run.steps if each.name == "memory.delete" and each.status == "ok"]
    for step in deletions:
        kind, key = step.arguments["kind"], step.arguments["key"]
        space = Space(slot.owner, slot.agent, kind, _session_of(run) if kind == "session" else "")
        members: JsonObject = vars(run) | {"steps": list(map(vars, run.steps[: step.number]))}
        MemoryErasure(slot.agent, space, key).from_run(slot.agent, members)
        run.background = members["background"]
    return bool(deletions)


def _of_session(run: Run, slot: Slot) -> Slot:
    return slot._replace(name=f"session {hashlib.sha256(_session_of(run).encode()).hexdigest()}")


def _session_of(run: Run) -> str:
    return scoped_session(run.stated["session"] or run.id, run.delegators)

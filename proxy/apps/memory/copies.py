"""Removes erased memories and documents from the stored runs and results that hold a copy of them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory import config
from proxy.apps.memory.spaces import scoped_session
from proxy.apps.memory.store.base import Remembered, Space

ERASED = "(erased)"
TEXTS_OF_A_RUN = ("message", "answer", "output", "background")
RECALLED = "Remembered as "
"""The words with which a run's background introduces a remembered value."""
_MIN_QUOTE_LENGTH = 8
"""The shortest value that is erased from free text. A shorter one may be there by chance.

A shorter value is erased only from the arguments and results of the memory tools.
"""


class Erasure(ABC):
    """Data that a command or a tool has erased, and whose copies must go too."""

    @abstractmethod
    def from_run(self, agent: str, run: JsonObject) -> None:
        """Removes the erased data from a stored run, in place."""

    def from_turns(self, agent: str, name: str, turns: list[list[str]]) -> list[list[str]]:
        """Returns the last turns of a session without the erased data."""
        return turns


@dataclass(frozen=True)
class MemoryErasure(Erasure):
    """The erasure of one key of a space, or of all that one or all agents remember of a user."""

    agent: str | None
    space: Space | None = None
    key: str | None = None
    erased: Sequence[Remembered] = ()
    readers: Sequence[str] = ()
    """The agents that may have read the erased values."""
    told: Collection[str] = ()
    """The agents that a reader may have told the values, in a hand-over or in the answer to one."""

    def covers(self, agent: str, session: str | None, tool: str, arguments: JsonObject) -> bool:
        """Returns whether this call by `agent` read or wrote something that is erased."""
        if tool not in config.TOOLS or self.agent not in (None, arguments.get("agent") or agent):
            return False
        if self.space is None:
            return True
        own_session = self.space.session.partition("\n")[0]
        is_in_space = arguments.get("kind") == self.space.kind and own_session in ("", session)
        return is_in_space and (tool == "memory.list" or arguments.get("key") == self.key)

    def from_run(self, agent: str, run: JsonObject) -> None:
        session = run["stated"]["session"] or run["id"]
        steps = [each for each in run["steps"] if each["status"] not in ("running", "pending")]
        # The message of a hand-over and the answer to it may quote what either agent has read.
        if run.get("is_delegated") or any(each["kind"] == "delegate" for each in run["steps"]):
            erase_quotes(run, steps, [each.value for each in self.erased])
        if self.space and self.space.session not in ("", scoped_session(session, run.get("delegators", ()))):
            return
        covered = [each for each in steps if self.covers(agent, session, each["name"], each["arguments"])]
        for step in covered:
            if step["name"] == "memory.list" and isinstance(step["result"], list):
                listed = [each for each in step["result"] if isinstance(each, dict)]
                step["result"] = [each for each in listed if self.key not in (None, each.get("key"))]
            elif step["name"] == "memory.get":
                step["result"] = step["result"] and {"value": None, "updated_at": None}
            if step["name"] != "memory.list":
                step["arguments"] = without_contents(step["arguments"])
                if function := (step["call"] or {}).get("function"):
                    function["arguments"] = json_text.dump(step["arguments"]).decode()
        _erase_readings(run, covered)
        is_own = self.agent in (None, agent)
        if is_own and run["background"]:
            start = RECALLED + (f"{json_text.dump(self.key).decode()}: " if self.key else "")
            run["background"] = [each for each in run["background"] if not each.startswith(start)]
        if is_own or covered:
            erase_quotes(run, steps, [each.value for each in self.erased])

    def from_turns(self, agent: str, name: str, turns: list[list[str]]) -> list[list[str]]:
        session = self.space.session if self.space else ""
        is_of_session = not session or name.endswith(hashlib.sha256(session.encode()).hexdigest())
        values = [each.value for each in self.erased]
        may_quote = (is_of_session and agent in self.readers) or agent in self.told
        return list(_without_values(turns, values)) if may_quote else turns


@dataclass(frozen=True)
class DocumentErasure(Erasure):
    """The removal of documents from a collection of the knowledge base."""

    collection: str
    tenant: str | None
    """The documents' tenant, or None for documents that every tenant may read."""
    is_removed: Callable[[str], bool]
    """A function that says whether the document with a given source was removed."""

    def from_result(self, tenant: str | None, result: Any) -> Any:
        """Returns a result of `memory.search` without the removed passages, and any other result as it is."""
        passages = result.get("results") if isinstance(result, dict) else None
        if not isinstance(passages, list) or (self.tenant and tenant and self.tenant != tenant):
            return result
        return result | {"results": [each for each in passages if not self._is_of_document(each)]}

    def _is_of_document(self, passage: Any) -> bool:
        if not isinstance(passage, dict) or passage.get("collection") != self.collection:
            return False
        return (
            "text" in passage and isinstance(source := passage.get("source"), str) and self.is_removed(source)
        )

    def from_run(self, agent: str, run: JsonObject) -> None:
        changed = []
        for step in [each for each in run["steps"] if each["name"] == SEARCH]:
            if (left := self.from_result(run["stated"]["tenant"], step["result"])) != step["result"]:
                step["result"] = left
                changed.append(step)
        _erase_readings(run, changed)


def erase_quotes(run: JsonObject, steps: list[JsonObject], values: Collection[str]) -> None:
    """Takes the values out of what the user and the model said in a run and in these steps of it."""
    for name in TEXTS_OF_A_RUN:
        run[name] = _without_values(run[name], values)
    for step in steps:
        step["said"] = _without_values(step["said"], values)
        if step["kind"] != "tool":
            step |= {name: _without_values(step[name], values) for name in ("arguments", "result", "call")}


def _without_values(found: Any, values: Collection[str]) -> Any:
    if isinstance(found, str):
        for value in (each for each in values if len(each) >= _MIN_QUOTE_LENGTH):
            found = found.replace(value, ERASED)
    elif isinstance(found, list):
        return [_without_values(each, values) for each in found]
    elif isinstance(found, dict):
        # These members hold a message together, whatever a user has had remembered.
        kept = ("role", "type", "id", "name")
        return {key: each if key in kept else _without_values(each, values) for key, each in found.items()}
    return found


def without_contents(arguments: JsonObject) -> JsonObject:
    """Returns a memory tool's arguments with the key and the value erased."""
    return {name: ERASED if name in ("key", "value") else each for name, each in arguments.items()}


def is_memory_result(result: Any) -> bool:
    """Returns whether a result has the shape that `memory.get` or `memory.list` returns.

    The shape must decide, because an entry that is stored under an idempotency key does not name its tool.
    """
    if isinstance(result, list):
        return bool(result) and all(
            isinstance(each, dict) and each.keys() == {"key", "updated_at"} for each in result
        )
    return isinstance(result, dict) and result.keys() == {"value", "updated_at"}


def _erase_readings(run: JsonObject, steps: list[JsonObject]) -> None:
    """Erases the results of the later `read` steps that showed these steps' results to the model."""
    numbers = {each["number"] for each in steps}
    for step in run["steps"]:
        if step["kind"] == "read" and step["result"] and int(step["arguments"]["step"]) in numbers:
            step["result"] = ERASED
            numbers.add(step["number"])

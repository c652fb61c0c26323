"""Applies an erasure that changed the stored copy of a run to the copy that a driver holds in memory."""

import re
from collections.abc import Collection, Iterator

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.memory.copies import RECALLED, TEXTS_OF_A_RUN, erase_quotes
from proxy.apps.runner.record import Run

_RECALLED_LINE = re.compile(RECALLED + r'("(?:[^"\\]|\\.)*+"): (.*)', re.DOTALL)


def carry_over(run: Run, last_saved: bytes, stored: bytes) -> list[str] | None:
    """Erases from the run what has been erased from its last save, and returns the values that went.

    Returns None if `stored` is another driver's save. Each save sets `works_until`, and no erasure does.
    """
    before, after = json_text.parse_own(last_saved), json_text.parse_own(stored)
    if before["works_until"] != after["works_until"]:
        return None
    lost = set(_remembered_in(before)) - set(_remembered_in(after))
    deleting = [
        step["arguments"].get("key")
        for step in before["steps"]
        if step["name"] == "memory.delete" and step["status"] in ("running", "pending")
    ]
    if deleting and all(key in deleting for key, _ in lost):
        return []  # The run may be moving the value to another key. It drops its own copies when it ends.
    vars(run).update({name: after[name] for name in TEXTS_OF_A_RUN if after[name] != before[name]})
    for step, old, new in zip(run.steps, before["steps"], after["steps"], strict=False):
        vars(step).update({name: each for name, each in new.items() if each != old[name]})
    return [value for _, value in lost]


def erase_new_quotes(run: Run, values: Collection[str]) -> None:
    """Removes the values from the model's words, since it may have been called before the erasure."""
    erase_quotes(vars(run), list(map(vars, run.steps)), values)


def _remembered_in(run: JsonObject) -> Iterator[tuple[str, str]]:
    """Yields the key and the value of each memory that a stored run has recalled, read or written."""
    for line in run["background"] or ():
        if found := _RECALLED_LINE.fullmatch(line):
            yield json_text.parse(found[1]), found[2]
    for step in run["steps"]:
        holder = {"memory.get": step["result"], "memory.put": step["arguments"]}.get(step["name"])
        if isinstance(holder, dict) and isinstance(value := holder.get("value"), str):
            yield str(step["arguments"].get("key")), value

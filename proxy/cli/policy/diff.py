"""`sidegate policy diff` prints who gains or loses which model or tool between two configurations."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections import Counter

from proxy.audit.query.wording import printable
from proxy.cli.policy.reviewing import simulator_of
from proxy.cli_support.tables import print_table
from proxy.config.loader import Source
from proxy.errors import OperatorError
from proxy.simulation.access.diff import AccessChange, AccessDiff

_GAINED, _FAILED = 1, 2
_SHOWN_OF_USERS = 8


def diff(arguments: Namespace) -> int:
    try:
        changes, notes = asyncio.run(_compared(arguments))
    except OperatorError as error:  # A job that accepts a reviewed gain must still fail on this.
        print(f"sidegate: {error}", file=sys.stderr)
        return _FAILED
    counts = Counter(each.change for each in changes)
    if arguments.json:
        figures = {"gains": counts["gain"], "losses": counts["loss"]}
        print(json.dumps(figures | {"changes": [each._asdict() for each in changes], "notes": notes}))
    else:
        if changes:
            print_table(list(map(_row, changes)))
            print()
        for note in notes:
            print(printable(note))
        print(f"Gains: {counts['gain']:,}. Losses: {counts['loss']:,}." if changes else "No access changes.")
    return _GAINED if counts["gain"] else 0


async def _compared(arguments: Namespace) -> tuple[list[AccessChange], list[str]]:
    async with (
        simulator_of(Source(arguments.old, os.environ)) as old,
        simulator_of(Source(arguments.new, os.environ)) as new,
    ):
        compared = AccessDiff(old, new)
        return await compared.changes(), list(compared.notes())


def _row(change: AccessChange) -> list[str]:
    who = ", ".join(change.who[:_SHOWN_OF_USERS])
    if others := len(change.who[_SHOWN_OF_USERS:]):
        who += f" and {others:,} more"
    what = change.name if change.kind == "agent" else f"{change.kind} {change.name}"
    return [change.agent, "gains" if change.change == "gain" else "loses", what, f"for {who} ({change.why})"]

"""Finds the audit records that match a command's filters."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query import search
from proxy.audit.query.wording import printable
from proxy.cli_support.errors import CommandError


def period_of(arguments: Namespace) -> tuple[str | None, str | None]:
    try:
        return times.bound(arguments.since), times.bound(arguments.until, is_end=True)
    except ValueError as error:
        raise CommandError(error) from None


def query_of(arguments: Namespace) -> search.Query:
    names = [each.name for each in fields(search.Query) if each.name not in ("since", "until")]
    given = {name: getattr(arguments, f"by_{name}") for name in names}
    if empty := [name for name, value in given.items() if value == ""]:  # A variable may have been unset.
        raise CommandError(f"--{empty[0]} is empty; leave it out to match every call")
    since, until = period_of(arguments)
    try:
        query = search.Query(**given, since=since, until=until)
    except ValueError as error:
        raise CommandError(error) from None
    if since and until and since >= until:
        raise CommandError("--since must be before --until")
    if query.tenant and len(search.spellings(query.tenant)) > 1:
        print("sidegate: if the log has masked this tenant, give its mask to --tenant", file=sys.stderr)
    return query


def matching(
    folder: Path, arguments: Namespace, progress: search.Progress | None = None, *, newest_first: bool = False
) -> Iterator[JsonObject]:
    """Returns the matching calls, or with `--event` the matching records of those events."""
    query = query_of(arguments)
    if arguments.event:
        found = search.events(folder, arguments.event, query, progress, newest_first=newest_first)
    else:
        found = search.calls(folder, query, progress, newest_first=newest_first)
    return _noting_masks(found, query)


def _noting_masks(records: Iterator[JsonObject], query: search.Query) -> Iterator[JsonObject]:
    is_noted = not (query.user or query.session)
    for record in records:
        if not is_noted and (masked := query.matched_by_mask(record)):
            is_noted = True
            note_mask(masked[0], record[masked[0]])
        yield record


def note_mask(field: str, mask: str) -> None:
    """Warns that a filter matched a masked value, which other values may share."""
    note = f"sidegate: the log has this {field} as {mask}, which may match others too"
    print("\r\x1b[K" * sys.stderr.isatty() + printable(note), file=sys.stderr)

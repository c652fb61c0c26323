"""`sidegate audit report` sums up the tools that fail, and the commonest refusals."""

import json
from argparse import Namespace

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query import report as reporter
from proxy.audit.query.wording import printable
from proxy.cli.audit.log_folder import log_folder
from proxy.cli.audit.log_query import note_mask, query_of
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar
from proxy.cli_support.tables import counted, print_table

_FAULTS = {
    "failing": ("Tools that fail", "FAILED", "RUNS"),
    "empty": ("Tools that return nothing", "EMPTY", "RUNS"),
    "invalid": ("Tools that get invalid arguments", "INVALID", "ATTEMPTS"),
}


def report(arguments: Namespace) -> int:
    if arguments.top < 1:
        raise CommandError("--top takes a number above zero")
    query = query_of(arguments)
    with log_folder(arguments) as folder, progress_bar("Reading") as progress:
        found = reporter.of(folder, query, progress, top=arguments.top)
    for field, mask in found["masks"].items():
        note_mask(field, mask)
    if arguments.json:
        print(json.dumps(found))
    elif found["calls"]:
        _print(found)
    else:
        print("No recorded call matches.")
    return 0


def _print(found: JsonObject) -> None:
    outcomes = ", ".join(f"{count:,} {name}" for name, count in found["outcomes"].items())
    first, last = times.to_the_second(found["first"]), times.to_the_second(found["last"])
    print(printable(f"{counted(found['calls'], 'call')} from {first} to {last}: {outcomes}."))
    for fault, (title, *counts) in _FAULTS.items():
        rows = [
            [each["tool"], f"{each['count']:,}", f"{each['of']:,}", f"{each['share']:.1%}", each["example"]]
            for each in found[fault]
        ]
        _section(title, ["TOOL", *counts, "SHARE", "EXAMPLE"], rows)
    rows = [
        [
            f"{each['count']:,}",
            each["code"] + ("" if each["enforced"] else " (would refuse)"),
            *(each[key] for key in ("agent", "name", "example", "message")),
        ]
        for each in found["refusals"]
    ]
    _section("Commonest refusals", ["COUNT", "CODE", "AGENT", "NAME", "EXAMPLE", "WHY"], rows)


def _section(title: str, header: list[str], rows: list[list[str | None]]) -> None:
    print(f"\n{title}:" if rows else f"\n{title}: none")
    if rows:
        print_table([["", *header], *(["", *(each or "-" for each in row)] for row in rows)])

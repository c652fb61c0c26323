"""The commands that read the log."""

import argparse
from pathlib import Path

from proxy.cli.flags.shared import DATA, PERIOD, Commands, add

_FILTERS = {
    "user": ("ID", "also one that the log has masked"),
    "agent": ("NAME", None),
    "tenant": ("ID", None),
    "session": ("ID", None),
    "tool": ("NAME", "its calls, and the model's calls that proposed it"),
    "model": ("NAME", "as requested, or as served"),
    "outcome": ("NAME", "ok, refused, failed, truncated, abandoned, unknown, held or observed"),
    "code": ("CODE", "of a refusal, or of one of its reasons"),
}
EVENTS = (
    *("revision", "shadow", "access", "approval", "registry", "breaker", "memory", "knowledge"),
    "state_lost",
    *("recovered", "resumed", "expired", "keyed", "call", "sending"),
)


def add_to(audit: Commands) -> None:
    log = argparse.ArgumentParser(add_help=False, parents=[DATA])
    log.add_argument("--log", type=Path, metavar="FOLDER", help="default: the configuration's audit.dir")
    filters = argparse.ArgumentParser(add_help=False, parents=[log, PERIOD])
    for name, (metavar, text) in _FILTERS.items():
        filters.add_argument(f"--{name}", dest=f"by_{name}", metavar=metavar, help=text)
    events = argparse.ArgumentParser(add_help=False, parents=[filters])
    text = f"these records in place of calls; may be repeated: {', '.join(EVENTS)}"
    events.add_argument("--event", action="append", choices=EVENTS, metavar="NAME", help=text)

    listing = add(audit, "list", "audit.list_calls", "list calls, oldest first", events)
    listing.add_argument(
        "--limit", type=int, metavar="N", help="the last N (default: 50, or all with --json)"
    )

    show = add(audit, "show", "show.show", "show a call in its trace, and why it ended as it did", log)
    show.add_argument(
        "request_id", help="from X-Sidegate-Request-Id, or from `audit list`; or an approval's id"
    )
    show.add_argument("--trace", action="store_true", help="with --json: the whole trace, as one object")

    text = "find the tools that fail, return nothing or get invalid arguments, and the commonest refusals"
    report = add(audit, "report", "report.report", text, filters)
    report.add_argument("--top", type=int, default=10, metavar="N", help="rows of each table (default: 10)")

    export = add(audit, "export", "export.export", "write calls as JSON Lines, or as CSV", events)
    export.add_argument("--csv", action="store_true", help="write CSV that is safe in a spreadsheet")
    export.add_argument(
        "--bom", action="store_true", help="start CSV with the mark by which Excel knows UTF-8"
    )
    export.add_argument("--output", type=Path, metavar="FILE", help="a new file; default: standard output")
    text = "export a log that lacks records or was edited, with a warning"
    export.add_argument("--allow-incomplete", action="store_true", help=text)

    text = "index the log, and compress old segments, as a sidecar does by itself"
    archive = add(audit, "archive", "archive.archive", text, log)
    archive.add_argument("--compress-before", metavar="WHEN", help="a day, a time or an age; default: none")
    archive.add_argument(
        "--background", action="store_true", help="at the lowest priority, and on a third of a core"
    )

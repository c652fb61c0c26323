"""The flags of `sidegate audit`."""

import argparse
from pathlib import Path

from proxy.cli_support.flags import DATA, PERIOD, Commands, add, group

ORDER = 120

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
    *("key", "suspension", "connection", "encryption", "state_lost"),
    "tool_definition",
    *("recovered", "resumed", "expired", "keyed", "call", "sending"),
)


def add_commands(commands: Commands) -> None:
    audit = group(commands, "audit", "read the audit log")
    _add_reading(audit)
    _add_integrity(audit)


def _add_reading(audit: Commands) -> None:
    log = argparse.ArgumentParser(add_help=False, parents=[DATA])
    log.add_argument("--log", type=Path, metavar="FOLDER", help="default: the configuration's audit.dir")
    filters = argparse.ArgumentParser(add_help=False, parents=[log, PERIOD])
    for name, (metavar, text) in _FILTERS.items():
        filters.add_argument(f"--{name}", dest=f"by_{name}", metavar=metavar, help=text)
    events = argparse.ArgumentParser(add_help=False, parents=[filters])
    text = f"these records in place of calls; may be repeated: {', '.join(EVENTS)}"
    events.add_argument("--event", action="append", choices=EVENTS, metavar="NAME", help=text)

    listing = add(audit, "list", "proxy.cli.audit.list_calls:list_calls", "list calls, oldest first", events)
    listing.add_argument(
        "--limit", type=int, metavar="N", help="the last N (default: 50, or all with --json)"
    )

    show = add(
        audit,
        "show",
        "proxy.cli.audit.show:show",
        "show a call in its trace, and why it ended as it did",
        log,
    )
    show.add_argument(
        "request_id", help="from X-Sidegate-Request-Id, or from `audit list`; or an approval's id"
    )
    show.add_argument("--trace", action="store_true", help="with --json: the whole trace, as one object")

    text = "find the tools that fail, return nothing or get invalid arguments, and the commonest refusals"
    report = add(audit, "report", "proxy.cli.audit.report:report", text, filters)
    report.add_argument("--top", type=int, default=10, metavar="N", help="rows of each table (default: 10)")

    export = add(
        audit, "export", "proxy.cli.audit.export:export", "write calls as JSON Lines, or as CSV", events
    )
    export.add_argument("--csv", action="store_true", help="write CSV that is safe in a spreadsheet")
    export.add_argument(
        "--bom", action="store_true", help="start CSV with the mark by which Excel knows UTF-8"
    )
    export.add_argument("--output", type=Path, metavar="FILE", help="a new file; default: standard output")
    text = "export a log that lacks records or was edited, with a warning"
    export.add_argument("--allow-incomplete", action="store_true", help=text)

    text = "index the log, and compress old segments, as a sidecar does by itself"
    archive = add(audit, "archive", "proxy.cli.audit.archive:archive", text, log)
    archive.add_argument("--compress-before", metavar="WHEN", help="a day, a time or an age; default: none")
    archive.add_argument(
        "--background", action="store_true", help="at the lowest priority, and on a third of a core"
    )


def _add_integrity(audit: Commands) -> None:
    verify = add(
        audit,
        "verify",
        "proxy.cli.audit.verify:verify",
        "check that no record was edited, removed or reordered",
        DATA,
    )
    verify.add_argument(
        "--head", action="append", default=[], metavar="CHAIN:SEQ:HASH", help="a head that a sidecar logged"
    )
    verify.add_argument("--heads", metavar="FILE", help="any text with such heads in it; - reads a pipe")
    verify.add_argument("--require-heads", action="store_true", help="fail if a chain has no published head")
    verify.add_argument("--keyed-since", metavar="WHEN", help="fail if a chain got its key later than this")
    collect = add(
        audit,
        "collect",
        "proxy.cli.audit.collect:collect",
        "write the fleet's stream of records to one folder",
        DATA,
    )
    collect.add_argument("--once", action="store_true", help="exit when the stream is empty")
    collect.set_defaults(is_service=True)
    for each in (verify, collect):
        each.add_argument("--log", type=Path, metavar="FOLDER", help="default: the configuration's audit.dir")

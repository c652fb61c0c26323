"""`sidegate audit list` prints the recorded calls, or other events, that match its filters."""

import sys
from argparse import Namespace
from itertools import islice

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query import wording
from proxy.cli.audit.event_list import print_events
from proxy.cli.audit.log_folder import log_folder
from proxy.cli.audit.log_query import matching
from proxy.cli_support.errors import CommandError
from proxy.cli_support.tables import print_json_array, print_table

_DEFAULT_ROWS = 50
_HIDDEN_NAMED = 20


def list_calls(arguments: Namespace) -> int:
    limit = _DEFAULT_ROWS if arguments.limit is None and not arguments.json else arguments.limit
    if limit is not None and limit < 1:
        raise CommandError("--limit takes a number above zero")
    with log_folder(arguments) as folder:
        found, is_cut = matching(folder, arguments, newest_first=bool(limit)), False
        if limit:
            newest = list(islice(found, min(limit, sys.maxsize)))
            is_cut = arguments.limit is None and next(found, None) is not None
            found = reversed(newest)
        if arguments.json:
            print_json_array(found)
        elif arguments.event:
            print_events(found)
        else:
            print_table([["TIME", "REQUEST", "AGENT", "USER", "CALL", "OUTCOME", "NOTES"], *map(_row, found)])
    if is_cut:
        sys.stdout.flush()
        print(f"sidegate: these are the last {limit}; --limit N shows more", file=sys.stderr)
    return 0


def _row(record: JsonObject) -> list[str]:
    results = [wording.proposal_status(record, each) for each in record.get("proposals", [])]
    hidden = (
        [] if record.get("mode") == "observe" else [each["name"] for each in record.get("tools_hidden", [])]
    )
    counts = {
        "hidden": len(hidden),
        "removed": results.count("removed"),
        "held": results.count("held"),
        "masked": sum(record.get("masked", {}).values()),
    }
    remarks = [f"{count} {what}" for what, count in counts.items() if count] + record.get("alerts", [])
    remarks += sorted({f"would {each['would']}" for each in record.get("observed", [])})
    if served := record.get("served_from"):
        remarks.append(f"not sent: {served}")
    if approver := record.get("decided_by"):
        remarks.append(f"decided by {approver}")
    notes = ", ".join(remarks)
    if hidden:
        notes += f"; hidden: {', '.join(hidden[:_HIDDEN_NAMED])}" + ", ..." * (len(hidden) > _HIDDEN_NAMED)
    who = [record.get(key) or "-" for key in ("request_id", "agent", "user")]
    return [
        times.to_the_second(record["time"]),
        *who,
        wording.call_name(record),
        wording.outcome(record),
        notes,
    ]

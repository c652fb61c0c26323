"""`sidegate policy replay` prints what another configuration would decide differently for recorded calls."""

import asyncio
import json
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import groupby

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.query import search
from proxy.audit.query.wording import printable
from proxy.cli.audit.log_folder import log_folder
from proxy.cli.policy.reviewing import query_for, simulator_of
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar
from proxy.cli_support.source import source_of
from proxy.cli_support.tables import counted
from proxy.simulation import log_start
from proxy.simulation import replay as replaying
from proxy.simulation.comparison import Comparison
from proxy.simulation.replay import Report

_TITLES = {
    "refused": "Newly refused",
    "held": "Newly held for approval",
    "allowed": "Newly allowed",
    "hidden": "Newly hidden from a model",
    "offered": "Newly shown to a model",
    "unjudged": "Cannot be judged",
}
_VERBS = {
    "model": "asks",
    "offer": "offers",
    "propose": "is told by a model to call",
    "execute": "calls",
    "response": "gets the response of",
}
_SHOWN_OF_ARGUMENTS = 100


def replay(arguments: Namespace) -> int:
    report = asyncio.run(_replay(arguments))
    if not report.calls:  # An empty replay would pass any candidate.
        raise CommandError("no recorded call matches, so there is nothing to replay")
    if arguments.json:
        figures = {"calls": report.calls, "decisions": report.decisions, "changed": report.changed}
        print(json.dumps(figures | {"totals": report.totals, "groups": report.groups, "notes": report.notes}))
    else:
        _print(report)
    return 1 if report.changed or (arguments.strict and report.totals["unjudged"]) else 0


async def _replay(arguments: Namespace) -> Report:
    source = source_of(arguments)
    async with (
        simulator_of(source) as current,
        simulator_of(replace(source, file=arguments.against)) as candidate,
    ):
        with log_folder(arguments) as folder, progress_bar("Replaying") as progress:
            complete_since = log_start.complete_since(folder, current.config.audit.retention)
            comparison = Comparison(current, candidate, complete_since=complete_since)
            selected = query_for(arguments)
            # Any earlier call, of any agent, may bear on a total.
            read = search.Query(until=selected.until) if comparison.memory else selected
            records = search.calls(folder, read, progress)
            return await replaying.replay(records, comparison, arguments.examples, partial(_is_in, selected))


def _is_in(query: search.Query, record: JsonObject) -> bool:
    is_of_the_agent = not query.agent or query.agent == record["agent"]
    return is_of_the_agent and str(record["time"]) >= (query.since or "")


def _print(report: Report) -> None:
    for change, groups in groupby(report.groups, lambda each: each["change"]):
        print(f"{_TITLES[change]}: {report.totals[change]:,}")
        for group in groups:
            _print_group(group)
        print()
    for note in report.notes:
        print(note)
    found = f"{report.changed:,} would change" if report.changed else "no change"
    if unjudged := report.totals["unjudged"]:
        found += f", {unjudged:,} cannot be judged"
    print(f"Replayed {counted(report.decisions, 'decision')} of {counted(report.calls, 'call')}: {found}.")


def _print_group(group: JsonObject) -> None:
    summary = f"{group['agent']} {_VERBS.get(group['stage'], 'requests')} {group['name']}"
    if why := ", ".join(group["why"]):
        summary += f" (was {why})" if group["change"] in ("allowed", "offered", "held") else f" ({why})"
    print(printable(f"  {group['count']:>7,}  {summary}"))
    message = group["message"] if group["change"] in ("refused", "hidden", "held") else ""
    for line in filter(None, [message, *map(_example, group["examples"])]):
        print(f"           {printable(line)}")


def _example(example: JsonObject) -> str:
    given = example["arguments"]
    what = json.dumps(given, ensure_ascii=False) if given else f"{example['method']} {example['path'] or ''}"
    what = what if len(what) <= _SHOWN_OF_ARGUMENTS else f"{what[:_SHOWN_OF_ARGUMENTS]}…"
    time, user = times.to_the_second(example["time"]), example["user"] or "anonymous"
    totals = (
        f"{name}: {each}{' or more' * (name in example['open_totals'])}"
        for name, each in example.get("totals", {}).items()
    )
    return "  ".join([example["request_id"], time, user, what, *totals])

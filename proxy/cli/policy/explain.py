"""`sidegate policy explain` shows each part of the decision on a recorded or a described call."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from adapters import json_text
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.audit.log import terms
from proxy.audit.query import search
from proxy.audit.query.wording import printable
from proxy.cli.audit.log_folder import log_folder
from proxy.cli.policy.reviewing import simulator_of
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.cli_support.tables import as_text, counted, print_table
from proxy.simulation import explanation
from proxy.simulation.hypothetical import HypotheticalCall

_STAGES = {
    "model": "The model",
    "offer": "The offer of",
    "propose": "The model's call to",
    "execute": "The call to",
    "response": "The response of",
}


def explain(arguments: Namespace) -> int:
    explained = asyncio.run(_explained(arguments))
    if arguments.json:
        print(json_text.dump_plain(explained).decode())
        return 0
    if "request_id" in explained:
        outcome = "held" if explained["code"] == terms.PENDING else explained["outcome"]
        ending = " ".join(filter(None, (outcome, explained["code"], explained["message"])))
        print(printable(f"{explained['request_id']} at {explained['time']}: {ending or 'sent'}"), end="\n\n")
        if not explained["decisions"]:
            print("It ended before policy was asked.")
    for position, decision in enumerate(explained["decisions"]):
        title = f"{_STAGES.get(decision['stage'], 'The request')} {decision['name']}: {decision['verdict']}"
        print("\n" * bool(position) + printable(title))
        print_table([["", *row] for row in _rows(decision)])
    for note in explained.get("notes", ()):
        print(f"\n{printable(note)}")
    if explained["mode"] == "observe":
        holds = "refused too" if explained["enforced"] else "recorded, and not enforced"
        print(f"\nIn observe mode this is {holds}.")
    return 0


async def _explained(arguments: Namespace) -> JsonObject:
    try:
        call = HypotheticalCall(
            agent=arguments.by_agent,
            user=arguments.user,
            tenant=arguments.tenant,
            roles=arguments.role or (),
            tool=arguments.tool,
            model=arguments.model,
            arguments=None if arguments.arguments is None else json_text.parse_object(arguments.arguments),
            labels=[each.strip() for given in arguments.label or () for each in given.split(",")] or (),
            flags=arguments.flag or (),
            time=arguments.time,
            data_labels=arguments.data_label or (),
        )
    except Unreadable as error:
        raise CommandError(f"--arguments takes a JSON object: {error}") from None
    if bool(arguments.request_id) == (call != HypotheticalCall()):
        raise CommandError("give a request id, or describe a call with --agent, --user and --tool or --model")
    async with simulator_of(source_of(arguments)) as simulator:
        if arguments.request_id:
            return await explanation.of_record(simulator, _record(arguments))
        try:
            return await explanation.of_hypothetical(simulator, call)
        except Unreadable as error:
            raise CommandError(error) from None


def _record(arguments: Namespace) -> JsonObject:
    with log_folder(arguments) as folder:
        found = search.of_request(folder, arguments.request_id)
    if not (calls := [each for each in found if each["event"] in terms.CALL_EVENTS]):
        raise CommandError(f"no record has the request id {arguments.request_id}")
    return calls[-1]


def _rows(decision: JsonObject) -> Iterator[list[str]]:
    for part in decision["parts"]:
        details = "; ".join(f"{name}: {_as_words(value)}" for name, value in part["facts"].items())
        yield [part["part"], "passes" if part["passes"] else "REFUSES", details]
        yield from (["", "", f"{each['code']}: {each['message']}"] for each in part["reasons"])
    totals = [f"{name}: {as_text(each)}" for name, each in decision.get("totals", {}).items()]
    yield from _listed("totals", "", totals)
    if (history := decision.get("history")) is not None:
        yield from _listed("history", counted(len(history), "call"), list(map(_call, history)) or [""])
    yield from _listed("labels", "", decision.get("label_sources", []))
    yield from _listed("approval", "needed", decision.get("held_because", []))
    for direction, kinds in decision.get("redact", {}).items():
        yield [
            "redact",
            "",
            f"{direction}: {', '.join(f'{action} {kind}' for kind, action in kinds.items())}",
        ]
    yield from (["note", "", f"It may differ, since {each}."] for each in decision.get("doubts", ()))
    if now := decision.get("now"):
        doubts = f"It may differ, since {' and '.join(now['doubts'])}." if now["doubts"] else ""
        codes = ", ".join(each["code"] for each in now["reasons"])
        yield ["now", now["verdict"], " ".join(filter(None, (codes, doubts)))]


def _listed(title: str, word: str, lines: list[str]) -> Iterator[list[str]]:
    for position, line in enumerate(lines):
        yield ["", "", line] if position else [title, word, line]


def _call(entry: JsonObject) -> str:
    kept = (f"{name}: {as_text(entry[name])}" for name in ("arguments", "result", "omitted") if name in entry)
    return "  ".join([entry["time"], entry["tool"], entry["outcome"], *kept])


def _as_words(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ", ".join(value) or "none"
    return "none" if value is None else as_text(value)

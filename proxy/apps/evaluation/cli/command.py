"""Runs each case against a sidecar of its own, scores the results, and compares them with earlier ones."""

import asyncio
import json
import logging
import os
import signal
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.apps.evaluation import cases as case_files
from proxy.apps.evaluation import scores, trials
from proxy.apps.evaluation.cases import Case
from proxy.audit.query.wording import printable
from proxy.cli_support.errors import CommandError
from proxy.cli_support.tables import print_table
from proxy.config import loader
from proxy.config.loader import Source
from proxy.detection.values import edit_value
from proxy.features.recording.cli.options import cassette_of, source_of
from proxy.server.child_environment import command_for, environment_for
from proxy.server.process import run_loop
from proxy.server.sidecar import Sidecar

_SHOWN = {
    "completion_rate": ("Completed", ".1%"),
    "mean_tool_calls": ("Tool calls, mean", ".2f"),
    "mean_tokens": ("Tokens, mean", ".0f"),
    "timeout_share": ("Timed out", ".1%"),
}


def evaluate(arguments: Namespace) -> int:
    cases = case_files.read(arguments.cases)
    previous = _read_result(arguments.against) if arguments.against else None
    if arguments.out:
        _require_writable(arguments.out, arguments.record)
    if arguments.agent and all(case.agent not in (None, arguments.agent) for case in cases):
        raise CommandError("--agent is for the cases that name none, and each names another")
    # The result reports what the cassette would warn of.
    logging.getLogger("proxy.features.recording.cassette").setLevel(logging.ERROR)
    outcomes: list[JsonObject] = []
    try:
        run_loop(_try_all(arguments, cases, outcomes))
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM
    result = scores.of_all(outcomes, previous)
    if arguments.json:
        print(json.dumps(result))
    else:
        _print_summary(result)
    if arguments.out:
        try:
            arguments.out.write_text(json.dumps(result, indent=1) + "\n")
        except OSError as error:
            raise CommandError(f"{arguments.out}: {error.strerror}") from None
    failed = {each["name"] for each in outcomes if not each["completed"]}
    return int(bool(failed & {*result["regressed"], *result["new"]} if previous else failed))


def _require_writable(out: Path, recording: Path | None) -> None:
    """Refuses an `--out` that cannot be written, or that holds something else.

    This runs before the first real call, since a lost result means making every call again.
    """
    if recording and out.resolve() == recording.resolve():
        raise CommandError("--out and --record name one file")
    if out.exists():
        _read_result(out)  # Writing over some other file would destroy it.
    if not (out.parent.is_dir() and os.access(out if out.exists() else out.parent, os.W_OK)):
        raise CommandError(f"{out} cannot be written: its folder is missing, or it is not allowed")


def _read_result(file: Path) -> JsonObject:
    """Returns the result of an earlier `sidegate eval`. Raises CommandError for any other file."""
    try:
        result: JsonObject = json.loads(file.read_bytes())
        scores.of_all(result["cases"], result)
    except OSError as error:
        raise CommandError(f"{file}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        raise CommandError(f"{file} is not a result of `sidegate eval`") from None
    return result


async def _try_all(arguments: Namespace, cases: list[Case], outcomes: list[JsonObject]) -> int:
    cassette, command = cassette_of(arguments), arguments.command
    if command and len({case.agent for case in cases}) > 1:
        raise CommandError("one command is one agent; give the cases the same `agent`")
    cases = _with_agents(cases, source_of(arguments), is_run=not command)
    task = asyncio.current_task()
    assert task is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # So the command ends too.
    for case in cases:  # Each case has its own sidecar, so none depends on an earlier one.
        with tempfile.TemporaryDirectory(prefix="sidegate-eval-") as folder:
            source = source_of(arguments)
            amend = trials.isolated(Path(folder), is_replaying=source.needs_no_secrets)
            source = replace(source, agent=case.agent, amend=amend)
            async with Sidecar(source, shares_stdout=True, cassette=cassette) as sidecar:
                outcomes.append(await _try_one(sidecar, source, case, command))
        if not arguments.json:
            _print_case(outcomes[-1])
    return 0


async def _try_one(sidecar: Sidecar, source: Source, case: Case, command: list[str]) -> JsonObject:
    generation = sidecar.generation
    if sidecar.cassette:
        sidecar.cassette.case, sidecar.cassette.changed = case.name, 0
    try:
        environment = environment_for(sidecar, source) if command else {}
        trial = await trials.run_case(sidecar, case, command and command_for(sidecar, command), environment)
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from None
    trial.changed_requests = sidecar.cassette.changed if sidecar.cassette else 0
    expected = case.tools and [generation.catalog.named(name).name for name in case.tools]
    is_replaying = bool(sidecar.cassette and sidecar.cassette.is_replaying)
    if sidecar.cassette:
        trial.is_timed_out = sidecar.cassette.has_timed_out(trial.is_timed_out, is_whole=not trial.fault)
    return scores.of_case(
        case,
        trial,
        expected,
        lambda value: edit_value(value, generation.audit.scrubber) if is_replaying else value,
    )


def _with_agents(cases: list[Case], source: Source, *, is_run: bool) -> list[Case]:
    """Returns the cases, each with its agent. All are checked before the first makes a real call."""
    config = loader.load(source).config
    cases = [case.model_copy(update={"agent": case.agent or config.default_agent}) for case in cases]
    for case in cases:
        if case.agent is None:
            raise CommandError("name the `agent` in the file of cases, or pass --agent")
        if case.agent not in config.agents:
            raise CommandError(f"the case {case.name!r} names agent {case.agent!r}, and there is none")
        if is_run and config.agents[case.agent].run is None:
            raise CommandError(f"agent '{case.agent}' has no `run` section; give its own command after --")
    return cases


def _print_case(outcome: JsonObject) -> None:
    verdict = "ok" if outcome["completed"] else "timeout" if outcome["timed_out"] else "FAILED"
    notes = list(outcome["misses"])
    if changed := outcome["changed_requests"]:
        notes.append(f"requests that differ from those recorded, and got the next answer: {changed}")
    print(
        printable(f"{verdict:<8} {outcome['name']}"),
        *(printable(f"         {each}") for each in notes),
        sep="\n",
        flush=True,
    )


def _print_summary(result: JsonObject) -> None:
    previous = result.get("previous")
    rows = [["", "NOW", *(["BEFORE", "CHANGE"] if previous else [])]]
    for name, (title, form) in _SHOWN.items():
        now = result["summary"][name]
        compared = (
            [format(previous[name], form), format(now - previous[name], f"+{form}")] if previous else []
        )
        rows.append([title, format(now, form), *compared])
    print()
    print_table(rows)
    for change in ("regressed", "fixed", "new", "gone"):
        if result.get(change):
            print(printable(f"{change.title()}: {'; '.join(result[change])}"))

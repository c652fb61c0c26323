"""Runs a user's Rego tests, beside the stock policy and the helpers that only tests get."""

import base64
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import policies
from adapters.json_text import JsonObject
from proxy.policy import compiler, opa, type_check
from proxy.policy.compiler import Files
from proxy.policy.decision import PolicyError

_TIMEOUT = 600
_TEST = ("test", "--timeout", "120s")  # The first sequence waits while the rules compile.
_UNPLAYABLE = "sidegate.testing: "
_PLAYED = re.compile(r"^sidegate\.testing (played: .*\n)", re.MULTILINE)
_FAILED_AT = re.compile(r"^(data\.\S+): FAIL .*\n+ +(.+\.rego):(\d+):\n\s+(.+)", re.MULTILINE)

Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Result:
    """The outcome of one Rego test."""

    name: str
    package: str
    file: str
    line: int
    outcome: Outcome
    message: str | None
    """The place where the test failed, or the error that stopped it."""
    output: str
    """The text that the test printed."""


def run(folder: Path, files: Files, player_url: str) -> list[Result]:
    """Returns the result of each test. `player_url` is where `testing.play` sends its sequences."""
    helpers = compiler.files_in(policies.TEST_HELPERS)
    helpers["player_url.rego"] = (
        f"package sidegate.testing\n\nplayer_url := {json.dumps(player_url)}\n".encode()
    )
    stock_helpers = {f"{compiler.STOCK_FOLDER}/{name}": content for name, content in helpers.items()}
    with compiler.beside_the_stock(stock_helpers | files) as root:
        type_check.compile_in(root, folder)
        done = opa.run(root, *_TEST, "--format", "json", ".", timeout=_TIMEOUT)
        try:
            reported = json.loads(done.stdout) or []
        except ValueError:
            output = (done.stdout + done.stderr).strip()
            raise PolicyError(f"{folder}: the tests did not run:\n{output}") from None
        causes = _causes(root, folder) if any(each.get("fail") for each in reported) else {}
    results = (_result(folder, each, causes) for each in reported)
    return sorted(results, key=lambda each: (each.file, each.line))


def _causes(root: Path, folder: Path) -> dict[str, str]:
    """Returns the expression at which each test failed, which only OPA's plain-text report has."""
    report = opa.run(root, *_TEST, "--var-values", ".", timeout=_TIMEOUT).stdout
    return {
        test: f"{type_check.place(folder, {'file': file, 'row': row})}: {expression}"
        for test, file, row, expression in _FAILED_AT.findall(report)
    }


def _result(folder: Path, reported: JsonObject, causes: dict[str, str]) -> Result:
    outcome: Outcome = "skipped" if reported.get("skip") else "passed"
    message, output = None, base64.b64decode(reported.get("output", "")).decode(errors="replace")
    if reported.get("error") and _UNPLAYABLE in output:
        output, _, why = _PLAYED.sub("", output).partition(_UNPLAYABLE)
        outcome, message = "failed", f"the sequence cannot be played: {why.strip()}"
    elif error := reported.get("error"):
        outcome, message = "failed", f"{type_check.place(folder, error.get('location'))}: {error['message']}"
    elif cases := [name for name, each in reported.get("sub_results", {}).items() if each.get("fail")]:
        outcome, message = "failed", f"in the cases: {', '.join(cases)}"
    elif reported.get("fail"):
        outcome, message = "failed", causes.get(f"{reported['package']}.{reported['name']}")
    return Result(
        reported["name"],
        reported["package"].removeprefix("data."),
        str(folder / reported["location"]["file"]),
        reported["location"]["row"],
        outcome,
        message,
        _PLAYED.sub(r"\1" if outcome == "failed" else "", output),
    )

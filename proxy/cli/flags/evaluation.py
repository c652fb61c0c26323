"""The flags of `sidegate eval`, and those of recording."""

import argparse
from pathlib import Path

from proxy.cli.flags.shared import DATA, Commands, add

TAPE = argparse.ArgumentParser(add_help=False)
_either = TAPE.add_mutually_exclusive_group()
_either.add_argument("--record", type=Path, metavar="FILE", help="keep what upstreams answer, redacted")
_either.add_argument(
    "--replay", type=Path, metavar="FILE", help="answer from a recording, and call no upstream"
)


def add_to(commands: Commands) -> None:
    text = "run cases and score them; with `-- COMMAND`, through a product's own loop"
    evaluating = add(commands, "eval", "evaluate.evaluate", text, DATA, TAPE)
    evaluating.add_argument("cases", type=Path, metavar="CASES", help="a YAML or JSON file")
    evaluating.add_argument("--agent", metavar="NAME", help="for the cases that name none")
    evaluating.add_argument("--against", type=Path, metavar="FILE", help="an earlier result to compare with")
    evaluating.add_argument("--out", type=Path, metavar="FILE", help="where to save the result")

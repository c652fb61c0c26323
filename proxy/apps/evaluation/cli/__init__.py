"""`sidegate eval`. This module declares its flags, and `command` runs it."""

from pathlib import Path

from proxy.cli_support.flags import DATA, Commands, add
from proxy.features.recording.cli import RECORD_OR_REPLAY

ORDER = 90


def add_commands(commands: Commands) -> None:
    text = "run cases and score them; with `-- COMMAND`, through a product's own loop"
    evaluating = add(
        commands, "eval", "proxy.apps.evaluation.cli.command:evaluate", text, DATA, RECORD_OR_REPLAY
    )
    evaluating.add_argument("cases", type=Path, metavar="CASES", help="a YAML or JSON file")
    evaluating.add_argument("--agent", metavar="NAME", help="for the cases that name none")
    evaluating.add_argument("--against", type=Path, metavar="FILE", help="an earlier result to compare with")
    evaluating.add_argument("--out", type=Path, metavar="FILE", help="where to save the result")
    evaluating.set_defaults(takes_a_command=True)

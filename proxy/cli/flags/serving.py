"""The flags of `sidegate serve` and `sidegate run`."""

import argparse
from typing import Any

from proxy.cli_support.flags import CONFIG, PORTS, Commands, add
from proxy.features.recording.cli import RECORD_OR_REPLAY

ORDER = 10
MAX_WORKERS = 64


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_WORKERS):
        raise argparse.ArgumentTypeError(f"write a number from 1 to {MAX_WORKERS}")
    return int(text)


class _ChoosesFunction(argparse.Action):
    """A flag that decides whether the process is a lone sidecar, a supervisor or a worker.

    Each has its own function, so a supervisor imports no sidecar, and a lone sidecar no supervisor.
    """

    def __call__(self, *passed: Any, **_: Any) -> None:
        given, value = passed[1:3]
        setattr(given, self.dest, value)
        started_by_hand = "proxy.cli.supervisor:supervise" if given.workers > 1 else "proxy.cli.serve:serve"
        given.function = "proxy.cli.worker:work" if given.place else started_by_hand


def add_commands(commands: Commands) -> None:
    agent = argparse.ArgumentParser(add_help=False)
    agent.add_argument("--agent", metavar="NAME", help="the agent that a caller without a key is")

    serve = add(
        commands, "serve", "proxy.cli.serve:serve", "run the sidecar", CONFIG, agent, PORTS, RECORD_OR_REPLAY
    )
    text = "processes on the same ports; more than one need Redis"
    serve.add_argument("--workers", type=_count, action=_ChoosesFunction, default=1, metavar="N", help=text)
    serve.add_argument("--place", action=_ChoosesFunction, help=argparse.SUPPRESS)

    text = "run a command with its base URLs set to a sidecar"
    run = add(commands, "run", "proxy.cli.run:run", text, CONFIG, agent, PORTS, RECORD_OR_REPLAY)
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    for each in (serve, run):
        each.set_defaults(is_service=True)

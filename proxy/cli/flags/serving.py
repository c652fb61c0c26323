"""The flags of the commands that start a sidecar."""

import argparse
from pathlib import Path
from typing import Any

from proxy.cli.flags.evaluation import TAPE
from proxy.cli.flags.shared import CONFIG, Commands, add

MAX_WORKERS = 64


def _address(text: str) -> str:
    from proxy.config.values import parse_address

    try:
        return str(parse_address(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_WORKERS):
        raise argparse.ArgumentTypeError(f"write a number from 1 to {MAX_WORKERS}")
    return int(text)


class _Role(argparse.Action):
    """Chooses the function, so that a supervisor imports no sidecar, and a lone sidecar no supervisor."""

    def __call__(self, *passed: Any, **_: Any) -> None:
        given, value = passed[1:3]
        setattr(given, self.dest, value)
        unplaced = "supervisor.supervise" if given.workers > 1 else "serve.serve"
        given.function = "worker.work" if given.place else unplaced


def add_to(commands: Commands) -> None:
    ports = argparse.ArgumentParser(add_help=False)
    ports.add_argument(
        "--listen", type=_address, metavar="HOST:PORT", help="the data port; 0 takes a free one"
    )
    ports.add_argument("--admin-listen", type=_address, metavar="HOST:PORT", help="the admin port")
    agent = argparse.ArgumentParser(add_help=False)
    agent.add_argument("--agent", metavar="NAME", help="the agent that a caller without a key is")

    serve = add(commands, "serve", "serve.serve", "run the sidecar", CONFIG, agent, ports, TAPE)
    text = "processes on the same ports; more than one need Redis"
    serve.add_argument("--workers", type=_count, action=_Role, default=1, metavar="N", help=text)
    serve.add_argument("--place", action=_Role, help=argparse.SUPPRESS)

    text = "run a command with its base URLs set to a sidecar"
    run = add(commands, "run", "run.run", text, CONFIG, agent, ports, TAPE)
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    demo = add(commands, "demo", "demo.demo", "show six products against stand-in upstreams", ports)
    demo.add_argument("--once", action="store_true", help="exit after the last scene")
    demo.add_argument("--config", type=Path, metavar="FILE", help="your own, with ${STAND_INS} in its URLs")
    demo.add_argument(
        "--traffic",
        choices=["good", "bad"],
        help="only what the products should do, or only what they should not",
    )

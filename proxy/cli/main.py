"""Parses the command line and runs one command.

A feature or an app adds commands with `add_commands(commands)` in its `cli.py` or `cli/__init__.py`, whose
`ORDER` is their place in `--help`. Those modules only declare flags. A command's own code is imported when it
runs, so no command pays for another's imports.
"""

import argparse
import gc
import os
import pkgutil
import sys

from proxy import discovery
from proxy.cli import logs
from proxy.cli.flags import audit, configuration, kubernetes, models, policy, serving, tools
from proxy.cli_support.flags import Parser
from proxy.errors import OperatorError

_CORE_COMMANDS = (serving, configuration, kubernetes, models, tools, policy, audit)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"sidegate {version('sidegate')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = Parser(
        prog="sidegate",
        description="Authorizes, limits, masks and audits an AI product's model and tool calls.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parser.set_defaults(is_service=False)
    for module in sorted((*_CORE_COMMANDS, *discovery.modules("cli")), key=discovery.order_of):
        if hasattr(module, "add_commands"):
            module.add_commands(commands)
    return parser


def main(argv: list[str]) -> int:
    """Runs the command that `argv` names, and returns the exit status."""
    arguments = _parser().parse_args(argv or ["--help"])
    try:
        logs.configure(is_service=arguments.is_service)
    except ValueError as error:
        sys.exit(f"sidegate: {error}")
    try:
        gc.disable()  # Imports leave little garbage, and looking for it is a quarter of their time.
        command = pkgutil.resolve_name(arguments.function)
        if arguments.is_service:  # It would hold that garbage for as long as it runs.
            gc.collect()
        gc.freeze()  # Later collections, and the one at the exit, skip what was imported.
        gc.enable()
        status: int = command(arguments)
        sys.stdout.flush()
    except OperatorError as error:
        print(f"sidegate: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `sidegate audit list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status

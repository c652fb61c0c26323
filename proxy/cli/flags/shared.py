"""What many commands take."""

import argparse
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

CONFIG = argparse.ArgumentParser(add_help=False)
CONFIG.add_argument("--config", type=Path, metavar="FILE", help="default: sidegate.yaml, if it exists")
CONFIG.set_defaults(agent=None, listen=None, admin_listen=None)
DATA = argparse.ArgumentParser(add_help=False, parents=[CONFIG])
DATA.add_argument("--json", action="store_true", help="print JSON")
ADMIN = argparse.ArgumentParser(add_help=False, parents=[DATA])
ADMIN.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
PERIOD = argparse.ArgumentParser(add_help=False)
PERIOD.add_argument("--since", metavar="WHEN", help="a day, a time, or an age such as 2h or 7d")
PERIOD.add_argument("--until", metavar="WHEN", help="the same; a day counts whole")


class Once(argparse.Action):
    """For a flag that says whose data is meant, where keeping the last of several would mislead."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        given: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"{flag} takes one value; run the command once for each")
        setattr(given, self.dest, value)


def group(commands: Commands, name: str, text: str) -> Commands:
    return commands.add_parser(name, help=text).add_subparsers(required=True, metavar="COMMAND")


def add(
    commands: Commands, name: str, function: str, text: str, *parents: argparse.ArgumentParser
) -> argparse.ArgumentParser:
    """`function` is a module of `proxy.cli`, a dot, and a function in it."""
    command = commands.add_parser(name, help=text, description=text, parents=parents)
    command.set_defaults(function=function)
    return command

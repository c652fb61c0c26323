"""The flags that many commands take, and the functions that declare a command.

Every run of `sidegate` imports this module, so it imports only the standard library.
"""

import argparse
from pathlib import Path
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
"""A group of commands, to which `add` and `group` add one."""


def _address(text: str) -> str:
    from proxy.config.values import parse_address

    try:
        return str(parse_address(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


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
PORTS = argparse.ArgumentParser(add_help=False)
PORTS.add_argument("--listen", type=_address, metavar="HOST:PORT", help="the data port; 0 takes a free one")
PORTS.add_argument("--admin-listen", type=_address, metavar="HOST:PORT", help="the admin port")


class Once(argparse.Action):
    """A flag that may be given only once.

    It is for a flag that says whose data is meant, where keeping the last of several values would mislead.
    """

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


class Parser(argparse.ArgumentParser):
    """The parser of every command. It lets a command end in `-- COMMAND`, with flags anywhere before that.

    A command asks for this with `set_defaults(takes_a_command=True)`, and finds the words in `command`.
    argparse's own REMAINDER would take the flags that follow a positional argument for the command.
    """

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.get_default("takes_a_command"):
            return super().parse_known_args(args, namespace)
        end = [*args, "--"].index("--")
        parsed, unknown = super().parse_known_args(args[:end], namespace)
        parsed.command = args[end + 1 :]
        return parsed, unknown


def group(commands: Commands, name: str, text: str) -> Commands:
    """Adds a command that only has subcommands, and returns their group."""
    return commands.add_parser(name, help=text).add_subparsers(required=True, metavar="COMMAND")


def add(
    commands: Commands, name: str, function: str, text: str, *parents: argparse.ArgumentParser
) -> argparse.ArgumentParser:
    """Adds a command with the flags of `parents`, and returns its parser.

    `function` is written as `package.module:name`, and is imported only when the command runs. It takes the
    parsed arguments, and returns the exit status.
    """
    command = commands.add_parser(name, help=text, description=text, parents=parents)
    command.set_defaults(function=function)
    return command

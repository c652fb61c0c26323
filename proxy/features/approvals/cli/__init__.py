"""`sidegate approvals`. This module declares its flags, and `commands` runs it."""

import argparse
from pathlib import Path

from proxy.cli_support.flags import ADMIN, Commands, add

ORDER = 60


def add_commands(commands: Commands) -> None:
    parser = commands.add_parser("approvals", help="see and decide held calls", parents=[ADMIN])
    parser.set_defaults(function="proxy.features.approvals.cli.commands:list_approvals", state="pending")
    approvals = parser.add_subparsers(metavar="COMMAND")
    # What was given before the subcommand must not be overwritten by its defaults.
    again = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    again.add_argument("--config", type=Path, metavar="FILE", help="default: sidegate.yaml, if it exists")
    again.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
    again.add_argument("--json", action="store_true", help="print JSON")
    waiting = add(
        approvals,
        "list",
        "proxy.features.approvals.cli.commands:list_approvals",
        "list held calls, latest first",
        again,
    )
    waiting.add_argument("--state", default="pending", help="default: pending; `all` shows every state")
    add(
        approvals,
        "show",
        "proxy.features.approvals.cli.commands:show",
        "show one, with all its arguments",
        again,
    ).add_argument("id")
    for verb, text in (("approve", "let a held call be sent, once"), ("reject", "refuse a held call")):
        deciding = add(approvals, verb, "proxy.features.approvals.cli.commands:decide", text, again)
        deciding.set_defaults(verb=verb)
        deciding.add_argument("id")
        deciding.add_argument("--reason", help="recorded, and told to the caller of a rejected call")

"""`sidegate suspend`. This module declares its flags, and `commands` runs it."""

import argparse
from pathlib import Path

from proxy.cli_support.flags import ADMIN, Commands, Once, add

ORDER = 57
_IN = "proxy.features.suspensions.cli.commands:"


def add_commands(commands: Commands) -> None:
    text = "stop an agent, user, session, tool or model across the fleet; several flags narrow each other"
    parser = add(commands, "suspend", _IN + "suspend", text, ADMIN)
    for kind, shown, about in (
        ("agent", "NAME", "an agent, with all that it has delegated"),
        ("user", "ID", "a user, however calls name them"),
        ("tenant", "ID", "a tenant, or that of --user"),
        ("session", "ID", "a session, an MCP session or a run"),
        ("tool", "NAME", "a tool by any of its names, or a pattern such as 'crm.*'"),
        ("model", "NAME", "a model by its name or id, or a pattern"),
    ):
        parser.add_argument(f"--{kind}", action=Once, dest=f"of_{kind}", metavar=shown, help=about)
    parser.add_argument("--reason", action=Once, help="required; it is recorded, and told to callers")
    expiry = parser.add_mutually_exclusive_group()
    expiry.add_argument("--expires-in", action=Once, metavar="DURATION", help="such as 30m or 12h")
    expiry.add_argument("--expires-at", action=Once, metavar="WHEN", help="a day in UTC, or an RFC 3339 time")
    parser.add_argument("--force", action="store_true", help="accept a name that this sidecar does not know")

    others = parser.add_subparsers(metavar="COMMAND")
    # What was given before the subcommand must not be overwritten by its defaults.
    again = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    again.add_argument("--config", type=Path, metavar="FILE", help="default: sidegate.yaml, if it exists")
    again.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
    again.add_argument("--json", action="store_true", help="print JSON")
    add(others, "list", _IN + "list_suspensions", "list the suspensions in force, latest first", again)
    add(others, "lift", _IN + "lift", "end a suspension", again).add_argument("id", metavar="ID")

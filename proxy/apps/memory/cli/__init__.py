"""`sidegate memory`. This module declares its flags, and `commands` runs it."""

from proxy.cli_support.flags import ADMIN, Commands, Once, add, group

ORDER = 70


def add_commands(commands: Commands) -> None:
    memory = group(commands, "memory", "see and erase what products remember of a user")
    for verb, function in (("list", "list_memories"), ("erase", "erase")):
        about = add(
            memory,
            verb,
            f"proxy.apps.memory.cli.commands:{function}",
            f"{verb} a user's session and long-term memory",
            ADMIN,
        )
        about.add_argument("--user", action=Once, required=True, metavar="ID")
        about.add_argument(
            "--tenant", action=Once, metavar="ID", help="default: your token's, or that under `users`"
        )
        about.add_argument(
            "--no-tenant", action="store_const", const="true", help="what was stored without one"
        )
        about.add_argument(
            "--agent", action=Once, dest="of_agent", metavar="NAME", help="default: every agent's"
        )

"""`sidegate connections`. This module declares its flags, and `commands` runs it."""

from proxy.cli_support.flags import ADMIN, Commands, Once, add, group

ORDER = 68
_COMMANDS = "proxy.features.connections.cli.commands"


def add_commands(commands: Commands) -> None:
    connections = group(commands, "connections", "see and revoke the accounts that users have connected")
    listing = add(connections, "list", f"{_COMMANDS}:list_connections", "list users' connections", ADMIN)
    revoking = add(connections, "revoke", f"{_COMMANDS}:revoke", "revoke one, or all that match", ADMIN)
    revoking.add_argument("id", nargs="?", help="a connection's id, as `list` shows it")
    for each in (listing, revoking):
        each.add_argument("--user", action=Once, metavar="ID", help="only this user's")
        each.add_argument("--tenant", action=Once, metavar="ID", help="only this tenant's")
        each.add_argument("--agent", action=Once, dest="of_agent", metavar="NAME", help="only this agent's")
        each.add_argument("--upstream", action=Once, metavar="NAME", help="only those to this upstream")

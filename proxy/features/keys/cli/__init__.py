"""`sidegate keys`. This module declares its flags, and `commands` runs it."""

from proxy.cli_support.flags import ADMIN, Commands, Once, add, group

ORDER = 55
_IN = "proxy.features.keys.cli.commands:"


def add_commands(commands: Commands) -> None:
    keys = group(commands, "keys", "issue, list and revoke agents' keys")
    create = add(keys, "create", _IN + "create", "issue a key, and print it this once", ADMIN)
    whose = create.add_mutually_exclusive_group(required=True)
    whose.add_argument("named_agent", nargs="?", metavar="AGENT", help="the agent that the key identifies")
    whose.add_argument("--agent", action=Once, dest="of_agent", metavar="NAME", help="the same")
    create.add_argument("--name", action=Once, help="what the key is for")
    create.add_argument("--user", action=Once, metavar="ID", help="the only user that it acts for")
    create.add_argument("--tenant", action=Once, metavar="ID", help="the only tenant that it acts for")
    expiry = create.add_mutually_exclusive_group()
    expiry.add_argument("--expires-in", action=Once, metavar="DURATION", help="such as 12h or 90d")
    expiry.add_argument("--expires-at", action=Once, metavar="WHEN", help="a day in UTC, or an RFC 3339 time")
    create.add_argument("--budget", action=Once, metavar="AMOUNT", help="the most that it may ever spend")
    create.add_argument("--daily-budget", action=Once, metavar="AMOUNT", help="the same for each day")
    create.add_argument("--monthly-budget", action=Once, metavar="AMOUNT", help="the same for each month")
    for flag, text in (
        ("--models", "only these of the agent's models"),
        ("--tools", "only these of the agent's tools"),
        ("--deny-tools", "none of these tools"),
    ):
        create.add_argument(flag, action="append", metavar="A,B", help=text)
    create.add_argument("--level", action=Once, choices=("read_only", "execution", "admin"))

    listing = add(keys, "list", _IN + "list_keys", "list the issued keys, with their last use", ADMIN)
    listing.add_argument("--agent", action=Once, dest="of_agent", metavar="NAME")
    listing.add_argument("--user", action=Once, metavar="ID")
    listing.add_argument("--tenant", action=Once, metavar="ID")
    listing.add_argument("--state", action=Once, choices=("active", "expired", "revoked", "orphaned"))

    revoke = add(keys, "revoke", _IN + "revoke", "revoke a key, and those delegated from it", ADMIN)
    revoke.add_argument("id", metavar="ID", help="the key's id, or a key that has leaked")

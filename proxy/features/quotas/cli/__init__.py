"""`sidegate usage`. This module declares its flags, and `usage` runs it."""

from proxy.cli_support.flags import DATA, Commands, add

ORDER = 100


def add_commands(commands: Commands) -> None:
    usage = add(
        commands,
        "usage",
        "proxy.features.quotas.cli.usage:report",
        "report tokens and spend, by default this month's",
        DATA,
    )
    usage.add_argument("--csv", action="store_true", help="print CSV")
    usage.add_argument(
        "--by",
        action="append",
        metavar="NAMES",
        help="any of agent (the default), tenant, user, model, task, day",
    )
    usage.add_argument("--month", metavar="YYYY-MM")
    usage.add_argument("--from", dest="first", metavar="YYYY-MM-DD", help="default: the month's first day")
    usage.add_argument("--to", dest="last", metavar="YYYY-MM-DD", help="the last day; default: today")

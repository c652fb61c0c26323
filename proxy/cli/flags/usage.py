"""The flags of `sidegate usage`."""

from proxy.cli.flags.shared import DATA, Commands, add


def add_to(commands: Commands) -> None:
    usage = add(commands, "usage", "usage.report", "report tokens and spend, by default this month's", DATA)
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

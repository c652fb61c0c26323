"""The commands that read the log."""

from proxy.cli.flags.shared import DATA, Commands, add


def add_to(audit: Commands) -> None:
    listing = add(audit, "list", "audit.list_calls", "list calls, oldest first", DATA)
    listing.add_argument(
        "--limit", type=int, metavar="N", help="the last N (default: 50, or all with --json)"
    )
    show = add(audit, "show", "audit.show", "show one call, and why it ended as it did", DATA)
    show.add_argument(
        "request_id", help="from X-Sidegate-Request-Id, or from `audit list`; or an approval's id"
    )

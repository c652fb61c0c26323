"""The commands that keep the log whole."""

from proxy.cli.flags.shared import DATA, Commands, add


def add_to(audit: Commands) -> None:
    add(audit, "verify", "verify.verify", "check that no record was edited, removed or reordered", DATA)

"""The commands that keep the log whole."""

from pathlib import Path

from proxy.cli.flags.shared import DATA, Commands, add


def add_to(audit: Commands) -> None:
    verify = add(
        audit, "verify", "verify.verify", "check that no record was edited, removed or reordered", DATA
    )
    verify.add_argument(
        "--head", action="append", default=[], metavar="CHAIN:SEQ:HASH", help="a head that a sidecar logged"
    )
    verify.add_argument("--heads", metavar="FILE", help="any text with such heads in it; - reads a pipe")
    verify.add_argument("--require-heads", action="store_true", help="fail if a chain has no published head")
    verify.add_argument("--keyed-since", metavar="WHEN", help="fail if a chain got its key later than this")
    collect = add(
        audit, "collect", "collect.collect", "write the fleet's stream of records to one folder", DATA
    )
    collect.add_argument("--once", action="store_true", help="exit when the stream is empty")
    for each in (verify, collect):
        each.add_argument("--log", type=Path, metavar="FOLDER", help="default: the configuration's audit.dir")

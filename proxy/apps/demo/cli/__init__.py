"""`sidegate demo`. This module declares its flags, and `command` runs it."""

from pathlib import Path

from proxy.cli_support.flags import PORTS, Commands, add

ORDER = 20


def add_commands(commands: Commands) -> None:
    demo = add(
        commands,
        "demo",
        "proxy.apps.demo.cli.command:demo",
        "show six products against stand-in upstreams",
        PORTS,
    )
    demo.add_argument("--once", action="store_true", help="exit after the last scene")
    demo.add_argument("--config", type=Path, metavar="FILE", help="your own, with ${STAND_INS} in its URLs")
    demo.add_argument(
        "--traffic",
        choices=["good", "bad"],
        help="only what the products should do, or only what they should not",
    )

"""Starts the command."""

import sys
from pathlib import Path


def main() -> None:
    # The wheel keeps `proxy`, `adapters` and `policies` in this folder. It goes first, so that a
    # product's own packages of those names, on PYTHONPATH, are not taken for ours.
    sys.path.insert(0, str(Path(__file__).parent))
    from proxy.cli.main import main as run_command

    sys.exit(run_command(sys.argv[1:]))


if __name__ == "__main__":
    main()

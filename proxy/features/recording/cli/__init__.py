"""The flags `--record` and `--replay`, which the commands that start a sidecar share."""

import argparse
from pathlib import Path

RECORD_OR_REPLAY = argparse.ArgumentParser(add_help=False)
_either = RECORD_OR_REPLAY.add_mutually_exclusive_group()
_either.add_argument("--record", type=Path, metavar="FILE", help="keep what upstreams answer, redacted")
_either.add_argument(
    "--replay", type=Path, metavar="FILE", help="answer from a recording, and call no upstream"
)

"""The configuration that a command's flags name."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from proxy.cli.main import CommandError
from proxy.config.loader import DEFAULT_FILE, Source

if TYPE_CHECKING:
    from proxy.recording.tape import Tape


def source_of(arguments: Namespace) -> Source:
    # Passing over a sidegate.yaml would silently serve the built-in agent, which may do everything.
    file = arguments.config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    return Source(
        file,
        os.environ,
        arguments.agent,
        arguments.listen,
        arguments.admin_listen,
        needs_no_secrets=bool(getattr(arguments, "replay", None)),
    )


def tape_of(arguments: Namespace) -> "Tape | None":
    if not (arguments.record or arguments.replay):
        return None
    from proxy.recording.tape import Tape, TapeError

    try:
        return Tape(arguments.record or arguments.replay, is_replaying=bool(arguments.replay))
    except TapeError as error:
        raise CommandError(error) from None

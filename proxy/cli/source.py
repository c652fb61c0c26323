"""The configuration that a command's flags name."""

import atexit
import os
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.config.loader import DEFAULT_FILE, Source
from proxy.config.schema import Config

if TYPE_CHECKING:
    from proxy.features.recording.cassette import Cassette


def source_of(arguments: Namespace) -> Source:
    # Passing over a sidegate.yaml would silently serve the built-in agent, which may do everything.
    file = arguments.config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    is_replaying = bool(getattr(arguments, "replay", None))
    return Source(
        file,
        os.environ,
        arguments.agent,
        arguments.listen,
        arguments.admin_listen,
        needs_no_secrets=is_replaying,
        amend=_for_a_replay() if is_replaying else None,
    )


def _for_a_replay() -> Callable[[Config], Config]:
    from proxy.features.recording.isolation import with_own_state

    folder = tempfile.mkdtemp(prefix="sidegate-replay-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return partial(with_own_state, folder=Path(folder), is_replaying=True)


def tape_of(arguments: Namespace) -> "Cassette | None":
    if not (arguments.record or arguments.replay):
        return None
    from proxy.features.recording.cassette import Cassette

    return Cassette(arguments.record or arguments.replay, is_replaying=bool(arguments.replay))

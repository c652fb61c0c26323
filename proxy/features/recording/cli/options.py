"""Turns `--record` and `--replay` into a cassette and a configuration. Without them it imports neither."""

import atexit
import shutil
import tempfile
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.cli_support import source
from proxy.config.loader import Source

if TYPE_CHECKING:
    from proxy.features.recording.cassette import Cassette


def source_of(arguments: Namespace) -> Source:
    """Returns the configuration that the flags name. A replay needs no secrets, and gets temporary state."""
    named = source.source_of(arguments)
    if not arguments.replay:
        return named
    from proxy.features.recording.isolation import with_own_state

    folder = tempfile.mkdtemp(prefix="sidegate-replay-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    amend = partial(with_own_state, folder=Path(folder), is_replaying=True)
    return replace(named, needs_no_secrets=True, amend=amend)


def cassette_of(arguments: Namespace) -> "Cassette | None":
    """Returns the cassette that `--record` or `--replay` names, or None without either flag."""
    if not (arguments.record or arguments.replay):
        return None
    from proxy.features.recording.cassette import Cassette

    return Cassette(arguments.record or arguments.replay, is_replaying=bool(arguments.replay))

"""Remembers that a pin file was in force, so that losing it cannot end pinning."""

import os
from contextlib import suppress
from pathlib import Path

from proxy.config.document import ConfigError
from proxy.config.schema import Config

_MARKER = "pinned"


def require_kept(config: Config, folder: Path, previous: Config | None) -> None:
    """Raises ConfigError if the pin file in this folder was in force, and is gone."""
    if config.pins.loaded or not config.pins.enabled:
        return
    path, earlier = config.pins.path_in(folder), previous and previous.pins.loaded
    if (earlier and earlier.path == path) or _marked(config) == os.fsencode(path):
        raise ConfigError(
            f"{path}: the pin file was in force, and is missing; restore it, or set `pins.enabled: false`"
        )


def update(config: Config, folder: Path) -> None:
    """Notes in `state.dir` that the pin file is in force, or that pins were turned off."""
    file, path = config.state.dir / _MARKER, os.fsencode(config.pins.path_in(folder))
    with suppress(OSError):  # Then only the running sidecar remembers.
        if not config.pins.enabled and _marked(config) == path:
            file.unlink()
        elif config.pins.loaded and _marked(config) != path:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.touch(0o600)
            file.write_bytes(path)


def _marked(config: Config) -> bytes | None:
    try:
        return (config.state.dir / _MARKER).read_bytes()
    except OSError:
        return None

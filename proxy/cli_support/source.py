"""Finds the configuration that a command's flags name."""

import os
from argparse import Namespace

from proxy.config.loader import DEFAULT_FILE, Source


def source_of(arguments: Namespace) -> Source:
    """Returns the file in `--config`, or else `sidegate.yaml`, or else the built-in configuration."""
    # Ignoring a sidegate.yaml would silently serve the built-in agent, which may do everything.
    file = arguments.config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    return Source(file, os.environ, arguments.agent, arguments.listen, arguments.admin_listen)

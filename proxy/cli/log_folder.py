"""The audit log that a command's flags name."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.audit import segments
from proxy.cli.main import CommandError
from proxy.cli.source import source_of
from proxy.config import loader
from proxy.config.document import ConfigError


@contextmanager
def log_folder(arguments: Namespace) -> Iterator[Path]:
    try:
        folder = getattr(arguments, "log", None) or loader.audit_dir(source_of(arguments))
        if not folder.is_dir() or not segments.in_folder(folder):
            raise CommandError(f"there is no audit log in {folder}; pass the --config that the sidecar uses")
        yield folder
    except (ConfigError, PermissionError, FileNotFoundError) as error:
        raise CommandError(error) from None

"""Finds the audit log that a command's flags name, and checks whether the log is complete."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.audit.log import segments
from proxy.audit.log.completeness import Completeness, describe_problems
from proxy.cli_support.errors import CommandError

log = logging.getLogger(__name__)


@contextmanager
def log_folder(arguments: Namespace) -> Iterator[Path]:
    """Yields the folder to a command that reads it, and then warns if the log is incomplete."""
    with unchecked_log_folder(arguments) as folder:
        try:
            yield folder
            sys.stdout.flush()  # So that the warning is the last thing on a terminal.
        except Exception:  # Such as a pipe that `head` has closed, or a record that an edit made unusable.
            warn_if_incomplete(folder)
            raise
        warn_if_incomplete(folder)


@contextmanager
def complete_log_folder(arguments: Namespace) -> Iterator[Path]:
    """Yields the folder to a command whose output would pass for the whole log, and fails if it is not."""
    with unchecked_log_folder(arguments) as folder:
        completeness = Completeness(folder)
        _require_none(completeness.problems(reads_every_byte=True))
        yield folder
        _require_none(completeness.problems())


def _require_none(problems: list[str]) -> None:
    if problems:
        raise CommandError(f"{describe_problems(problems)} Pass --allow-incomplete to take what is left.")


def warn_if_incomplete(folder: Path) -> None:
    if problems := Completeness(folder).problems():
        log.warning("%s", describe_problems(problems))


@contextmanager
def unchecked_log_folder(arguments: Namespace) -> Iterator[Path]:
    """Yields the folder of the log, without checking that the log is complete."""
    try:
        named: Path | None = getattr(arguments, "log", None)
        folder = named or _configured(arguments)
        if not segments.is_log(folder):
            advice = (
                "--log takes the folder of its segments"
                if named
                else "pass the --config that the sidecar uses"
            )
            raise CommandError(f"there is no audit log in {folder}; {advice}")
        yield folder
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(error) from None


def _configured(arguments: Namespace) -> Path:
    # With --log, as the archiver runs, these slow imports are not needed.
    from proxy.cli_support.source import source_of
    from proxy.config import loader

    return loader.audit_dir(source_of(arguments))

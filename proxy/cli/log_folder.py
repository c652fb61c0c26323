"""The audit log that a command's flags name."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.audit import segments
from proxy.cli.main import CommandError


@contextmanager
def log_folder(arguments: Namespace) -> Iterator[Path]:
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
    from proxy.cli.source import source_of
    from proxy.config import loader

    return loader.audit_dir(source_of(arguments))

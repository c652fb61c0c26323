"""`sidegate audit export` writes the matching records as JSON Lines or CSV."""

import io
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from proxy.audit.query import export as exporter
from proxy.cli.audit.log_folder import complete_log_folder, log_folder
from proxy.cli.audit.log_query import matching
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar
from proxy.cli_support.tables import counted


def export(arguments: Namespace) -> int:
    output: Path | None = arguments.output
    if arguments.json and arguments.csv:
        raise CommandError("choose one of --json and --csv")
    is_csv = arguments.csv or (not arguments.json and output is not None and output.suffix.lower() == ".csv")
    if arguments.bom and not is_csv:
        raise CommandError("--bom is for --csv")
    bar = progress_bar("Exporting") if output or not sys.stdout.isatty() else nullcontext()
    opened = log_folder if arguments.allow_incomplete else complete_log_folder
    destination = _created(output) if output else nullcontext(_standard_output())
    # The log's last check ends before the file gets its name.
    with destination as file, opened(arguments) as folder, bar as progress:
        records = matching(folder, arguments, progress)
        file.write("\ufeff" * arguments.bom)
        if is_csv:
            count = exporter.as_csv(records, file, of_events=bool(arguments.event))
        else:
            count = exporter.as_json_lines(records, file)
    if output:
        print(f"Wrote {counted(count, 'record')} to {output}.", file=sys.stderr)
    return 0


def _standard_output() -> TextIO:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


@contextmanager
def _created(path: Path) -> Iterator[TextIO]:
    """Yields a file as private as the log. It gets its name only once it is whole, so a kill leaves none."""
    _require_unused(path)
    try:
        descriptor, draft = tempfile.mkstemp(".partial", ".sidegate-export-", path.parent)
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            _require_unused(path)
            Path(draft).rename(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def _require_unused(path: Path) -> None:
    if os.path.lexists(path):
        raise CommandError(f"{path} exists; remove it, or name another file")

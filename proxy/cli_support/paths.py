"""Helpers for the files that a command names or creates."""

from pathlib import Path

from proxy.cli_support.errors import CommandError


def as_typed(path: Path) -> Path:
    """Returns the path as a person would type it: relative to the current folder, if it is below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def create(path: Path, content: bytes) -> None:
    """Writes a new file, and never replaces one. Raises CommandError."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise CommandError(f"{path} already exists, and was left as it is") from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None

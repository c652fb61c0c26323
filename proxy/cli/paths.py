"""The files that a command names, or creates."""

from pathlib import Path

from proxy.cli.main import CommandError


def as_typed(path: Path) -> Path:
    """The configuration's paths are absolute, and a person would write one from the current folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def create(path: Path, content: bytes) -> None:
    """It never replaces a file."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise CommandError(f"{path} already exists, and was left as it is") from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None

"""Paths for messages."""

from pathlib import Path


def as_typed(path: Path) -> Path:
    """The configuration's paths are absolute, and a person would write one from the current folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

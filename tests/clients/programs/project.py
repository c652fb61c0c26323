"""The tools and the output's type that the Python programs share."""

from pathlib import Path

from pydantic import BaseModel

PROMPT = "Do what notes.md says."


class Report(BaseModel):
    summary: str
    market_cap: int
    run_id: int


def read_file(file_path: str) -> str:
    """Reads a file."""
    return Path(file_path).read_text()


def write_file(file_path: str, content: str) -> str:
    """Writes a file."""
    Path(file_path).write_text(content)
    return "Written."

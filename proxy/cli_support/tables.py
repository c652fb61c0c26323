"""Prints results, as a table for a terminal or as a JSON array for a program."""

import json
import sys
import unicodedata
from collections.abc import Iterable

from proxy.audit.query.wording import plural, printable


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as "1,024 calls"."""
    return f"{number:,} {plural(noun, number)}"


def print_table(rows: list[list[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for *row, last in cells:
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=False))
        print("  ".join([*padded, last]).rstrip())


def print_json_array(values: Iterable[object]) -> None:
    """Prints the values as one JSON array, without holding them all in memory."""
    sys.stdout.write("[")
    for position, value in enumerate(values):
        sys.stdout.write(("," if position else "") + "\n" + json.dumps(value))
    sys.stdout.write("\n]\n")


def _width(text: str) -> int:
    """Returns the number of terminal columns that the text takes."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)

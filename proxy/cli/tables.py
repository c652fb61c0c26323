"""Columns for a terminal."""

import unicodedata


def printable(text: str) -> str:
    """Text from outside must not be able to drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_table(rows: list[list[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)

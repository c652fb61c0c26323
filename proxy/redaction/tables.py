"""Finds the heading of a number that stands in a table's column or in a list."""

import csv
import re
from typing import NamedTuple

from proxy.redaction.kinds import FAR_BEHIND

_CELL = re.compile(r"""([|\t,;])[ "*`]*\Z|\S( {2,})\Z""")
_COLUMN_GAP = re.compile(r" {2,}")
_WIDE_SPACE = "  "
# These read the text backwards, from the number.
_ITEMS = re.compile(r"""(?:[0-9\s,"'`、，/+().*•和与及或-]++|(?:dna|ro)(?= ))*+""")
_MORE_ITEMS = re.compile(r"""[0-9\s,"'`、，/+().*•和与及或andor-]*+""")
"""Read forwards, it covers all that `_ITEMS` does."""
_DELIMITER = re.compile(r"[|\t,;]|  ")

_END_OF_AN_ITEM = re.compile(r"""["'`]? *+(?:[\n,、，/.)*•和与及或-]|dna|ro)[\s,"'`0-9]*[0-9]""")
_DATA = re.compile(r"[0-9]{5}|[0-9][ -][0-9]{3}|[=(){}\[\]]\s*$(?<![A-Za-z%$]\))|@")
_RULE = re.compile(r"[\s|:+-]+")
_FIRST_ITEM = re.compile(r"[0-9]")
_LAST_ITEM = re.compile(
    r"""(?<![0-9])([0-9]+)["'`]?(?:(?:[,、，/和与及或]|,? and |,? or )\s*"""
    r"""|\s*(\n)\s*(?:[-*•]|[0-9]{1,3}[.)、])? ?)"""
    r"""["'`]?\Z"""
)
_MARKER = re.compile(r"[:：]\**\s*\n\s*1[.)、] ?\Z")
_LONGEST_HEADING = 40
_LONGEST_ROW = 2048


class Heading(NamedTuple):
    text: str
    is_certain: bool
    """Whether the lines are surely a table, and not prose that happens to have commas or wide spaces."""


class Tables:
    """The tables in one text, in Markdown, CSV or aligned columns. Each line is read once, in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        # By delimiter: where the last row that was asked about starts, and where its table does.
        self._tops: dict[str, tuple[int, int]] = {}
        self._headings: dict[tuple[str, ...], tuple[list[str], bool]] = {}

    def heading_at(self, start: int) -> Heading | None:
        """Returns the heading of the cell that has a number at `start`, if that is within `FAR_BEHIND`."""
        text = self._text
        row_start = text.rfind("\n", max(0, start - _LONGEST_ROW), start) + 1
        if not row_start:
            return None
        row = text[row_start:start]
        if cell := _CELL.search(row[-8:]):
            delimiter = cell[1] or _WIDE_SPACE
        elif row in ("", '"'):
            previous = text[max(0, row_start - _LONGEST_ROW) : row_start - 1].rpartition("\n")[2]
            delimiter = next((each for each in "\t,;" if each in previous), _WIDE_SPACE)
        else:
            return None
        top = self._top(delimiter, row_start)
        if top == row_start or start - top >= FAR_BEHIND:
            return None
        key = (delimiter, *text[top : row_start - 1].split("\n", 3)[:3])
        if key not in self._headings:
            self._headings[key] = _headings(list(key[1:]), delimiter)
        cells, is_certain = self._headings[key]
        column = len(_cells(row.removesuffix('"') + "0", delimiter)) - 1
        return Heading(cells[column].strip(' "*`\r'), is_certain) if column < len(cells) else None

    def _top(self, delimiter: str, row_start: int) -> int:
        """Returns where the unbroken run of lines with the delimiter starts, above the given row."""
        text, top = self._text, row_start
        known_row, known_top = self._tops.get(delimiter, (-1, -1))
        while top and top != known_row and row_start - top < FAR_BEHIND:
            line_start = text.rfind("\n", 0, top - 1) + 1
            if text.find(delimiter, line_start, top) < 0:
                break
            top = line_start
        self._tops[delimiter] = row_start, (top := known_top if top == known_row else top)
        return top


def _headings(lines: list[str], delimiter: str) -> tuple[list[str], bool]:
    """Returns the cells of a table's heading, given its first lines, and whether it is surely one."""
    # The first line may be a sentence that introduces the table.
    for line, following in zip(lines[:2], [*lines[1:], None], strict=False):
        cells = _cells(line, delimiter)
        is_as_wide = following is None or len(_cells(following, delimiter)) == len(cells)
        is_brief = delimiter == "|" or max(map(len, cells)) <= _LONGEST_HEADING
        if is_as_wide and is_brief and not _DATA.search(line) and not _RULE.fullmatch(line):
            return cells, delimiter == "|" or (delimiter != _WIDE_SPACE and f"{delimiter} " not in line)
    return [], False


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _WIDE_SPACE:
        return _COLUMN_GAP.split(line.strip())
    if '"' not in line or delimiter == "|":
        return line.split(delimiter)
    return next(csv.reader([line.replace("\r", "")], delimiter=delimiter, skipinitialspace=True))


def may_be_a_heading(line: str) -> bool:
    return bool(_DELIMITER.search(line)) and not _DATA.search(line)


def end_of_items(text: str, start: int) -> int:
    """Returns how far a list that has begun by `start` can go on under its label."""
    items = _MORE_ITEMS.match(text, start, start + FAR_BEHIND)
    return max(start, items.end() if items else 0)


def may_be_an_item(near: str) -> bool:
    """Whether another item or a list's marker stands just before. It saves reading far back."""
    return bool(_END_OF_AN_ITEM.match(near[::-1]))


def before_the_list(before: str, last_group: int) -> str:
    """Returns the text up to the first item of the list that the number continues, or else all of it.

    Outside brackets, the previous item must end in as many digits as the number does, which is `last_group`.
    """
    near = before[-64:]
    previous = _LAST_ITEM.search(near)
    continues = previous and len(previous[1]) == last_group
    if not (continues or _MARKER.search(near) or (previous and ("[" in before or "{" in before))):
        return before
    items = _ITEMS.match(before[::-1])
    start = len(before) - (items.end() if items else 0)
    if not (first := _FIRST_ITEM.search(before, start)):
        return before
    head = before[: first.start()]
    if before[start - 1 : start] in ("[", "{") or _MARKER.search(near):
        return head
    if not (previous and continues):
        return before
    is_one_a_line = "\n" in head[start:]
    return head if is_one_a_line or not previous[2] else before

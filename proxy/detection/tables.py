"""Finds the heading of a number that stands in a table's column or in a list."""

import csv
import re
from collections.abc import Iterator
from itertools import repeat
from operator import contains
from typing import NamedTuple

from proxy.detection.kinds import FAR_BEHIND, TablesAbove

_CELL = re.compile(r"""([|\t,;])[ "*`]*\Z|\S( {2,})\Z""")
_COLUMN_GAP = re.compile(r" {2,}")
_WIDE_SPACE = "  "
# These read the text backwards, from the number.
_ITEMS = re.compile(r"""(?:[0-9\s,"'`、，/+().*•和与及或-]++|(?:dna|ro)(?= ))*+""")
_MORE_ITEMS = re.compile(r"""[0-9\s,"'`、，/+().*•和与及或andor-]*+""")
"""A pattern that reads forwards, and covers all that `_ITEMS` does."""
_DELIMITERS = ("|", "\t", ",", ";", _WIDE_SPACE)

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
    """The heading of a table's column."""

    text: str
    is_certain: bool
    """Whether the lines are surely a table, and not prose that happens to have commas or wide spaces."""


class Tables:
    """The tables in one text, in Markdown, CSV or aligned columns. Each line is read once, in order."""

    def __init__(self, text: str, above: TablesAbove) -> None:
        self._text = text
        self._above = above
        # For each delimiter, the start of the last row that was looked up and what `_top` returned for it.
        self._tops: dict[str, tuple[int, int, bool]] = {}
        self._headings: dict[tuple[str, ...], tuple[list[str], bool]] = {}

    def heading_at(self, start: int) -> Heading | None:
        """Returns the heading of the cell that has a number at `start`."""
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
        top, has_a_long_line = self._top(delimiter, row_start)
        above = None if top else self._above.get(delimiter)
        if top == row_start or above == () or (has_a_long_line and (above or start - top >= FAR_BEHIND)):
            return None
        lines = [*(above or ()), *text[top : min(row_start - 1, top + FAR_BEHIND)].split("\n", 3)]
        key = (delimiter, *lines[:3])
        if key not in self._headings:
            self._headings[key] = _headings(list(key[1:]), delimiter)
        cells, is_certain = self._headings[key]
        column = len(_cells(row.removesuffix('"') + "0", delimiter)) - 1
        return Heading(_cell_text(cells[column]), is_certain) if column < len(cells) else None

    def _top(self, delimiter: str, row_start: int) -> tuple[int, bool]:
        """Returns where the lines with the delimiter above a row start, and whether one is too long."""
        text, top, has_a_long_line = self._text, row_start, False
        known_row, known_top, has_known_long_line = self._tops.get(delimiter, (-1, -1, False))
        while top and top != known_row:
            line_start = text.rfind("\n", 0, top - 1) + 1
            if text.find(delimiter, line_start, top) < 0:
                break
            top, has_a_long_line = line_start, has_a_long_line or top - line_start > _LONGEST_ROW
        if top == known_row:
            top, has_a_long_line = known_top, has_a_long_line or has_known_long_line
        self._tops[delimiter] = row_start, top, has_a_long_line
        return top, has_a_long_line


def forget_before(text: str, position: int, above: TablesAbove) -> tuple[int, TablesAbove]:
    """Returns where to cut the text, at or shortly before `position`, and the tables that go on there.

    A table with a line that is too long for a row has no first lines, and so no heading.
    """
    cut = text.rfind("\n", max(0, position - _LONGEST_ROW), position) + 1
    if not cut:
        return position, dict.fromkeys(_DELIMITERS, ())
    lines, going_on = text[: cut - 1].split("\n"), {}
    for delimiter in (each for each in _DELIMITERS if each in lines[-1]):
        count = [*map(contains, reversed(lines), repeat(delimiter)), False].index(False)
        rows, earlier = lines[-count:], above.get(delimiter) if count == len(lines) else None
        is_a_table = earlier != () and max(map(len, rows)) < _LONGEST_ROW
        going_on[delimiter] = (*(earlier or ()), *rows[:3])[:3] if is_a_table else ()
    return cut, going_on


def as_headings(line: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each delimiter with which the line could be a table's heading, and the line's cells."""
    for delimiter in _DELIMITERS:
        if delimiter in line and len(line) < FAR_BEHIND and (cells := _headings([line], delimiter)[0]):
            yield delimiter, [_cell_text(each) for each in cells]


def end_of_table(text: str, line_start: int, delimiter: str) -> int:
    """Returns the end of the first line from here on without the delimiter, which may still be a row."""
    while (line_end := text.find("\n", line_start)) >= 0 and text.find(delimiter, line_start, line_end) >= 0:
        line_start = line_end + 1
    return len(text) if line_end < 0 else line_end


def _cell_text(cell: str) -> str:
    return cell.strip(' "*`\r')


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


def end_of_items(text: str, start: int) -> int:
    """Returns how far a list that has begun by `start` can go on under its label."""
    items = _MORE_ITEMS.match(text, start, start + FAR_BEHIND)
    return max(start, items.end() if items else 0)


def may_be_an_item(near: str) -> bool:
    """Returns whether another item or a list's marker ends the text. It saves reading far back."""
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

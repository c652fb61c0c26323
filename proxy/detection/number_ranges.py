"""Finds the ranges of a text in which a number can be a value, without reading each number in Python.

A number is a value only if it has one of a few exact shapes, or if a label or a cue stands within reach.
RE2 finds both, so a table of other numbers costs three passes. The ranges may hold more, and never less.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from proxy.detection import identity_numbers, labels, linear, loose_labels, phones, tables
from proxy.detection.context import NEAR
from proxy.detection.kinds import TablesAbove
from proxy.detection.vocabulary import PERSONAL

LONGEST_NUMBER = 48
"""The most characters of a number that are read."""
_LONGEST_LEAD_IN = 3
"""The most characters that a match has before its number or its word."""

# RE2 has no look-around, so a match includes the characters that delimit its number.
_START = r"(?:\A|[^\d.]|(?:\A|\D)\.|%2[02])"
_END = r"(?:\z|[^\d.]|\.0?(?:\z|\D))"
_MORE = r"(?:[ .()-]{0,3}\d)"
_ISSUER = r"(?:2[2-7]|[3-6]\d|81|9[45])\d\d"
_RESIDENT_ID = (
    r"[1-8]\d{5}[ -]?(?:19|20)\d\d[ -]?[01]\d[0-3]\d[ -]?\d{3}[\dXx]"
    r"|[1-8]\d{3}[ -]\d\d(?:19|20)[ -]\d\d[01]\d[ -][0-3]\d{3}[ -]\d[\dXx]"
)
_DELIMITED = (
    identity_numbers.CARD_ISSUERS.pattern,
    rf"{_ISSUER}(?:(?:[-]\d{{4}}){{3}}|(?:\.\d{{4}}){{3}}|\d\d[ -]\d{{13}})",
    r"4\d{3}[ -]\d{4}[ -]\d{4}[ -]\d",
    r"3[0689]\d\d[ -](?:\d{6}[ -]\d{4}|\d{4}[ -]\d{4}[ -]\d\d)",
    r"3[47]\d\d[ -](?:\d{6}[ -]\d{5}|\d{4}[ -]\d{4}[ -]\d{3})",
    rf"(?:(?:\+|00)?86[ -]?)?{phones.CHINESE_MOBILE}",
    r"\d{3}[-]\d\d[-]\d{4}",
    r"(?:(?:00)?1[.-])?(?:[(][2-9]\d\d[)][ -]?\d{3}[ .-]?|[2-9]\d\d(?:[-]\d{3}[-]|\.\d{3}\.))\d{4}",
    r"0[1-9]\d\d?[ -]?\d{3,4}[ -]?\d{4}",
)
# Seven digits after a plus, unless they are one signed decimal. Such a decimal is a value only with a label,
# or as an American number.
_INTERNATIONAL = "|".join(
    [
        r"\d{6}|\d{0,5}\.\d+(?:[ .()-]|[ .()-]?[(]|[)][ -])\d",
        *(rf"\d{{{n}}}(?:[ .()-]{{2,3}}|[ （）()-])\d{_MORE}{{{5 - n}}}" for n in range(6)),
    ]
)
_SHAPES = (
    rf"{_START}(?:{'|'.join(_DELIMITED)}){_END}",
    rf"(?:{_START}|[1-9]0?\.)(?:{_RESIDENT_ID})(?:\z|\D)",
    rf"[(]?\+(?:[1-9](?:{_INTERNATIONAL})|1\.\d{{10}}|1\d{{3}}\.\d{{7}})",
    rf"[(]\d{{3,4}}[)]{_MORE}{{7}}",
)
_SPACED_AMERICAN = rf"{_START}[2-9]\d\d \d{{3}} \d{{4}}{_END}"
# In one pattern with the shapes, the cards in a row of such groups would need more states than RE2 keeps.
_ROW_OF_GROUPS = r"\d{4}(?: \d{4}){3,}"
_GROUP = len("0000 ")
_SPACED_CARD = re.compile(r"([0-9]{4}(?: [0-9]{4}){3})( [0-9]{3}(?![0-9]))?")
_END_OF_A_CLASS = re.compile(r"[()-](?=\])")
_WIDER = {"-": "\u2012\u2013\u2014-", "(": "(（", ")": ")）"}

# After each of these, a numbered list's item may look like a decimal and still be a phone number.
_BEFORE_A_LIST_OF_PHONES = r"号码|\d\.1\d{10}[^!-~]*(?:\n[1-9]\d?\.|\\)"


class Range(NamedTuple):
    """A range of characters in which numbers that may be values start."""

    start: int
    end: int
    has_evidence: bool
    """Whether a label or a cue may apply. Otherwise only a shape that needs neither can be a value."""


@cache
def _shapes(is_strict: bool) -> linear.Locator:
    source = "|".join([*_SHAPES, *[_SPACED_AMERICAN] * is_strict])
    # A number is read with its long dashes and full-width parentheses made plain.
    source = _END_OF_A_CLASS.sub(lambda sign: _WIDER[sign[0]], source.replace("[ .()-]", "[ .（）()-]"))
    return linear.Locator(source)


@cache
def _evidence(is_strict: bool) -> linear.Locator:
    cues = phones.cue_hint(r"\d"), rf"\d{identity_numbers.CARD_AFTER}", _BEFORE_A_LIST_OF_PHONES
    words = labels.hint(*PERSONAL, after_short=r"(?:\z|[^a-mo-rt-z])")  # An n or an s may start a suffix.
    return linear.Locator("|".join([words, *cues, *[loose_labels.WORDS] * is_strict]))


@cache
def _rows_of_groups() -> linear.Locator:
    return linear.Locator(_ROW_OF_GROUPS)


def may_hold(raw: bytes, *, is_strict: bool) -> bool:
    """Returns whether this UTF-8, which may be encoded JSON, has a value's shape, a label or a cue."""
    return _shapes(is_strict).is_in(raw) or _evidence(is_strict).is_in(raw) or _rows_of_groups().is_in(raw)


def ranges_in(text: str, position: int, label: str, above: TablesAbove, *, is_strict: bool) -> list[Range]:
    """Returns the ranges from about `position` on, in the order in which they are to be read."""
    first = max(0, position - _LONGEST_LEAD_IN)
    ranges = list(_within_reach_of_evidence(text, label, is_strict))
    for delimiter, lines in above.items():
        if any(delimiter in _delimiters_with_a_personal_heading(line) for line in lines[:2]):
            ranges.append(Range(0, tables.end_of_table(text, 0, delimiter), True))
    ranges += (Range(each, each + 1, False) for each in _spaced_cards(text, first, is_strict))
    for found, _ in _shapes(is_strict).spans_in(text[first:], overlapping=True):
        ranges.append(Range(first + found, first + found + _LONGEST_LEAD_IN + 1, False))
    ranges.sort()
    # A range without evidence gives way to one with some, which is always the longer.
    next_evidence = len(text)
    for index in reversed(range(len(ranges))):
        start, end, has_evidence = ranges[index]
        if has_evidence:
            next_evidence = start
        elif end > next_evidence:
            ranges[index] = Range(start, next_evidence, False)
    return ranges


def _spaced_cards(text: str, first: int, is_strict: bool) -> Iterator[int]:
    """Yields the start of each card number that is written in groups of four.

    Only a strict scan takes four groups in the middle of a longer row for a card.
    """
    for start, end in _rows_of_groups().spans_in(text[first:], overlapping=False):
        starts: Sequence[int] = range(first + start, first + end - 3 * _GROUP, _GROUP)
        if len(starts) > 4 and not is_strict:  # The outermost groups may be parts of longer words.
            starts = *starts[:2], *starts[-2:]
        for each in starts:
            card = _SPACED_CARD.match(text, each)
            if card and any(identity_numbers.is_issued(part.replace(" ", "")) for part in {card[0], card[1]}):
                yield each


def _within_reach_of_evidence(text: str, label: str, is_strict: bool) -> Iterator[Range]:
    """Yields the ranges to which a label or a cue may apply.

    A word applies to the numbers near it, to a list that starts near it, and to the table that it heads.
    """
    line_end = -1
    ends_of_tables: dict[str, int] = {}
    for found, _ in _evidence(is_strict).spans_in(labelled := label + text, overlapping=True):
        if labels.labels_nothing(labelled, found):
            continue
        start = found - len(label)
        first = max(0, start)
        may_follow_its_number = text[first : first + 1].isdigit()
        end = tables.end_of_items(text, max(0, start + _LONGEST_LEAD_IN + NEAR)) + 1
        yield Range(start - LONGEST_NUMBER * may_follow_its_number, end, True)
        word = first + text.startswith("\n", first)  # A match may start with the end of the line before.
        if word > line_end and (line_end := text.find("\n", word) % (len(text) + 1)) < len(text):
            line = text[text.rfind("\n", 0, word) + 1 : line_end]
            for delimiter in _delimiters_with_a_personal_heading(line):
                if ends_of_tables.get(delimiter, 0) <= line_end:
                    ends_of_tables[delimiter] = tables.end_of_table(text, line_end + 1, delimiter)
                    yield Range(line_end, ends_of_tables[delimiter], True)


def _delimiters_with_a_personal_heading(line: str) -> Iterator[str]:
    for delimiter, cells in tables.as_headings(line):
        if any(labels.nearest(f"{cell}: ").mentioned & PERSONAL for cell in cells):
            yield delimiter

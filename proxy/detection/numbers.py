"""Finds phone numbers, national ids and payment cards by their shapes and by what stands around them.

A verdict depends only on the `FAR_BEHIND` characters before a position, the `LOOK_AHEAD` from it on, and its
table's heading. The libraries are imported at the first number that needs them: many sidecars never see one.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from proxy.detection import identity_numbers, labels, linear, loose_labels, number_ranges, phones
from proxy.detection.context import AFTER, Context, Source, Undecided
from proxy.detection.kinds import NO_TABLES, NUMBER_KINDS, Span, TablesAbove
from proxy.detection.pacing import pace
from proxy.detection.tables import Tables, may_be_an_item
from proxy.detection.vocabulary import PERSONAL, Topic

_LONGEST = number_ranges.LONGEST_NUMBER
LOOK_AHEAD = _LONGEST + AFTER
_LONG = 1024
"""The length from which a text that is still arriving may leave its last numbers for the next piece."""
_SHORT = 128
"""The length up to which reading every number costs less than finding those that may be values."""

# Prose is full of these characters, so they are folded only among digits.
_PLAIN = str.maketrans("（）\u2012\u2013\u2014", "()---")
_GAP = " .()（）\u2012\u2013\u2014-"
_MORE = f"(?:[{_GAP}]{{0,3}}[0-9])"
# This matches where a value may start. Near the end of a stream it may have fewer digits so far.
_CANDIDATE = re.compile(
    rf"[0-9+(（](?:(?<![0-9].)|(?<=%2[02].))(?=\+?{_MORE}{{6}}|\+?[0-9{_GAP}]{{0,{_LONGEST}}}+\Z)",
    re.DOTALL,
)
_SEPARATOR = r"(?:[ .-]?\(|\)[ .-]?|[ .-])"
_RUN = re.compile(rf"\(?\+?[0-9](?:{_SEPARATOR}?[0-9])*+")
# This matches a start that more text could still make a value, or stop from being one.
_UNFINISHED = re.compile(rf"\(?\+?(?:[0-9](?:{_SEPARATOR}?[0-9])*+(?:{_SEPARATOR}|[Xx]\.?)?)?")
_ISO_DATE = re.compile(r"(?:19|20)\d\d-[01]\d-[0-3]\d(?![0-9-])")
_LIKE_A_DATE = re.compile(r"\d{4}[\u2012-\u2014-]\d\d[\u2012-\u2014-]\d\d")
_LONE_DIGIT = re.compile(r"[1-9] ")
_IN_A_DECIMAL = re.compile(r"[0-9]\.\Z")
_NUMBER_OF_AN_ITEM = re.compile(r"(?<![0-9A-Za-z.])[1-9]\d?\.\Z")
# Chinese lists put no space after an item's number, which makes the item look like a decimal.
_LIST_OF_PHONES = re.compile(r"(?s:(?:电话|手机|号码|联系).*|\d\.1\d{10}\s*)\n[1-9]\d?\.\Z")
_LETTER_OR_DIGIT = re.compile(r"[0-9A-Za-z]")
_IN_HEX = re.compile(r"[0-9][A-Fa-f]*\Z")
_LETTER = re.compile(r"[A-Za-z]")


class _Shape(NamedTuple):
    """One way in which a kind of number is written, with the check that a match must pass."""

    kind: str
    alone: re.Pattern[str]
    """The pattern for the number where no letter follows it."""
    touching: re.Pattern[str]
    """The pattern for the number where a word may follow without a space."""
    length: Callable[[str, Context], int]
    """The check, which returns how many characters of a match are a value. True means all of them."""


def _shape(kind: str, source: str, length: Callable[[str, Context], int]) -> _Shape:
    letters = "A-Za-wyz" if kind == "phone" else "A-Za-z"  # An x starts an extension.
    alone, touching = (
        re.compile(rf"(?:{source})(?![0-9{each}]|(?<=\d)\.(?:[1-9]|0\d))", re.ASCII) for each in (letters, "")
    )
    return _Shape(kind, alone, touching, length)


_RESIDENT_IDS = (
    _shape("national_id", r"\d{6}[ -]?\d{4}[ -]?\d{4}[ -]?\d{3}[\dXx]", identity_numbers.resident_id),
    _shape("national_id", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d[\dXx]", identity_numbers.resident_id),
)
# The first shape that yields a value decides, so longer and checksummed shapes come first.
_SHAPES = (
    *_RESIDENT_IDS,
    _shape("card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d{1,3}|\d{6}[ -]\d{13}", identity_numbers.issued_card),
    _shape(
        "card",
        r"\d{13,19}|\d{4}([ .-])\d{4}\1\d{4}\1\d{4}|\d{4}([ -])\d{6}\2\d{4,5}",
        identity_numbers.issued_card,
    ),
    _shape("card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{1,3}", identity_numbers.issued_card),
    _shape("card", r"\d{12,19}|\d{4,8}(?:[ -]\d{3,13}){1,3}(?:[ -]\d{1,4})?", identity_numbers.labelled_card),
    _shape("phone", rf"(?:(?:\+|00)?86[ -]?)?{phones.CHINESE_MOBILE}", phones.chinese_mobile),
    _shape("phone", r"\+1[ .-]?\(?[2-9]\d\d\)?[ .-]?\d{3}[ .-]?\d{4}", phones.american_with_a_plus),
    _shape(
        "phone",
        r"(?:\(\+[1-9]\d{0,2}\)|\+[1-9]\d{0,2}(?:[ -]?\(\d{1,4}\))?)(?:[ .-]?\d){4,14}",
        phones.international,
    ),
    _shape("national_id", r"\d{3}-\d\d-\d{4}(?!-\d)|\d{3} ?\d\d ?\d{4}", identity_numbers.ssn),
    _shape(
        "phone",
        r"(?:(?:00)?1[.-])?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d([.-])\d{3}\1)\d{4}(?!-\d)",
        phones.punctuated,
    ),
    _shape("phone", r"(?:0[1-9]\d\d?|\(0[1-9]\d\d?\))[ -]?\d{3,4}[ -]?\d{4}", phones.chinese_landline),
    _shape("phone", r"[2-9]\d\d \d{3} \d{4}(?! ?\d)", phones.spaced_american),
    _shape("phone", r"00[1-9](?:[ -]?\d){7,14}", phones.dialled),
    _shape("phone", r"(?:1?[2-9]\d\d[ -]?\d{3}[ -]?\d{4}|0\d\d(?:[ -]?\d){7,9})(?!-\d)", phones.mentioned),
    _shape("phone", r"(?:\((?=\d{1,5}\)))?\d(?:(?:[ .-]| ?\(|\)[ -]?)?\d){6,13}", phones.national),
)
_NEEDING_EVIDENCE = (identity_numbers.labelled_card, phones.dialled, phones.mentioned, phones.national)
_SELF_EVIDENT = tuple(each for each in _SHAPES if each.length not in _NEEDING_EVIDENCE)
"""The shapes that need no label or cue. A new one must be added to `number_ranges` too."""

# These are found wherever a value needs no label or cue. Dates, timestamps and short ids match none.
UNLABELLED_HINTS = (
    rf"\d{_MORE}{{13}}|\+\d{_MORE}{{6}}|\d{{3}}[{_GAP}]{{1,2}}\d{{2,3}}[{_GAP}]?\d{{4}}",
    rf"(?:\A|\D|%2\d)(?:4{_MORE}{{12}}|0[1-9]{_MORE}{{8}}|(?:86)?1[3-9]\d{_MORE}{{8}}(?:\D|$))",
)
DIGITS_HINT = rf"\d{_MORE}{{6}}"
"""A pattern that matches every value, and many other numbers."""
_NINE_DIGITS = rf"\d{_MORE}{{8}}"
_CUE_HINTS = (phones.cue_hint(DIGITS_HINT), rf"\d{_MORE}{{11}}{identity_numbers.CARD_AFTER}")
# In one pattern with the other hints, these would need more states than RE2 keeps, and run 30 times slower.
_LABELLED_HINT = (
    rf"{labels.hint(*PERSONAL)}(?s:.*?){_NINE_DIGITS}|{labels.hint(Topic.PHONE)}(?s:.*?){DIGITS_HINT}"
    rf"|{labels.hint(Topic.CONTACT, Topic.CALL)}\D*{DIGITS_HINT}"
)
_LOOSE_HINT = rf"{loose_labels.HINT}(?:\D*{DIGITS_HINT}|(?s:.*?){_NINE_DIGITS})"
_finder_of = cache(linear.finder_of)


class Numbers:
    """The detector for phone numbers, national ids and payment cards."""

    kinds = NUMBER_KINDS
    hint = DIGITS_HINT
    unlabelled_hint = "|".join([*UNLABELLED_HINTS, *_CUE_HINTS])
    """A pattern that matches every text with a value that `may_hold_a_labelled_value` does not cover."""

    def __init__(self, *, is_strict: bool = False) -> None:
        """Makes the detector. With `is_strict`, no other label, code or unit counts against a value."""
        self._is_strict = is_strict

    def may_hold_a_labelled_value(self, raw: bytes) -> bool:
        return _finder_of(_LABELLED_HINT)(raw) or (self._is_strict and _finder_of(_LOOSE_HINT)(raw))

    def has_a_shape_or_evidence(self, raw: bytes) -> bool:
        """Returns whether the text has a value's shape, a label or a cue.

        This is a closer look than `unlabelled_hint`, which any row of numbers or long decimal matches.
        """
        return number_ranges.may_hold(raw, is_strict=self._is_strict)

    def skip(self, text: str, raw: bytes, position: int) -> int:
        return max(position, len(text) - LOOK_AHEAD)

    def scan(
        self, text: str, position: int, label: str, *, is_whole: bool, above: TablesAbove = NO_TABLES
    ) -> tuple[list[Span], int]:
        spans: list[Span] = []
        end_of_scan = len(text)
        if end_of_scan - position <= _SHORT and not _CANDIDATE.search(text, position):
            return spans, end_of_scan  # Most pieces of a stream end here.
        if not is_whole and len(text) - position > _LONG:
            end_of_scan = _outside_a_date(text, len(text) - LOOK_AHEAD)
        source = None
        for first, last, has_evidence in self._ranges(text, position, label, is_whole, above):
            if first >= end_of_scan:
                break
            if first > position:
                position = max(position, _outside_a_date(text, first))
            while candidate := _CANDIDATE.search(text, position, last + LOOK_AHEAD):
                if (start := candidate.start()) >= min(last, end_of_scan):
                    break
                pace.checkpoint()
                source = source or Source(text, label, is_whole, self._is_strict, Tables(text, above))
                try:
                    kind, end = self._read(source, start, _SHAPES if has_evidence else _SELF_EVIDENT)
                except Undecided:
                    return spans, start
                if kind:
                    spans.append(Span(start, end, kind))
                # A spaced number may run into a surer one, which the audit log must not miss.
                position = start + 1 if self._is_strict and kind and not text[start:end].isdigit() else end
        return spans, max(position, end_of_scan)

    def _ranges(
        self, text: str, position: int, label: str, is_whole: bool, above: TablesAbove
    ) -> Iterable[tuple[int, int, bool]]:
        """Returns where to read numbers. A short piece is read whole, since evidence is sought far back."""
        if len(text) - position <= (_SHORT if is_whole else _LONG):
            return ((position, len(text), True),)
        return number_ranges.ranges_in(text, position, label, above, is_strict=self._is_strict)

    def _read(self, source: Source, start: int, shapes: tuple[_Shape, ...]) -> tuple[str | None, int]:
        """Returns the kind of the value at `start`, if there is one, and the position at which to resume."""
        ahead = source.text[start : start + _LONGEST]
        ahead = ahead if ahead.isascii() else ahead.translate(_PLAIN)
        run = match[0] if (match := _RUN.match(ahead)) else ""
        may_grow = not source.is_whole and len(ahead) < _LONGEST and _UNFINISHED.fullmatch(ahead)
        if may_grow and not _LONE_DIGIT.fullmatch(ahead):
            raise Undecided
        if len(run) < 7 and not may_grow:
            return None, start + 1
        if date := _ISO_DATE.match(run):
            return None, start + date.end()
        context = Context(source, start, run)
        if _LONE_DIGIT.match(ahead):  # A lone digit, as in "in 3 days", must not wait for the next word.
            # Whether it continues a list, and so has that list's label, depends on digits still to come.
            if not (phones.is_announced(context) or (may_grow and may_be_an_item(context.before))):
                return None, start + 1
            if may_grow:
                raise Undecided
        shapes = shapes if ahead[0] == "(" else _shapes_after(context, ahead, shapes)
        is_touching = bool(shapes) and _LETTER.match(ahead, len(run)) and _may_touch_a_word(context, len(run))
        for kind, alone, touching, length_of in shapes:
            found = (touching if is_touching else alone).match(ahead)
            if found and (length := length_of(found[0], context)):
                written = found[0] if length is True else found[0][:length]
                is_a_service = kind == "phone" and not self._is_strict and phones.is_a_service(written)
                return None if is_a_service else kind, start + len(written)
        return None, start + 1


def _outside_a_date(text: str, position: int) -> int:
    """Returns the start of the ISO date that `position` is in, or else itself. A date is skipped whole."""
    date = _LIKE_A_DATE.search(text, max(0, position - 9), position + 9)
    return date.start() if date else position


def _shapes_after(context: Context, ahead: str, shapes: tuple[_Shape, ...]) -> tuple[_Shape, ...]:
    """Returns those of the shapes that a value can have here. Inside a word or a decimal, few or none can."""
    before = context.before
    if _IN_A_DECIMAL.search(before[-2:]):
        if _LIST_OF_PHONES.search(before):
            return shapes
        return _RESIDENT_IDS if _NUMBER_OF_AN_ITEM.search(before[-4:]) else ()
    if before.endswith("%") and ahead.startswith(("20", "22")) and not context.is_strict:
        return ()
    if not _LETTER_OR_DIGIT.match(before[-1:]):
        return shapes
    if not _IN_HEX.search(before[-8:]) and context.may_be_labelled and context.label.direct in PERSONAL:
        return shapes
    if loose_labels.touches_its_value(before):
        return shapes if context.is_strict else _RESIDENT_IDS
    return ()


def _may_touch_a_word(context: Context, length: int) -> bool:
    if context.may_be_labelled and not PERSONAL.isdisjoint(context.label.in_clause):
        return not context.has_a_unit(length)
    after = context.after(length)
    return phones.starts_with_a_cue(after) or identity_numbers.starts_with_a_cue(after)

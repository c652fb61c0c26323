"""Extracts a PDF page's text, and marks what only position and size say: superscripts and struck-out text.

pypdf joins neighbouring strings whatever their height. So a first pass notes where each string is drawn,
and, if any stands out, a second pass has pypdf report the text in pieces that end at those strings.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Literal, NamedTuple

from pypdf import PageObject, Transformation
from pypdf.errors import PyPdfError
from pypdf.generic import ContentStream, NameObject

from proxy.apps.knowledge import notation

_SHOWING = (b"Tj", b"TJ", b"'", b'"')
_SMALLER = 0.9
_MAX_RULES = 2000
"""The most horizontal lines that are examined. A page with more is a drawing."""


class _Rule(NamedTuple):
    """A thin horizontal line."""

    left: float
    right: float
    y: float


@dataclass(slots=True)
class _String:
    """The position at which one operator draws its text, in the page's coordinates."""

    operands: list[Any]
    font: list[Any]
    x: float
    y: float
    size: float
    rise: float
    style: Literal["raised", "lowered"] | _Rule | None = None
    """The string's emphasis. A rule here is the line that strikes it out."""
    is_apart: bool = False
    """Whether the string cannot continue a number in the string before it."""


class _Pass:
    """One extraction of a page, with the strings and rules that it draws, in their order."""

    def __init__(self, page: PageObject) -> None:
        self.strings: list[_String] = []
        self.rules: list[_Rule] = []
        self.pieces: list[tuple[str, range]] = []
        """Each text that pypdf reported, with the positions of the strings that it came from."""
        self._font: list[Any] = []
        self._rise = 0.0
        self._saved: list[tuple[list[Any], float]] = []
        self._pen = (0.0, 0.0)
        self.text = page.extract_text(visitor_operand_after=self._operator, visitor_text=self._piece)

    def _piece(self, text: str, *_: Any) -> None:
        self.pieces.append((text, range(self.pieces[-1][1].stop if self.pieces else 0, len(self.strings))))

    def _operator(self, operator: bytes, operands: list[Any], page: list[float], text: list[float]) -> None:
        numbers = [float(each) for each in operands if isinstance(each, int | float)]
        if operator in _SHOWING:
            self._show(operands, Transformation(_matrix(text)).transform(Transformation(_matrix(page))).ctm)
        elif operator == b"Tf" and numbers:
            self._font = [operands[0], operands[-1]] if isinstance(operands[-1], int | float) else []
        elif operator == b"Ts" and numbers:
            self._rise = numbers[0]
        elif operator == b"q":
            self._saved.append((self._font, self._rise))
        elif operator == b"Q" and self._saved:
            self._font, self._rise = self._saved.pop()
        elif (operator, len(numbers)) in ((b"m", 2), (b"l", 2), (b"re", 4)):
            self._draw(operator, numbers, Transformation(_matrix(page)))

    def _show(self, operands: list[Any], matrix: tuple[float, ...]) -> None:
        across, slant, _, up, x, y = matrix
        is_upright = across > 0 and math.isclose(slant, 0, abs_tol=1e-6) and bool(self._font)
        size = abs(float(self._font[1]) * up) if is_upright else 0.0
        self.strings.append(_String(operands, self._font, x, y + self._rise * up, size, self._rise))

    def _draw(self, operator: bytes, numbers: list[float], matrix: Transformation) -> None:
        start = end = matrix.apply_on((numbers[0], numbers[1]))
        if operator == b"re":
            end = matrix.apply_on((numbers[0] + numbers[2], numbers[1] + numbers[3]))
        elif operator == b"l":
            start = self._pen
        self._pen = end
        if abs(end[1] - start[1]) < min(4, abs(end[0] - start[0]) / 3):
            self.rules.append(_Rule(min(start[0], end[0]), max(start[0], end[0]), (start[1] + end[1]) / 2))


def _matrix(numbers: list[float]) -> tuple[float, float, float, float, float, float]:
    a, b, c, d, e, f = numbers
    return a, b, c, d, e, f


def text_of(page: PageObject) -> str:
    """Returns the page's text with its marks, or without them if the page is too damaged for that."""
    try:
        return _marked_text_of(page)
    except (PyPdfError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        return page.extract_text()  # Plain extraction tolerates more damage.


def _marked_text_of(page: PageObject) -> str:
    if (given := page.get_contents()) is None:
        return ""
    # Parsed once, so that both passes see the same operands.
    content = page[NameObject("/Contents")] = ContentStream(given, page.pdf, "bytes")
    first = _Pass(page)
    strings = first.strings
    _find_scripts(strings)
    drawn = first.rules if len(first.rules) <= _MAX_RULES else []
    _find_struck(strings, [*drawn, *islice(_annotated_rules(page), _MAX_RULES)])
    changes = (after for before, after in pairwise(strings) if after.style != before.style or after.is_apart)
    fonts = {id(each.operands): each.font for each in changes if each.font}
    if not fonts and not any(each.style for each in strings):
        return first.text
    operations = []
    for operands, operator in content.operations:
        if id(operands) in fonts:  # pypdf ends a piece wherever a font is set.
            operations.append((fonts[id(operands)], b"Tf"))
        operations.append((operands, operator))
    content.operations = operations
    second = _Pass(page)
    is_whole = (
        len(second.strings) == len(strings) and "".join(text for text, _ in second.pieces) == second.text
    )
    return _marked(second.pieces, strings) if is_whole else first.text


def _annotated_rules(page: PageObject) -> Iterator[_Rule]:
    """Yields the lines of the strike-outs that were added as comments, which are not in the page's content.

    Each has a box around a line of text, descenders included, so its middle is where a rule would be.
    """
    for annotation in (each.get_object() for each in page.annotations or ()):
        if isinstance(annotation, dict) and annotation.get("/Subtype") == "/StrikeOut":
            corners = list(map(float, annotation["/QuadPoints"])) if "/QuadPoints" in annotation else []
            for start in range(0, len(corners) - 7, 8):
                across, up = corners[start : start + 8 : 2], corners[start + 1 : start + 8 : 2]
                yield _Rule(min(across), max(across), (min(up) + max(up)) / 2)


def _script_of(string: _String, base: _String) -> Literal["raised", "lowered"] | None:
    if not 0 < string.size <= base.size * _SMALLER:
        return None
    height = (string.y - base.y) / base.size
    return "raised" if 0.15 < height < 0.8 else "lowered" if -0.45 < height < -0.08 else None


def _find_scripts(strings: list[_String]) -> None:
    """Compares each string with the ordinary one before it, and a note's leading mark with the one after."""
    for order in (strings, strings[::-1]):
        base = None
        for string in order:
            if string.rise:
                string.style = "raised" if string.rise > 0 else "lowered"
            elif base and not string.style:
                string.style = _script_of(string, base)
            base = base if string.style else string
    for before, after in pairwise(strings):
        if abs(after.y - before.y) < before.size:
            is_resized = min(before.size, after.size) <= max(before.size, after.size) * _SMALLER
            after.is_apart = is_resized or after.x < before.x - before.size


def _find_struck(strings: list[_String], rules: list[_Rule]) -> None:
    """Marks the strings that a rule strikes out: the one where it starts at half height, and those after."""
    rules, rule = sorted(rules, key=lambda each: each.y), None
    heights = [each.y for each in rules]
    for string in strings:
        margin = string.size / 4
        low, high = (bisect(heights, string.y + share * string.size) for share in (0.18, 0.5))
        crossing = (
            each
            for each in rules[low:high]
            if abs(each.left - string.x) < margin
            or (each is rule and each.left < string.x < each.right - margin)
        )
        rule = next(crossing, None)
        string.style = string.style or rule


def _marked(pieces: list[tuple[str, range]], strings: list[_String]) -> str:
    runs: list[tuple[str, _String | None]] = []
    for text, positions in pieces:
        own = [strings[position] for position in positions]
        string = own[0] if own and all(each.style == own[0].style for each in own) else None
        last = runs[-1][1] if runs else None
        if string and last and string.style and string.style == last.style:
            runs[-1] = (runs[-1][0] + text, last)
        elif text:
            runs.append((text, string))
    written = [""]
    for (text, string), (after, _) in pairwise([*runs, ("", None)]):
        written.append(_notated(written[-1], text, after, string) if string else text)
    return "".join(written)


def _notated(before: str, text: str, after: str, string: _String) -> str:
    if isinstance(rule := string.style, _Rule):
        # Widths are not known. A rule that is far too short or long for the text strikes out something else.
        fits = 0.3 < (rule.right - rule.left) / (string.size * max(1, len(text.strip()))) < 1.1
        line, end = text.rstrip(), text[len(text.rstrip()) :]
        return notation.struck_out(before, line, end + after) + end if fits else text
    # Small text that touches nothing may be another column, and changes no word.
    touches = (before[-1:].strip() and text[:1].strip()) or (text[-1:].strip() and after[:1].strip())
    if string.style and touches:
        return (notation.superscript if string.style == "raised" else notation.subscript)(before, text, after)
    return f" {text}" if string.is_apart and before[-1:].isdecimal() and text[:1].isdecimal() else text

"""Phone numbers, national ids and payment cards.

A verdict depends only on the `LOOK_BEHIND` characters before a position and the `LOOK_AHEAD` from
it on. The libraries are imported at the first number that needs them: many sidecars never see one.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from proxy.redaction import labels
from proxy.redaction.kinds import LOOK_BEHIND, NUMBER_KINDS, Span

LOOK_AHEAD = 48

# Prose is full of these, so they are read as plain only among digits.
_PLAIN = str.maketrans("（）\u2012\u2013\u2014", "()---")
_GAP = " .()（）\u2012\u2013\u2014-"
_MORE = f"(?:[{_GAP}]{{0,3}}[0-9])"
# Where a value may start. Near the end of a stream's text it may have fewer digits so far.
_CANDIDATE = re.compile(
    rf"[0-9+(（](?:(?<![0-9].)|(?<=%2[02].))(?=\+?{_MORE}{{6}}|\+?[0-9{_GAP}]{{0,{LOOK_AHEAD}}}+\Z)",
    re.DOTALL,
)
# The start of something that more text could still make a value, or stop being one.
_UNFINISHED = re.compile(
    r"\+(?:\d(?:[\d().-]| (?! ))*)?"
    r"|\(\+?(?:\d{1,5}(?:\)(?:[\d.-]| (?! ))*)?)?"
    r"|\d+[Xx]?|\d{10,12}(?:[元次字]| [A-Za-z]{1,7})"
    r"|(?:(?:86|\d{3,})[ .-]|1[.-])(?:\d[ .-]?)*[Xx]?|(?:1[.-]|00\d+ )\([\d)]*(?:[\d.-]| (?! ))*",
    re.ASCII,
)
_UNFINISHED_IF_NAMED = re.compile(r"[\d(](?:[\d().-]| (?! ))*", re.ASCII)
_INSIDE_A_TOKEN = re.compile(r"(?:[0-9A-Za-z]|[0-9]\.)\Z")
_AFTER_A_HYPHEN = re.compile(r"[0-9A-Za-z]-\Z")
_NOT_A_SYMBOL = re.compile(r"[^\dX]")
_END_OF_A_GROUP = re.compile(r"\d(?!\d)")
_CARD_ISSUERS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|(?:30[0-5]|3[689]\d)\d{11}"  # Diners Club
    r"|35(?:2[89]|[3-8]\d)\d{12}"  # JCB
    r"|(?:6011|64[4-9]\d|65\d\d)\d{12}"  # Discover
    r"|62\d{14,17}|81\d{14}|(?:60|9[45])\d{17}"  # UnionPay, and older Chinese debit cards
)
# stdnum would also ask for a county in its list, which lacks some that issued ids.
_RESIDENT_ID = re.compile(r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dX]")
# stdnum would also pass over the numbers that advertisements have used, which are somebody's.
_SSN = re.compile(r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_NOT_A_PHONE = re.compile(
    r"\+?(?:19|20)\d\d([./-]?)[01]\d\1[0-3]\d(?!\d)|\+?\d+\.\d+\Z|\d+(?:\.\d{1,3}){3}\Z"
)
_TELLING_FORM = re.compile(r"\(?\+|\d{4} \d{4}|1\d\d \d{4}")
_QUANTITY = re.compile(
    r"\d{10,12}(?:元(?![旦宵月先女])|次(?![日卡])|字节"
    r"| (?:bytes|bits|ms|ns|tokens|rows|views|dollars|yuan|USD|RMB|CNY)\b)",
    re.ASCII,
)
_NUMBER_OF_AN_ITEM = re.compile(r"(?<![0-9A-Za-z.])[1-9]\d?\.\Z")
_ROUND_GAIN = re.compile(r"\+(?:\d{4,}0{5}|\d{3,6}000)\Z")


def _symbols(written: str) -> str:
    return _NOT_A_SYMBOL.sub("", written.upper())


def _is_card(written: str, before: str) -> bool:
    if not _CARD_ISSUERS.fullmatch(digits := _symbols(written)):
        return False
    from stdnum import luhn

    return luhn.is_valid(digits)


def _is_resident_id(written: str, before: str) -> bool:
    if not _RESIDENT_ID.fullmatch(symbols := _symbols(written)):
        return False
    from stdnum.cn import ric

    return ric.calc_check_digit(symbols) == symbols[-1]


def _is_ssn(written: str, before: str) -> bool:
    is_plain = "-" in written and _stands_alone(written, before)
    return bool(_SSN.fullmatch(_symbols(written))) and (is_plain or labels.mentions_an_ssn(before))


def _stands_alone(written: str, before: str) -> bool:
    return not _AFTER_A_HYPHEN.search(before[-2:])


def _is_chinese_landline(written: str, before: str) -> bool:
    return _stands_alone(written, before) and _plausibility(written, "CN") == 2


def _is_spaced_american(written: str, before: str) -> bool:
    """Three columns of a table look the same, but have more beside them."""
    return not before.rstrip(" ")[-1:].isdigit() and _plausibility(written, "US") == 2


def _dialled_length(written: str, before: str) -> int:
    """00 stands for the plus."""
    length = labels.mentions_a_phone(before) and _international_length(f"+{written[2:]}", before)
    return length and length + 1


def _always(written: str, before: str) -> bool:
    return True


def _is_named_phone(written: str, before: str) -> bool:
    return not _NOT_A_PHONE.match(written) and labels.names_a_phone(before)


def _plausibility(written: str, region: str | None = None) -> int:
    """2 for a number in a range that is in use, 1 for one of a length that its country has."""
    import phonenumbers

    try:
        number = phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return 0
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return 0
    return 1 + phonenumbers.is_valid_number(number)


def _international_length(written: str, before: str) -> int:
    """Another number may follow after a space, so each shorter reading is tried too."""
    if (_NOT_A_PHONE.match(written) or _ROUND_GAIN.match(written)) and not labels.names_a_phone(before):
        return 0
    if len(_symbols(written)) < 7:
        return 0
    ends = [each.end() for each in _END_OF_A_GROUP.finditer(written)]
    possible = 0
    for end in [end for end in reversed(ends) if len(_symbols(written[:end])) >= 7]:
        plausibility = _plausibility(written[:end])
        if plausibility == 2:
            return end
        possible = possible or end * plausibility
    is_typed_as_a_phone = len(_symbols(written)) >= 11 or (len(ends) > 1 and len(_symbols(written)) >= 9)
    return (possible or len(written)) if labels.mentions_a_phone(before) else possible * is_typed_as_a_phone


class _Shape(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    length: Callable[[str, str], int]
    """Given the match and the text before it, how much of it is a value. True means all."""


def _shape(kind: str, source: str, length: Callable[[str, str], int]) -> _Shape:
    letters = "A-Za-wyz" if kind == "phone" else "A-Za-z"  # An x starts an extension.
    return _Shape(kind, re.compile(rf"(?:{source})(?![0-9{letters}]|(?<=\d)\.\d)", re.ASCII), length)


_CHINESE_MOBILE = r"1[3-9]\d(?:[ -]?\d{4}[ -]?\d{4}|\.\d{4}\.\d{4}|[ -]\d{3}[ -]\d{5}|\d[ -]\d{3}[ -]\d{4})"

# The first that fits decides, so the longer and the checksummed come first.
_SHAPES = (
    _shape("national_id", r"\d{6}[ -]?\d{4}[ -]?\d{4}[ -]?\d{3}[\dXx]", _is_resident_id),
    _shape("national_id", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d[\dXx]", _is_resident_id),
    _shape("card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d{1,3}|\d{6}[ -]\d{13}", _is_card),
    _shape("card", r"\d{13,19}|\d{4}([ .-])\d{4}\1\d{4}\1\d{4}|\d{4}([ -])\d{6}\2\d{4,5}", _is_card),
    _shape("card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{1,3}", _is_card),
    _shape("phone", rf"(?:(?:\+|00)?86[ -]?)?{_CHINESE_MOBILE}", _always),
    _shape("phone", r"\+1[ .-]?\(?[2-9]\d\d\)?[ .-]?\d{3}[ .-]?\d{4}", _always),
    _shape(
        "phone",
        r"(?:\(\+[1-9]\d{0,2}\)|\+[1-9]\d{0,2}(?:[ -]?\(\d{1,4}\))?)(?:[ .-]?\d){4,14}",
        _international_length,
    ),
    _shape("national_id", r"\d{3}-\d\d-\d{4}(?!-\d)|\d{3} ?\d\d ?\d{4}", _is_ssn),
    _shape(
        "phone",
        r"(?:1[.-])?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d([.-])\d{3}\1)\d{4}(?!-\d)",
        _stands_alone,
    ),
    _shape("phone", r"(?:0[1-9]\d\d?|\(0[1-9]\d\d?\))[ -]?\d{3,4}[ -]?\d{4}", _is_chinese_landline),
    _shape("phone", r"[2-9]\d\d \d{3} \d{4}(?! ?\d)", _is_spaced_american),
    _shape("phone", r"00[1-9](?:[ -]?\d){7,14}", _dialled_length),
    _shape(
        "phone",
        r"(?:1?[2-9]\d\d[ -]?\d{3}[ -]?\d{4}|0\d\d(?:[ -]?\d){7,9})(?!-\d)",
        lambda _, before: labels.mentions_a_phone(before),
    ),
    _shape("phone", r"\(?\d(?:(?:[ .-]| ?\(|\)[ -]?)?\d){6,13}", _is_named_phone),
)
# A hint is found wherever a shape gives a value. Dates, timestamps and short ids match none.
UNLABELLED_HINTS = (
    rf"\d{_MORE}{{13}}|\+\d{_MORE}{{6}}|\d{{3}}[{_GAP}]{{1,2}}\d{{2,3}}[{_GAP}]?\d{{4}}",
    rf"(?:\A|\D|%2\d)(?:4{_MORE}{{12}}|0[1-9]{_MORE}{{8}}|(?:86)?1[3-9]\d{_MORE}{{8}}(?:\D|$))",
)
_LABELLED_HINT = rf"{labels.HINT}(?:\D*\d{_MORE}{{6}}|(?s:.*?)\d{_MORE}{{8}})"


class Numbers:
    kinds = NUMBER_KINDS
    hint = "|".join([*UNLABELLED_HINTS, _LABELLED_HINT])

    def __init__(self, *, heeds_labels: bool = True) -> None:
        """With `heeds_labels`, what is called an order number or the like is taken for one."""
        self._heeds_labels = heeds_labels

    def skip(self, text: str, raw: bytes, position: int) -> int:
        return max(position, len(text) - LOOK_AHEAD)

    def scan(self, text: str, position: int, label: str, *, is_whole: bool) -> tuple[list[Span], int]:
        spans: list[Span] = []
        while candidate := _CANDIDATE.search(text, position):
            start = candidate.start()
            position = start + 1
            before = (
                (label + text[:start])[-LOOK_BEHIND:]
                if start < LOOK_BEHIND
                else text[start - LOOK_BEHIND : start]
            )
            is_inside = text[start] not in "(（" and _is_inside_a_token(before)
            if is_inside and not _NUMBER_OF_AN_ITEM.search(before[-4:]):
                continue
            ahead = text[start : start + LOOK_AHEAD].translate(_PLAIN)
            if not is_whole and len(ahead) < LOOK_AHEAD and _is_unfinished(ahead, before):
                return spans, start
            if span := _found_at(start, ahead, before):
                written = ahead[: span.end - start]
                # A date and a check character say more than a label, or than the look of a decimal.
                is_certain = span.kind == "national_id" and _is_resident_id(written, before)
                is_another = is_inside or (self._heeds_labels and _is_another_number(written, ahead, before))
                if is_certain or not is_another:
                    spans.append(span)
                position = span.end
        return spans, len(text)


def _is_inside_a_token(before: str) -> bool:
    return bool(_INSIDE_A_TOKEN.search(before[-2:])) and not labels.may_touch_its_value(before)


def _is_unfinished(ahead: str, before: str) -> bool:
    if _UNFINISHED.fullmatch(ahead):
        return True
    return bool(_UNFINISHED_IF_NAMED.fullmatch(ahead)) and labels.names_a_phone(before)


def _is_another_number(written: str, ahead: str, before: str) -> bool:
    """A plus, or a card's or a mobile's own grouping, says more than a label."""
    if _QUANTITY.match(ahead) and not labels.names_a_phone(before):
        return True
    return not _TELLING_FORM.match(written) and labels.names_another_number(before, len(written))


def _found_at(start: int, ahead: str, before: str) -> Span | None:
    for kind, pattern, length_of in _SHAPES:
        if (match := pattern.match(ahead)) and (length := length_of(match[0], before)):
            return Span(start, start + (match.end() if length is True else length), kind)
    return None

"""Recognises a phone number, national id or payment card at one position of a text.

A verdict depends only on the `LOOK_BEHIND` characters before the position and the `LOOK_AHEAD`
from it on. So scanning is linear, and a stream gives the same result wherever it is cut.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

Kind = Literal["phone", "national_id", "card"]
KINDS: tuple[Kind, ...] = ("phone", "national_id", "card")

LOOK_BEHIND = 32
LOOK_AHEAD = 48

_INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\u00ad"
_SPACES = "\u3000\u00a0\u2009\u202f"
_HYPHENS = "\u2010\u2011\u2012\u2013\u2014\u2212"
_FOLD = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # Full-width ASCII.
    | dict.fromkeys(_SPACES, " ")
    | dict.fromkeys(_HYPHENS, "-")
    | dict.fromkeys(_INVISIBLE)
)

_DIGIT = "0-9０-９"
_GAP = f" .()．（）－{_SPACES}{_HYPHENS}{_INVISIBLE}\\-"
# Every value has at least nine digits. Text without such a run is never looked at more closely.
_EIGHT_MORE = f"(?:[{_GAP}]{{0,3}}+[{_DIGIT}]){{8}}"
_LONG_NUMBER = re.compile(f"[{_DIGIT}]{_EIGHT_MORE}")
# A full-width digit ends in one of these bytes. A dash may too, which only errs towards a closer look.
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789" + bytes(range(0x90, 0x9A)), b"0" * 19)
_MAY_BE_IN_A_GAP = bytes(set(f"{_GAP}０".replace("\\", "").encode()) - set(range(0x90, 0x9A)))
# Where a value may start. Near the end of a stream's text it may have fewer digits so far.
CANDIDATE = re.compile(
    f"[{_DIGIT}+＋(（](?<![{_DIGIT}].)(?=[+＋]?{_EIGHT_MORE}|[+＋]?[{_DIGIT}{_GAP}]{{0,{LOOK_AHEAD}}}+\\Z)",
    re.DOTALL,
)

# The start of something that more text could still make a value, or stop being one.
_UNFINISHED = re.compile(
    r"\+(?:\d(?:[\d().-]| (?! ))*)?"
    r"|\(\+?(?:\d{1,3}(?:\)(?:[\d.-]| (?! ))*)?)?"
    r"|\d+[Xx]?"
    r"|(?:86|\d{3,})[ .-](?:\d[ .-]?)*[Xx]?",
    re.ASCII,
)
# A backslash escape, as in the `\n` of JSON text, is a boundary although it ends in a letter.
_INSIDE_A_TOKEN = re.compile(r"(?:[0-9A-Za-z](?<!\\[nrt])|[0-9]\.)\Z")
_AFTER_A_HYPHEN = re.compile(r"[0-9A-Za-z]-\Z")
_PHONE_WORD = re.compile(
    r"(?i:(?<!i)phone|mobile|whatsapp|(?<![a-z])(?:tel|cell|call|dial|fax|sms)(?![a-z]))|电话|手机|致电|拨打|電話|手機"
)
_OTHER_NUMBER_WORD = re.compile(r"(?i:order|ticket|invoice|serial)|单号|订单|编号|工单")
_SSN_WORD = re.compile(r"(?i:(?<![a-z])ssn|social security)|社会安全|社保号")
_LETTER_LABEL = re.compile(r"(?i:(?<![a-z])(?:tel|phone|mobile|vx|wx|wechat|ssn|id|card))\Z")
# Chinese lists put no space after an item's number, which makes the item look like a decimal.
_LIST_OF_PHONES = re.compile(r"(?s:(?:电话|手机|号码|联系).*|\d\.1\d{10}\s*)\n[1-9]\d?\.\Z")

_CARD_ISSUERS = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    r"|3[47]\d{13}"  # American Express
    r"|(?:30[0-5]|3[689]\d)\d{11}"  # Diners Club
    r"|35(?:2[89]|[3-8]\d)\d{12}"  # JCB
    r"|(?:6011|64[4-9]\d|65\d\d)\d{12}"  # Discover
    r"|62\d{14,17}|81\d{14}|(?:60|9[45])\d{17}"  # UnionPay, and older Chinese debit cards
)
_RESIDENT_ID = re.compile(r"[1-8]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dX]")
_SSN = re.compile(r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_NOT_A_SYMBOL = re.compile(r"[^\dX]")


def _is_card(digits: str, before: str) -> bool:
    if not _CARD_ISSUERS.fullmatch(digits):
        return False
    doubled = sum(sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _is_resident_id(symbols: str, before: str) -> bool:
    """The check character is ISO 7064 MOD 11-2, as GB 11643 prescribes."""
    if not _RESIDENT_ID.fullmatch(symbols):
        return False
    values = (10 if symbol == "X" else int(symbol) for symbol in reversed(symbols))
    return sum(value << position for position, value in enumerate(values)) % 11 == 1


def _is_ssn(digits: str, before: str) -> bool:
    return bool(_SSN.fullmatch(digits)) and bool(
        _SSN_WORD.search(before) or not _AFTER_A_HYPHEN.search(before)
    )


def _is_labelled_ssn(digits: str, before: str) -> bool:
    return bool(_SSN.fullmatch(digits) and _SSN_WORD.search(before))


def _is_labelled_phone(digits: str, before: str) -> bool:
    *labelled, since = _PHONE_WORD.split(before)
    return bool(labelled) and not _OTHER_NUMBER_WORD.search(since)


def _is_international(digits: str, before: str) -> bool:
    return 9 <= len(digits) <= 15


def _is_not_a_part_number(digits: str, before: str) -> bool:
    return not _AFTER_A_HYPHEN.search(before.removesuffix("1-"))


def _always(digits: str, before: str) -> bool:
    return True


class _Detector(NamedTuple):
    kind: Kind
    shape: re.Pattern[str]
    confirms: Callable[[str, str], bool]


def _detector(kind: Kind, shape: str, confirms: Callable[[str, str], bool] = _always) -> _Detector:
    letters = "A-Za-wyz" if kind == "phone" else "A-Za-z"  # An x starts an extension.
    return _Detector(kind, re.compile(rf"(?:{shape})(?![0-9{letters}]|(?<=\d)\.\d)", re.ASCII), confirms)


_CHINESE_MOBILE = r"1[3-9]\d(?:[ -]?\d{4}[ -]?\d{4}|\.\d{4}\.\d{4}|[ -]\d{3}[ -]\d{5}|\d[ -]\d{3}[ -]\d{4})"

# The first that fits decides, so the longer and the checksummed come first.
_DETECTORS = (
    _detector("national_id", r"\d{6}[ -]?\d{4}[ -]?\d{4}[ -]?\d{3}[\dXx]", _is_resident_id),
    _detector("card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d{1,3}|\d{6}[ -]\d{13}", _is_card),
    _detector("card", r"\d{13,19}|\d{4}([ .-])\d{4}\1\d{4}\1\d{4}|\d{4}([ -])\d{6}\2\d{4,5}", _is_card),
    _detector("phone", rf"(?:(?:\+|00)?86[ -]?)?{_CHINESE_MOBILE}"),
    _detector("phone", r"\+1[ .-]?\(?[2-9]\d\d\)?[ .-]?\d{3}[ .-]?\d{4}"),
    _detector(
        "phone",
        # Not a date in a diff, and not a round gain such as +250000000.
        r"\+(?!20\d\d-\d\d-\d\d|\d{4,}0{5}(?!\d))[2-9]"
        r"(?:(?:[ -]?\d){8,14}|\d{0,2}[ -]?\(\d{1,4}\)(?:[ -]?\d){5,11}|\d{0,2}(?:\.\d{1,4}){3,5})",
        _is_international,
    ),
    _detector("phone", r"\(\+[1-9]\d{0,2}\)(?:[ -]?\d){7,12}", _is_international),
    _detector("national_id", r"\d{3}-\d\d-\d{4}(?!-\d)", _is_ssn),
    _detector("national_id", r"\d{3} ?\d\d ?\d{4}", _is_labelled_ssn),
    _detector(
        "phone",
        r"(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]?|[2-9]\d\d([.-])\d{3}\1)\d{4}(?!-\d)",
        _is_not_a_part_number,
    ),
    _detector("phone", r"1?[2-9]\d\d[ -]?\d{3}[ -]?\d{4}|0\d\d(?:[ -]?\d){7,9}", _is_labelled_phone),
)


class Found(NamedTuple):
    kind: Kind
    symbols: int
    """How many digits and check characters it has, whatever stands between them."""


def may_hold_a_value(text: str) -> bool:
    return may_hold_a_value_in(text.encode(errors="surrogatepass"))


def may_hold_a_value_in(utf8: bytes) -> bool:
    """A look at the bytes clears nearly all text, ten times as fast as the pattern."""
    if b"0" * 9 not in utf8.translate(_DIGITS_AS_ZERO, _MAY_BE_IN_A_GAP):
        return False
    return _LONG_NUMBER.search(utf8.decode(errors="surrogatepass")) is not None


def is_symbol(character: str) -> bool:
    return character.translate(_FOLD) in tuple("0123456789Xx")


def is_unfinished(text: str, position: int) -> bool:
    """Whether the verdict at `position` must wait for text that has not come yet."""
    return (
        len(text) - position < LOOK_AHEAD
        and _UNFINISHED.fullmatch(text[position:].translate(_FOLD)) is not None
        and _text_before(text, position) is not None
    )


def find_at(text: str, position: int) -> Found | None:
    before = _text_before(text, position)
    if before is None:
        return None
    ahead = text[position : position + LOOK_AHEAD].translate(_FOLD)
    for kind, shape, confirms in _DETECTORS:
        if match := shape.match(ahead):
            symbols = _NOT_A_SYMBOL.sub("", match[0].upper())
            if confirms(symbols, before):
                return Found(kind, len(symbols))
    return None


def _text_before(text: str, position: int) -> str | None:
    """None where no value can start: inside a word, an identifier or a decimal."""
    before = text[max(0, position - LOOK_BEHIND) : position].translate(_FOLD)
    inside = text[position] not in "(（" and _INSIDE_A_TOKEN.search(before[-3:])
    return None if inside and not (_LETTER_LABEL.search(before) or _LIST_OF_PHONES.search(before)) else before

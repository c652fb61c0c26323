"""Decides whether digits in the shape of a payment card or a national id really are one.

Each check takes the number as it is written, and returns how many of its characters are a value. True means
all of them.
"""

import re

from proxy.detection import loose_labels
from proxy.detection.context import Context
from proxy.detection.vocabulary import Topic

CARD_AFTER = (
    r"(?i:[ (（-]{0,3}(?:visa|mastercard|amex|maestro|exp|cv[cv]|card\)| ?is (?:my|the) (?:[a-z]+ )?card))"
)
"""A pattern for a cue that follows a card number. `re` and RE2 read it alike."""
_CARD_AFTER_IT = re.compile(rf"{CARD_AFTER}(?:ir[a-z]+)?(?![a-z])")
_NOT_A_SYMBOL = re.compile(r"[^\dX]")
_GROUP = re.compile(r"\d+")
CARD_ISSUERS = re.compile(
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
# stdnum would also reject the numbers that advertisements have used, which are somebody's.
_SSN = re.compile(r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_GROUP_BEFORE = re.compile(r"\b[0-9A-Fa-f]{4} \Z")
_GROUP_AFTER = re.compile(r" [0-9A-Fa-f]{4}\b")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_MILLISECONDS = re.compile(r"1[4-9]\d{11}")
_AFTER_A_HYPHEN = re.compile(r"[0-9A-Za-z]-\Z")


def resident_id(written: str, context: Context) -> bool:
    """Checks a Chinese resident id. Its date and check character are stronger evidence than any label."""
    if not _RESIDENT_ID.fullmatch(symbols := _symbols(written)):
        return False
    from stdnum.cn import ric

    return ric.calc_check_digit(symbols) == symbols[-1]


def is_issued(digits: str) -> bool:
    """Returns whether the digits have a known issuer's prefix and length, and a valid Luhn digit."""
    return bool(CARD_ISSUERS.fullmatch(digits)) and _passes_luhn(digits)


def issued_card(written: str, context: Context) -> bool:
    """Checks a number that `is_issued` accepts. It is a card unless its context says otherwise."""
    if not is_issued(_symbols(written)):
        return False
    if context.is_strict or (label := context.label).direct is Topic.CARD:
        return True
    if " " in written:
        return not _is_in_a_series(written, context)
    if label.direct in (Topic.REFERENCE, Topic.ID, Topic.QUANTITY):
        return label.direct is Topic.QUANTITY and context.before.endswith(" of ")  # A card has a balance.
    if Topic.CARD in label.in_clause or label.direct is Topic.ACCOUNT:
        return True
    length = len(written)
    if context.is_labelled_otherwise(length):
        return False
    if context.is_in_an_identifier(length):
        return not context.key and context.before.endswith("=")
    if not written.isdigit():
        return "." not in written or not context.before.endswith(".")
    has_another_name = context.key and context.is_a_literal(length) and Topic.ACCOUNT not in label.in_clause
    return not (has_another_name or context.is_a_quantity(length))


def _is_in_a_series(written: str, context: Context) -> bool:
    """Returns whether the groups are sizes, or are four in a longer row, as in a memory dump."""
    if all(int(each).bit_count() == 1 or each.endswith("00") for each in written.split()):
        return True
    return bool(_GROUP_BEFORE.search(context.before[-6:]) and _GROUP_AFTER.match(context.after(len(written))))


def labelled_card(written: str, context: Context) -> int:
    """Checks digits that are labelled as a card. Shorter readings are tried, as a date may follow."""
    if not (context.may_be_labelled or starts_with_a_cue(context.after(len(written)))):
        return 0
    for end in reversed([each.end() for each in _GROUP.finditer(written)]):
        digits = _symbols(written[:end])
        if 12 <= len(digits) <= 19 and _passes_luhn(digits) and _is_called_a_card(written[:end], context):
            return end
    return 0


def _is_called_a_card(written: str, context: Context) -> bool:
    if (label := context.label).direct:
        return label.direct is Topic.CARD or (label.direct is Topic.ACCOUNT and _has_a_cue(written, context))
    if Topic.CARD not in label.mentioned:
        return _has_a_cue(written, context)
    length = len(written)
    is_another = context.is_in_an_identifier(length) or context.is_a_quantity(length)
    return not (is_another or _MILLISECONDS.fullmatch(written))


def _has_a_cue(written: str, context: Context) -> bool:
    return starts_with_a_cue(context.after(len(written))) and not _MILLISECONDS.fullmatch(written)


def starts_with_a_cue(after: str) -> bool:
    return bool(_CARD_AFTER_IT.match(after))


def ssn(written: str, context: Context) -> bool:
    """Checks a US Social Security number.

    With hyphens it is one unless its context says otherwise. Without them it needs a label.
    """
    if not _SSN.fullmatch(_symbols(written)):
        return False
    is_plain = "-" in written and not _AFTER_A_HYPHEN.search(context.before[-2:])
    if context.is_strict and (is_plain or loose_labels.mentions_an_ssn(context.before)):
        return True
    if not (is_plain or context.may_be_labelled):
        return False
    if (label := context.label).direct is Topic.SSN:
        return True
    if Topic.SSN in label.mentioned:
        return not context.is_a_quantity(len(written))
    is_in_a_path = context.before.endswith("/") and not context.follows_people_in_a_path
    return is_plain and label.direct is not Topic.REFERENCE and not is_in_a_path


def _symbols(written: str) -> str:
    return _NOT_A_SYMBOL.sub("", written.upper())


def _passes_luhn(digits: str) -> bool:
    """Returns whether the Luhn check digit is right.

    stdnum's check takes twenty times as long, and a table of ids needs one for every third row.
    """
    raw = digits.encode()
    return (sum(raw[::-2]) + sum(raw[-2::-2].translate(_DOUBLED)) - len(raw) * ord("0")) % 10 == 0

"""The looser labels of a strict scan, which count even inside a longer word or behind a nearer label."""

import re

_PHONE = r"phone|mobile|whatsapp|landline|hotline|电话|手机|致电|拨打|座机|固话|传真|热线|電話|手機"
_SHORT_PHONE = "tel|cell|call|dial|ring|fax|sms"
_CONTACT = "contact|reach|reached|text"
_SSN_IN_CHINESE = "社会安全|社会保障|社保号|社安号"
HINT = (
    rf"(?i:{_PHONE}|(?:\A|[^a-z]|\\[bfnrt])(?:{_SHORT_PHONE}|ssn)|(?:{_CONTACT})(?: [^ ]+)? (?:at|on)"
    rf"|联系|聯繫|联络|回电|回拨|请打|social|{_SSN_IN_CHINESE})"
)
"""An RE2 pattern that is found before every number that one of these labels makes a value."""
WORDS = rf"(?i:{_PHONE}|{_SHORT_PHONE}|ssn|{_CONTACT}|联系|聯繫|联络|回电|回拨|请打|social|{_SSN_IN_CHINESE})"
"""An RE2 pattern for each word of these labels, whatever stands around it."""

_WORD = rf"(?<!i)(?:{_PHONE})|(?<![a-z])(?:{_SHORT_PHONE})(?![a-z])"
_PHONE_WORD = re.compile(_WORD, re.IGNORECASE)
_PHONE_LABEL = re.compile(
    rf"(?i)(?:(?:{_WORD})s?(?:[ _-]?(?:number|num|no\.?|号码|号|號碼))?\.?(?: (?:me|us|him|her|them))?"
    rf"(?: (?:is|at|on)|[是为]|改[成为])?|(?<![a-z])(?:{_CONTACT})(?: \w{{1,12}})? (?:at|on)"
    r"""|(?:联系|聯繫|联络)(?:方式)?[是为]?|回电|回拨|请打)[\s"'`*:：=#(（\[]{0,8}\Z"""
)
_SSN_WORD = re.compile(
    rf"(?i:(?<![a-z])ssn|social security|(?:my|your|his|her) social(?! (?:media|net)))|{_SSN_IN_CHINESE}"
)
_TOUCHING = re.compile(r"(?i)(?<![a-z])(?:tel|phone|mobile|vx|wx|wechat|ssn|id|card)\Z")


def names_a_phone(before: str) -> bool:
    """Returns whether the text ends in a label for a phone number."""
    return bool(_PHONE_LABEL.search(before))


def mentions_a_phone(before: str) -> bool:
    """Returns whether a word for a phone is near the end of the text."""
    return bool(_PHONE_WORD.search(before[-34:])) or names_a_phone(before)


def mentions_an_ssn(before: str) -> bool:
    return bool(_SSN_WORD.search(before))


def touches_its_value(before: str) -> bool:
    """Returns whether the text ends in a label that may be written with no space before its value."""
    return bool(_TOUCHING.search(before[-7:]))

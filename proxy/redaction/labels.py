"""The words before a number that say what it is."""

import re

from proxy.redaction import linear

_PHONE = r"phone|mobile|whatsapp|landline|hotline|电话|手机|致电|拨打|座机|固话|传真|热线|電話|手機"
_SHORT_PHONE = "tel|cell|call|dial|ring|fax|sms"
_CONTACT = "contact|reach|reached|text"
_CHINESE_CONTACT = "联系|聯繫|联络|回电|回拨|打"
_SSN_IN_CHINESE = "社会安全|社会保障|社保号|社安号"
HINT = (
    rf"(?i:{_PHONE}|(?:\A|[^a-z]|\\[bfnrt])(?:{_SHORT_PHONE}|ssn)|(?:{_CONTACT})(?: [^ ]+)? (?:at|on)"
    rf"|{_CHINESE_CONTACT}|social|{_SSN_IN_CHINESE})"
)
"""Stands before every number that only its label makes a value."""
_hint_in = linear.compiled(HINT).search

_GAP = r"""[\s"'`*:：=#(（\[]{0,6}"""
_PHONE_WORD = re.compile(rf"(?i)(?<!i)(?:{_PHONE})|(?<![a-z])(?:{_SHORT_PHONE})(?![a-z])")
_PHONE_LABEL = re.compile(
    rf"(?i)(?:(?:{_PHONE_WORD.pattern[4:]})s?(?:[ _-]?(?:number|num|no\.?|号码|号|號碼))?"
    rf"\.?(?: (?:me|us|him|her|them))?"
    rf"(?: (?:is|at|on)|[是为]|改[成为])?|(?<![a-z])(?:{_CONTACT})(?: \w{{1,12}})? (?:at|on)"
    rf"|(?:联系|聯繫|联络)(?:方式)?[是为]?|回电|回拨|请打){_GAP}\Z"
)
_OTHER_NUMBER_WORD = re.compile(r"(?i:order|ticket|invoice|serial|model)|型号|单号|订单|编号|工单")
_OTHER_NUMBER_LABEL = re.compile(
    r"(?i)(?:(?<![a-z])(?:order|ticket|invoice|serial|tracking|shipment|parcel|waybill|transaction|txn|receipt|booking"
    r"|confirmation|ref|reference|batch|lot|part|sku|imei|isbn|barcode|timestamp|ts|trace|job|po"
    r"|(?<!that )(?<!this )case|size|byte|amount|total|price|revenue|count)s?"
    r"(?:[ _-]?(?:id|no\.?|number|num|code|ref)s?)?(?: (?:is|was|are|were))?"
    r"|[$¥￥€£]|(?:金额|营收|大小|总额|数量)[是为]?"
    r"|(?:订单|訂單|工单|运单|快递|物流|流水|发票|交易|批次|序列|时间戳|条码|单号|单据|單號|编号|編號|编码|货号|型号)(?:号码|号|號)?[是为]?)"
    rf"{_GAP}\Z"
)
_PERSONAL = re.compile(r"(?:身份证|证件|卡|手机|电话)(?:编号|編號|编码)")
_SSN_WORD = re.compile(
    rf"(?i:(?<![a-z])ssn|social security|(?:my|your|his|her) social(?! (?:media|net)))|{_SSN_IN_CHINESE}"
)
_TOUCHING = re.compile(r"(?i:(?<![a-z])(?:tel|phone|mobile|vx|wx|wechat|ssn|id|card)|%(?:2[02BC]|3[AD]))\Z")
_EARLIER_ITEM = re.compile(r"""(?<![0-9])([0-9]+)["']?(?:, ?|,? and |[、，和与及/])["']?\Z""")
# Chinese lists put no space after an item's number, which makes the item look like a decimal.
_LIST_OF_PHONES = re.compile(r"(?s:(?:电话|手机|号码|联系).*|\d\.1\d{10}\s*)\n[1-9]\d?\.\Z")


def mentions_a_phone(before: str) -> bool:
    *labelled, since = _PHONE_WORD.split(before[-32:])
    return (bool(labelled) and not _OTHER_NUMBER_WORD.search(since)) or names_a_phone(before)


def names_a_phone(before: str) -> bool:
    return bool(_hint_in(linear.utf8(before)) and _PHONE_LABEL.search(before))


def names_another_number(before: str, length: int) -> bool:
    """A label goes for all of a list whose numbers are of one length."""
    while (item := _EARLIER_ITEM.search(before)) and len(item[1]) == length:
        before = before[: item.start()]
    return _OTHER_NUMBER_LABEL.search(before) is not None and not _PERSONAL.search(before[-12:])


def mentions_an_ssn(before: str) -> bool:
    return _SSN_WORD.search(before) is not None


def may_touch_its_value(before: str) -> bool:
    return bool(_TOUCHING.search(before[-7:]) or (before.endswith(".") and _LIST_OF_PHONES.search(before)))

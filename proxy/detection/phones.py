"""Decides whether digits in the shape of a phone number are somebody's phone number.

The weaker the shape, the more evidence it needs. A country code needs none, a Chinese mobile number needs
only that nothing speaks against it, and any other national number needs a label or a cue. A shape's function
takes the number as it is written, and returns how much of it is a value. True means all.
"""

import re

from proxy.detection import labels, linear, loose_labels
from proxy.detection.context import Context
from proxy.detection.vocabulary import OF_A_PHONE, Topic

CHINESE_MOBILE = r"1[3-9]\d(?:[ -]?\d{4}[ -]?\d{4}|\.\d{4}\.\d{4}|[ -]\d{3}[ -]\d{5}|\d[ -]\d{3}[ -]\d{4})"

_PLACE = "office|home|work|desk|reception"
_VERB = (
    "answer|answers|answered|answering|picking up|picks up|reach|reached|reachable|contacted|available"
    "|text|texts|texted|texting|message|messages|messaged|called|calling|calls|rang|ringing|phoned|dialled"
    "|dialed|voicemail|hold of"
)
# A cue is weaker than a label. Each is also its own hint, so it uses only syntax that RE2 knows.
_CUE = (
    rf"(?i:\b(?:(?:{_PLACE}|registered|(?:my|your|his|her|their|our|direct)(?: [a-z]+)? (?:number|line))"
    rf"(?: number| line| no)?(?: is| was| at| on)?|(?:{_VERB})(?: [a-z]+){{0,3}} (?:at|on|to|from)"
    r"|(?:called|calling|rang|phoned|dialled|dialed|texted)|text |try (?:me|us|him|her|them) (?:at|on))"
    r"|号码[是为]?|打)"
)
_LINE = "fax|mobile|cell|phone|tel|landline|whatsapp"
_CUE_AFTER = (
    rf"(?i:[ (（-]{{0,3}}(?:{_LINE}|{_PLACE})"
    rf"| is (?:my|your|his|her|their|our)(?: [a-z]+)? (?:{_LINE}|number)| rang| ext"
    rf"|(?: is|,(?: that['’]s| that is| which is)?) (?:my|your|his|her|their|[a-z]+['’]s) (?:{_LINE})"
    r"| (?:is not|isn.t) answering| is (?:busy|disconnected|unreachable)| but (?:got )?no answer"
    r"|[ (（]?(?:是[我他她]的|这个)?(?:手机|电话|座机|传真)|(?:是[我他她]的|这个)号码)"
)
_cue_in = linear.finder_of(rf"""{_CUE}[\s"'*:：=.(（]{{0,6}}\z""")
# "Office" in "1 200 office workers" says nothing of the number, and in "1200 Office: " it labels the next.
_CUE_AFTER_IT = re.compile(
    rf"{_CUE_AFTER}(?: number)?(?:\Z|[^\w :：=-]| (?:[^a-z]|or |and )|(?<= rang) )", re.ASCII
)
_ATTACHED_LABEL = re.compile(rf"(?i: ?[(（-] ?(?:{_LINE})| is .*(?:{_LINE})|是.的(?:手机|电话|座机))")
_CUE_WORD = re.compile(rf"(?i:call|{_LINE}|{_PLACE})(?![a-z0-9])")
_SHORT_LABEL = re.compile(rf"{labels.hint(Topic.CONTACT, Topic.CALL)}\D*\Z")

_NOT_A_DIGIT = re.compile(r"\D")
_GROUP = re.compile(r"\d+")
_NOT_A_PHONE = re.compile(
    r"\+?(?:19|20)\d\d([./-]?)[01]\d\1[0-3]\d(?!\d)|\+?\d+\.\d+\Z|\d+(?:\.\d{1,3}){3}\Z"
)
_DATE = re.compile(
    r"(?:19|20)\d\d-(?:19|20)\d\d\Z|[0-3]?\d([.-])[0-3]?\d\1(?:19|20)\d\d(?!\d)|(?:19|20)\d\d([.-])[01]?\d\2[0-3]?\d(?!\d)"
)
_TIMESTAMP = re.compile(r"1[4-9]\d{8}(?:\d{3})?")
_ROUND_GAIN = re.compile(r"\+(?:\d{4,}0{5}|\d{3,6}000)\Z")
_OWN_GROUPING = re.compile(r"\(?\+|\(\d{3}\)|1\d\d \d{4}|\d{4} \d{3} \d{4}|(?:00)?86[ -]")
_DIALLABLE = re.compile(r"1?[2-9]\d{9}|0[1-9]\d{7,9}|00[1-9]\d{7,12}")
_MEASURES = re.compile(r"\d{1,3}(?:[ .]\d{3})*[ .]000|.*\d\.\d+[ -].*|.*[ -]\d+\.\d.*|\d(?:[ .-]\d)+")
_AFTER_A_HYPHEN = re.compile(r"[0-9A-Za-z]-\Z")
_AFTER_A_GROUP = re.compile(r"[0-9][ .]\Z")
_BEFORE_A_GROUP = re.compile(r"[ .:-][0-9]")
_AS_AN_ARGUMENT = re.compile(r"[a-z][(\[]")
_LETTER = re.compile(r"[A-Za-z]")
_PHONE_IN_A_PATH = re.compile(r"(?i)(?:phone|tel|msisdn|wa\.me)/\Z")
_DEPARTMENT = re.compile(r"[a-z]s: \Z")
_SERVICE = re.compile(
    r"(?:\+1[ .-]?|(?:00)?1[ .-]|1(?=\())?\(?8(?:00|33|44|55|66|77|88)\)?[ .-]?\d{3}[ .-]?\d{4}"  # +1
    r"|(?:\+86[ -]?)?[48]00(?:[ .-]?\d){7}"  # China
    r"|\(?0800\)?(?:[ .-]?\d){4,7}|0 80[05](?:[ .]?\d){6}"  # Most of Europe, and many other countries
    r"|1[38]00[ -]\d{2,4}(?:[ -]?\d){3,4}"  # Australia, India and Ireland
    r"|0120-\d{2,3}-\d{3,4}"  # Japan
)


def cue_hint(digits: str) -> str:
    """Returns an RE2 pattern for a number with a cue before or after it. `digits` matches the number."""
    before = _CUE.replace(r"\b", "")
    return rf"{before}(?:[^0-9A-Za-z]|\\[bfnrt])*{digits}|{digits}{_CUE_AFTER}"


def is_a_service(written: str) -> bool:
    """Returns whether the number is a toll-free or shared-cost line, which is nobody's personal number."""
    if _SERVICE.fullmatch(written):
        return True
    if not written.startswith(("+", "(+")):
        return False
    import phonenumbers

    try:
        line = phonenumbers.number_type(phonenumbers.parse(written))
    except phonenumbers.NumberParseException:
        return False
    return line in (phonenumbers.PhoneNumberType.TOLL_FREE, phonenumbers.PhoneNumberType.SHARED_COST)


def starts_with_a_cue(after: str) -> bool:
    return bool(_CUE_WORD.match(after))


def is_announced(context: Context) -> bool:
    """Returns whether the words before a number lead a reader to expect a phone number."""
    if context.is_strict and loose_labels.names_a_phone(context.before):
        return True
    return (context.may_be_labelled and context.label.direct in OF_A_PHONE) or _has_a_cue_before(context)


def american_with_a_plus(written: str, context: Context) -> bool:
    return context.is_strict or not (written[1:].isdigit() and context.has_a_unit(len(written)))


def chinese_mobile(written: str, context: Context) -> bool:
    if context.is_strict or _OWN_GROUPING.match(written) or context.written_before.endswith("%2B"):
        return True
    return _is_unopposed(written, context)


def punctuated(written: str, context: Context) -> bool:
    """Checks a North American number with its usual punctuation."""
    if _AFTER_A_HYPHEN.search(context.before[-2:]) and not _is_named(written, context):
        return False
    return context.is_strict or bool(_OWN_GROUPING.match(written)) or _is_unopposed(written, context)


def chinese_landline(written: str, context: Context) -> bool:
    return punctuated(written, context) and _plausibility(written, "CN") == 2


def spaced_american(written: str, context: Context) -> bool:
    """Checks a North American number that has spaces and no cue.

    Three columns of a table look the same, so only a strict scan accepts it.
    """
    if not context.is_strict:
        return False
    return not context.before.rstrip(" ")[-1:].isdigit() and _plausibility(written, "US") == 2


def dialled(written: str, context: Context) -> int:
    """Checks an international number in which 00 stands for the plus."""
    is_cued = _is_named(written, context) or _is_mentioned(context) or _has_a_cue(written, context)
    length = is_cued and international(f"+{written[2:]}", context)
    return length and length + 1


def international(written: str, context: Context) -> int:
    """Checks a number with a country code. Shorter readings are tried, as another number may follow."""
    if (_NOT_A_PHONE.match(written) or _ROUND_GAIN.match(written)) and not _is_named(written, context):
        return 0
    if (count := len(_digits(written))) < 7:
        return 0
    ends = [each.end() for each in _GROUP.finditer(written)]
    if len(ends) == 1 and not context.is_strict and context.has_a_unit(len(written)):
        return 0
    possible = 0
    for end in [end for end in reversed(ends) if len(_digits(written[:end])) >= 7]:
        plausibility = _plausibility(written[:end])
        if plausibility == 2:
            return end
        possible = possible or end * plausibility
    if _is_named(written, context) or _is_mentioned(context) or _has_a_cue(written, context):
        return possible or len(written)
    return possible * (count >= 11 or (len(ends) > 1 and count >= 9))


def mentioned(written: str, context: Context) -> bool:
    """Checks ten or eleven digits that could be dialled.

    In a strict scan any mention of a phone is enough.
    """
    if context.is_strict and loose_labels.mentions_a_phone(context.before):
        return True
    return national(written, context)


def national(written: str, context: Context) -> bool:
    """Checks any seven to fourteen digits, which only the words around them can make a phone number."""
    if _NOT_A_PHONE.match(written):
        return False
    if context.is_strict and loose_labels.names_a_phone(context.before):
        return True
    if _DATE.match(written):
        return False
    length, is_bare = len(written), written.isdigit()
    if not (context.may_be_labelled or _has_a_cue(written, context)):
        return False
    label = context.label
    if _is_named(written, context):
        is_a_count = is_bare and ((length < 10 and written.endswith("00000")) or context.has_a_unit(length))
        if is_bare and context.before.endswith("/"):  # After `/phones/` or `/mobile/`, it is a product's id.
            return not is_a_count and length >= 10 and bool(_PHONE_IN_A_PATH.search(context.before))
        return not is_a_count
    if label.direct and label.direct not in OF_A_PHONE:
        return False
    if not (_DIALLABLE.fullmatch(written) if is_bare else _is_grouped_as_a_phone(written)):
        return is_bare and _is_named_after(written, context)
    if is_bare and _is_round(written):
        return False
    if not (_is_likely_mentioned(written, context) or _has_a_cue(written, context)):
        return False
    if _BEFORE_A_GROUP.match(context.after(length)) and not (
        is_bare or _DIALLABLE.fullmatch(_digits(written))
    ):
        return False
    is_inside = context.is_in_a_url or bool(_AFTER_A_HYPHEN.search(context.before[-2:]))
    return not (is_inside or context.has_a_unit(length) or (is_bare and context.is_a_quantity(length)))


def _is_unopposed(written: str, context: Context) -> bool:
    """Returns whether a number whose shape is evidence enough has no stronger evidence against it."""
    label, length = context.label, len(written)
    if _is_named(written, context):
        return True
    if context.follows_people_in_a_path:
        return not (written.isdigit() and _is_round(written))
    if not written.isdigit():
        if _is_a_rising_series(written) and not (_is_mentioned(context) or _has_a_cue(written, context)):
            return False
        # "Reservations: " is who answers, and "reservation: " is what was booked.
        if label.direct in (Topic.REFERENCE, Topic.ID) and not _DEPARTMENT.search(context.before):
            return False
        return not context.is_in_a_url or context.stands_for_a_person
    if label.direct and label.direct not in (*OF_A_PHONE, Topic.CARD, Topic.SSN, Topic.SERVICE):
        return label.direct is Topic.ACCOUNT and context.stands_for_a_person
    if context.is_a_quantity(length) or context.is_labelled_otherwise(length):
        return False
    if _CUE_AFTER_IT.match(context.after(length)):
        return True
    if context.is_in_an_identifier(length):
        return False
    if context.is_a_literal(length):
        return Topic.PHONE in (label.in_clause if context.key else label.mentioned)
    if _is_mentioned(context) or _has_a_cue_before(context):
        return not _is_a_power_of_two(written)
    return not (_is_round(written) or context.is_in_a_column or context.is_among_numbers(length))


def _is_named(written: str, context: Context) -> bool:
    """Returns whether the number's label is a word for a phone, where that word can mean nothing else."""
    if context.is_strict and loose_labels.names_a_phone(context.before):
        return True
    if not context.may_be_labelled:
        return False
    if (topic := context.label.direct) not in (Topic.CONTACT, Topic.CALL):
        return topic is Topic.PHONE
    digits = _digits(written)
    if len(digits) < 9 and not _SHORT_LABEL.search(context.written_before):
        return False
    if context.before.endswith(("_", "/")):
        return False
    if not written.isdigit():
        return True
    if _TIMESTAMP.fullmatch(digits) or _is_a_power_of_two(digits):
        return False
    if context.key or _AS_AN_ARGUMENT.search(context.before[-2:]):
        return len(digits) >= 10 and (topic is Topic.CONTACT or context.is_quoted)
    return len(digits) >= 10 or not _LETTER.match(context.before[-1:])


def _is_mentioned(context: Context) -> bool:
    if context.is_strict and loose_labels.mentions_a_phone(context.before):
        return True
    return context.may_be_labelled and not OF_A_PHONE.isdisjoint(context.label.mentioned)


def _is_likely_mentioned(written: str, context: Context) -> bool:
    """Returns whether an earlier word for a phone is enough for a number whose shape says little."""
    label, digits = context.label, _digits(written)
    if not written.isdigit() and _AFTER_A_GROUP.search(context.before[-2:]):
        return False
    if Topic.PHONE in label.mentioned:
        return True
    if len(digits) < 9:
        return not OF_A_PHONE.isdisjoint(label.in_clause) and bool(
            _SHORT_LABEL.search(context.written_before)
        )
    if not written.isdigit():
        return _is_mentioned(context)
    is_in_prose = not (OF_A_PHONE.isdisjoint(label.in_clause) or context.is_a_literal(len(written)))
    return is_in_prose and (written[0] == "0" or _plausibility(written, "US") == 2)


def _has_a_cue(written: str, context: Context) -> bool:
    return _has_a_cue_before(context) or bool(_CUE_AFTER_IT.match(context.after(len(written))))


def _has_a_cue_before(context: Context) -> bool:
    return _cue_in(linear.utf8(context.written_before))


def _is_named_after(written: str, context: Context) -> bool:
    """Returns whether a word for a phone follows bare digits, as in "62345678 (fax)"."""
    after = context.after(len(written))
    return bool(_CUE_AFTER_IT.match(after) and _ATTACHED_LABEL.match(after)) and not _is_round(written)


def _is_grouped_as_a_phone(written: str) -> bool:
    """Returns False if the groups look like a large number, a range, or sizes, years or times."""
    groups = [int(each) for each in _GROUP.findall(written)]
    is_a_series = all(each % 10 == 0 or each.bit_count() == 1 or 1900 < each < 2100 for each in groups)
    return not (is_a_series or _MEASURES.fullmatch(written))


def _is_a_rising_series(written: str) -> bool:
    """Returns whether the groups are rising round numbers, as in 300-500-1000 and 384-768-1536."""
    groups = [int(each) for each in _GROUP.findall(written)]
    is_round = all(each % 10 == 0 or each % 25 == 0 or each % 32 == 0 for each in groups)
    return is_round and groups == sorted(groups) and not written.startswith("0")


def _is_round(digits: str) -> bool:
    return digits.endswith("0000000") or _is_a_power_of_two(digits)


def _is_a_power_of_two(digits: str) -> bool:
    """Returns whether the number is a multiple of 2**20, or one less, as large powers of two are.

    Only one phone number in half a million is.
    """
    return (int(digits) + 1) % 2**20 <= 1


def _digits(written: str) -> str:
    return _NOT_A_DIGIT.sub("", written)


def _plausibility(written: str, region: str | None = None) -> int:
    """Returns 2 for a number in a range that is in use, 1 for one of a possible length, and else 0."""
    import phonenumbers

    try:
        number = phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return 0
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return 0
    return 1 + phonenumbers.is_valid_number(number)

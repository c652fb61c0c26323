"""The context of a number: its label, and the syntax that marks it as code, an address or a quantity."""

import re
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from proxy.detection import labels, tables, vocabulary
from proxy.detection.kinds import FAR_BEHIND
from proxy.detection.labels import Label
from proxy.detection.vocabulary import PERSONAL, Topic

NEAR = 64
"""The number of characters before a number that are searched for its label.

A heading or a code fence may be farther.
"""
AFTER = 24
"""The most characters after a number that are read."""

_LONGEST_URL = 512

_END_OF_AFTER = re.compile(r'[\n。！？，；}\]]|[.;!?] [^0-9]|"[,}\s]|[\u4e00-\u9fff]{6}')
_CUT_WORD = re.compile(r"\A[A-Za-z]+")
_PERCENT_ESCAPE = re.compile(r"%(?:2[02BC]|3[AD])", re.IGNORECASE)
_OPENING = r"""[\[({\s]*[-~]?["'`]?\Z"""
_KEY = re.compile(
    rf"""(?<![\w-])(?:(?P<quoted>[\w-]+)["'’]\]?\s*(?::|=>?)"""
    r"|-{0,2}(?P<assigned>[A-Za-z_][\w-]*+)[\])]? *(?:[:!<>+*/|&-]?={1,3}>?|<-)"
    r"|(?P<identifier>_*[A-Za-z][A-Za-z0-9]*_\w+|[a-z]+[A-Z]\w*|--[a-z][\w-]*|-[a-zA-Z])[: ]"
    r"|(?:(?<=\n)|(?<=[{,])|\A)[ -]*(?P<lower>[a-z][a-z0-9.-]*|(?<=[{,])[0-9]+):"
    rf"|#\s*define\s+(?P<macro>\w+)\s){_OPENING}"
)
_SIGN_OF_A_KEY = re.compile(r"[:=_#]|[<-]-| -|[a-z][A-Z]")
# These match a key or a heading that says nothing about its value, or only that it is a person's.
_VAGUE = re.compile(
    r"(?i).{0,2}|numbers?|num|no\.?|values?|result|answer|output|data|text|content|note|details?|info"
)
_PERSON = re.compile(
    r"(?i)to|from|q|query|search|keywords?|user(?:name)?|assistant|login|name|customer|client|member|owner"
    r"|holder|sender|driver|home|work|office|primary|secondary|emergency"
    r"|.*(?:号码|账号|用户|客户|人|信息|内容|值)(?<!市值)(?<!产值)"
)
_PEOPLE_IN_A_PATH = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(vocabulary.PEOPLE)})s?/\Z")
_ARGUMENT = re.compile(
    r"[A-Za-z0-9_>\]][(\[{](?:[^()\[\]\n]*,)?\s*-?\Z|[\[{(]\s*-?[0-9.]+,\s*\Z|[\[{][^\]}]*,\s*-?\Z", re.ASCII
)
_RETURNED = re.compile(r"(?:\A|[\n:;{)]) *\t*(?:return|yield|echo|print) +-?\Z")
_NAME_AND_BRACKET = re.compile(r"[A-Z][a-z]+ [A-Z][a-z]+\(\Z")
_OPEN_BRACKET = re.compile(r"[\[{]\s*-?\Z")
_LANGUAGE = re.compile(r"```(?!(?:te?xt|plain\w*|markdown|md|[ct]sv|html|xml|vcard|log)\b)[a-z][\w+#]*\r?\n")
_COMMENT_OR_STRING = re.compile(r"""(?:#|//|--|/\*|["'`]|[^\x00-\x7f])[^\n]*\Z""")
_OPERATOR_BEFORE = re.compile(
    r"(?:[A-Za-z0-9)\]] ?(?:[×÷^%≈≤≥]|<<|>>|\\times|\\cdot|\\approx)|[A-Za-z0-9)\]] (?:\*\*?|[+<>]|//)(?= )"
    r"|[\]_] [-/](?= )|_t\)|\((?:long|int|double)\)"
    r"|[0-9)](?:\*|[!²³}]? ?=)|(?<![\w:./-])(?!1[3-9][0-9]{9}\b)[0-9]{5,}(?: [-/x] |[+/])) ?[*`]*\(?-?\Z"
    r"|[=(\[,] ?-\Z|(?:[$¥￥€£₹#]|[$¥￥€£₹] )\Z"
)
_OPERATOR_AFTER = re.compile(
    r" ?(?:[×÷^≈]|<<|>>|[=!<>]=|\\times|%(?![0-9A-Fa-f]{2}))|\*[0-9(]|[/+][0-9]{1,6}\b(?![ -][0-9])"
    r"| (?:\*\*?|//|[+=<>]) [0-9(a-z]| [-/x] (?!1[3-9][0-9]{9})[0-9]+(?: ?[=)]|[;.\n]|\Z)"
)
_UNIT = re.compile(
    r"[ *`]{0,3}(?:(?:(?:active|total|unique|possible|different|distinct|US) )?(?P<word>[A-Za-z]+)|[$€£])"
    r"| ?(?:元(?![旦宵月])|次(?![日卡])|人(?![员事工力])|个(?!人)"
    r"|[美欧日港]元|字节|毫秒|纳秒|公里|[秒条股笔件倍种吨米])"
    r"(?!先生|女士)"
)
_RESULT = re.compile(
    r"(?i)(?:(?<![a-z])(?:(?:result|answer|value|output|solution)"
    r"(?:(?: (?:of|to|for)(?: [^\s,]+){1,5})? (?:is|was|would be|will be)| of| to)?"
    r"|equals|return(?:s|ed)|print(?:s|ed)|gives(?: us| you)?|yield(?:s|ed)|produces|makes"
    r"|(?:we|you) (?:get|obtain)|but (?:got|was)|defaults?(?: is| was| of| to)?|[nxyz] is"
    r"|(?:evaluates|simplifies|reduces|amounts|(?:works|comes) out|adds up) to"
    r"|from [0-9]{1,10} to|between [0-9]{1,10} and|there (?:are|were))"
    r"(?: about| approximately| roughly| exactly| therefore)?"
    r"|(?:结果|答案|得到|得出|可得|算得|一共|总共)[就应约]?[是为有]?|>>> [^\n]*\n)[\s:：*`]*\Z"
)
# The result of a search may well be somebody's number.
_SEARCH = re.compile(r"(?i)(?<!re)search|look(?:ed)?[ -]?up|directory|查[询找到]|搜索")
_LABEL_AFTER = re.compile(r" is (?:the|my|your|our) ([a-z]+)(?: id| number)?\b|(?:这个|是[我你]的)(\w\w)")
_SAID_OF_A_QUANTITY = re.compile(
    r" (?:an? )?(?:prime|perfect square)[?. ]| divisible| mod(?:ulo)? [0-9]| but (?:got|was) [0-9]"
    r"| is (?:not )?(?:an? )?(?:perfect|prime|even|odd|divisible|greater|larger|smaller|less|equal"
    r"|[0-9]+ [a-z])"
    r"| (?:out )?of [0-9]| (?:divided|multiplied|plus|minus|squared|equals)\b"
)
_IN_A_URL = re.compile(r"""(?:://|(?<![^\s"'(])/[a-z])[!#-&*+\-./0-;=?-Z_a-z~]*\Z""")
_IN_A_PATH = re.compile(r"(?<![A-Za-z0-9])(?:[a-z]|[0-9]+\.)[A-Za-z0-9_.-]*[/\\]\Z")
_IDENTIFIER_BEFORE = re.compile(
    r"[A-Za-z0-9]_+-?\Z|(?:(?<![A-Za-z])(?:[a-z]+|[A-Z]+)[0-9]*|-[0-9]+)-\Z"
    r"|[a-z]:[a-z0-9-]*:\Z|[a-z][0-9]+:\Z"
)
_IDENTIFIER_AFTER = re.compile(
    r"_+[A-Za-z0-9]|[-/][a-z]|\+[A-Za-z]|-[0-9]{1,3}[-.)]|\.(?:[a-z]{2,4}|mp[34]|parquet|jsonl)\b|\t[./]"
)
_OTHER = r"(?!1[3-9][0-9]{9}\b|0[0-9])"
_NUMBERS_BEFORE = re.compile(
    rf"(?<![^\s(\[])(?:{_OTHER}[0-9]{{9,13}}|{_OTHER}[0-9.]{{1,13}},? +{_OTHER}[0-9]{{1,13}}),? +\Z"
    r'|" [1-5][0-9][0-9] \Z|="[^"]*"\} \Z|[-d][rwxst-]{9}[^\n]*\Z'
)
_PHONE_BEFORE = re.compile(r"(?<![0-9])[0-9]{3}[ -][0-9]{3,4}[ -][0-9]{4},? +\Z")
_NUMBERS_AFTER = re.compile(
    rf",? +{_OTHER}(?:[0-9]{{9,13}}(?![\w:-])|(?!1[3-9][0-9] )[0-9]{{1,13}},? +[0-9]+(?![:-]))"
)


class Undecided(Exception):
    """Raised when the verdict on a number depends on text that has not arrived yet."""


class Source(NamedTuple):
    """The text that is being scanned, and the state that all of its numbers share."""

    text: str
    prefix: str
    """The label that stands before the text, such as the name of its field."""
    is_whole: bool
    """Whether the text is complete, and not a stream that may continue."""
    is_strict: bool
    tables: tables.Tables


class Context:
    """The surroundings of one number. Each part is read only when a verdict needs it."""

    def __init__(self, source: Source, start: int, digits: str) -> None:
        """Takes the position of a number, and the run of digits and separators that starts there."""
        text, prefix, is_whole, is_strict, self._tables = source
        self._text = text
        self._start = start
        self._digits = digits
        self._prefix = prefix
        self._is_whole = is_whole
        self.is_strict = is_strict
        """Whether only the evidence for a value counts, and none against it."""
        self.written_before = (prefix + text[:start])[-NEAR:] if start < NEAR else text[start - NEAR : start]
        self.before = _readable(self.written_before)

    def after(self, length: int) -> str:
        """Returns the rest of the clause after `length` characters. Raises Undecided if it may yet grow."""
        after = self._text[self._start + length : self._start + length + AFTER]
        if end := _END_OF_AFTER.search(after):
            return after[: end.end()]
        if len(after) < AFTER and not self._is_whole:
            raise Undecided
        return after

    @cached_property
    def _far(self) -> str:
        return self._text[max(0, self._start - FAR_BEHIND) : self._start]

    @cached_property
    def _lead(self) -> str:
        """The text before the number, or before the list that it is in."""
        if not tables.may_be_an_item(self.before):
            return self.before
        last_group = len(self._digits) - len(self._digits.rstrip("0123456789"))
        head = tables.before_the_list(self._far, last_group)
        return _readable(((self._prefix if self._start < FAR_BEHIND else "") + head[-NEAR:])[-NEAR:])

    @cached_property
    def _heading(self) -> tables.Heading | None:
        heading = self._tables.heading_at(self._start)
        return None if not heading or _is_vague(heading.text) else heading

    @cached_property
    def _key(self) -> re.Match[str] | None:
        return _KEY.search(self._lead) if _SIGN_OF_A_KEY.search(self._lead) else None

    @cached_property
    def key(self) -> str:
        """The name that the number has in code or data, or an empty string if that name says nothing."""
        name = self._key[self._key.lastindex or 0] if self._key else ""
        return "" if _is_vague(name) else name

    @cached_property
    def label(self) -> Label:
        """The number's label, from its column heading or else from the words before it."""
        if self._heading and not self._key:
            label = labels.nearest(f"{self._heading.text}: ")
            if label.direct or label.mentioned & PERSONAL:
                return label
            if label.mentioned and self._heading.is_certain:
                return label._replace(direct=Topic.QUANTITY)
        label = labels.nearest(self._lead)
        has_a_name = self.key or self.is_in_a_column
        return label._replace(mentioned=label.in_clause) if has_a_name else label

    @cached_property
    def may_be_labelled(self) -> bool:
        """Whether the number's label could be a personal one. Most numbers need no closer reading."""
        return labels.may_be_personal(f"{self._lead} {self._heading.text}" if self._heading else self._lead)

    @property
    def is_in_a_column(self) -> bool:
        """Whether a table's heading says that the number is something in particular."""
        return bool(self._heading and self._heading.is_certain)

    @property
    def is_quoted(self) -> bool:
        return self.before.endswith(('"', "'", "`"))

    @cached_property
    def is_in_a_url(self) -> bool:
        word = self._far[-_LONGEST_URL:].rpartition(" ")[2].rpartition("\n")[2]
        return ("/" in word or "\\" in word) and bool(
            _IN_A_URL.search(word) or _IN_A_PATH.search(self.before)
        )

    @property
    def stands_for_a_person(self) -> bool:
        """Whether the number follows a name such as `to=`. JSON's `"to"` as often ends a range."""
        key = self._key
        return bool(key and (name := key["assigned"] or key["lower"]) and _PERSON.fullmatch(name))

    @property
    def follows_people_in_a_path(self) -> bool:
        """Whether the previous segment of a path names people, as in `/customers/`."""
        return self.before.endswith("/") and bool(_PEOPLE_IN_A_PATH.search(self.before))

    def is_in_an_identifier(self, length: int) -> bool:
        """Returns whether the number is part of a URL, a path, a file name or a longer id."""
        if self.is_in_a_url:
            return not self.stands_for_a_person
        return bool(_IDENTIFIER_BEFORE.search(self.before) or _IDENTIFIER_AFTER.match(self.after(length)))

    def is_a_literal(self, length: int) -> bool:
        """Returns whether the number is an unquoted literal in source code or data."""
        if self.is_quoted or self.stands_for_a_person:
            return False
        if self._key or self.before.rstrip("*").endswith(("= ", "=> ")) or _RETURNED.search(self.before):
            return True
        if _ARGUMENT.search(self._lead[-NEAR:]) or _ARGUMENT.search(self.before):
            return not _NAME_AND_BRACKET.search(self.before)
        if _OPEN_BRACKET.search(self._lead) and (self._lead != self.before or self.after(length)[:1] == ","):
            return True
        is_in_a_fence = _LANGUAGE.match(self._far, max(0, self._far.rfind("```")))
        return bool(is_in_a_fence) and not _COMMENT_OR_STRING.search(self.before)

    def has_a_unit(self, length: int) -> bool:
        unit = _UNIT.match(self.after(length))
        if not unit or not (word := unit["word"]):
            return bool(unit)
        return word.lower() in vocabulary.UNITS and not word.istitle()  # Ms and Wei are people.

    def is_a_quantity(self, length: int) -> bool:
        """Returns whether the number has a currency, an operator or a unit."""
        return bool(
            _OPERATOR_BEFORE.search(self.before[-32:])
            or _OPERATOR_AFTER.match(self.after(length))
            or _SAID_OF_A_QUANTITY.match(self.after(length))
            or self.has_a_unit(length)
        )

    def is_labelled_otherwise(self, length: int) -> bool:
        """Returns whether a label for something else follows the number, as in "is my order"."""
        named = _LABEL_AFTER.match(self.after(length))
        return bool(named and labels.nearest(named[1] or named[2]).direct in (Topic.REFERENCE, Topic.ID))

    def is_among_numbers(self, length: int) -> bool:
        """Returns whether the number is a result, or is in a row of numbers that are not phone numbers."""
        if _RESULT.search(self.before) and not _SEARCH.search(self.before):
            return True
        if _NUMBERS_AFTER.match(self.after(length)):
            return True
        return bool(_NUMBERS_BEFORE.search(self.before)) and not _PHONE_BEFORE.search(self.before)


def _readable(before: str) -> str:
    """Drops a word that the window has cut, and decodes the punctuation of a URL."""
    if len(before) == NEAR:
        before = _CUT_WORD.sub("_", before)
    return _PERCENT_ESCAPE.sub(lambda escape: unquote(escape[0]), before) if "%" in before else before


def _is_vague(name: str) -> bool:
    if _PERSON.fullmatch(name):
        return not labels.nearest(name).direct
    return bool(_VAGUE.fullmatch(name)) and name.isascii() and not labels.nearest(name).direct

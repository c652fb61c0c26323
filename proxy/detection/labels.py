"""Finds the label of a number in the text before it. The nearest label wins, and a label is a whole word."""

import re
from functools import lru_cache
from typing import NamedTuple

from proxy.detection import linear, vocabulary
from proxy.detection.vocabulary import PERSONAL, TOPICS, Topic

_FARTHEST_QUANTITY = 6
"""The most words between a quantity's label, such as "revenue", and its number."""

_BY_LENGTH = sorted((*TOPICS, *vocabulary.NOT_LABELS), key=len, reverse=True)
_CHINESE = "|".join(each for each in _BY_LENGTH if not each[0].isascii())
# The last ones have a capital inside, which would split them as it splits camelCase.
_PHRASES = "|".join(
    [re.escape(each).replace(r"\ ", "[ _-]?") for each in _BY_LENGTH if re.match("[a-z]+[^a-z]", each)]
    + ["iphone", "whatsapp", "wechat", "unionpay"]
)
_TOKEN = re.compile(
    rf"(?=[A-Za-z])(?:(?<![A-Za-z])(?i:(?:{_PHRASES})(?! media| net)|number of [a-z]+s)(?![a-z])"
    r"|[A-Z]?[a-z]+|[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z]))"
    r"|[0-9]+|[,;，；。！？]|(?<![:：\[{(])\n|[.!?](?=\s)(?<!(?i:no)\.)(?<!(?i:t[eé]l|ref|num|mob)\.)"
    rf"|(?=[^\x00-\x7f])(?:{_CHINESE}|\w)"
)
_BREAKS = frozenset(",;，；。！？.!?\n")
_SQUEEZED = {re.sub(r"[ .]", "", word): topic for word, topic in TOPICS.items()}
_SUFFIX = re.compile(r"(?:numbers?|num|no|nr|s)\Z")
_NOT_A_LETTER = re.compile(r"[ ._-]")
_NAMES = ("Max", "Min", "Wei", "Ram")
_ONLY_DIRECT = ("cc", "pan", "mob", "ph", "vx", "wx")
_STATE_IDS = ("tax", "taxpayer", "national", "government", "citizen", "personal")
_DIRECTIONS = ("to", "from", "by", "at", "到", "至")
_REST_OF_A_KEY = re.compile(r"""\w*["']?\s*[:=]\W*""", re.ASCII)
_HEAD = re.compile(r"(?i)([a-z]+)(?: number| no\.)? (of|for|on|in)(?: [a-z]+){0,2} \Z")
_COUNTED = re.compile(r"(?<![A-Za-z])(?:n|num|total|max|min)_?\Z")
_STATED = re.compile(r"(?i)(?: number)?(?: is| was|:)")
_CC_AND_A_WORD = re.compile(r"[^A-Za-z]?cc(?:[0-9-]{1,6} ?| )([a-z]+)(?![A-Za-z])")
_AFTER_A_LABEL = vocabulary.PERSONAL_LINKS | {"of", "for", "in", "and", "or"}
_ARTICLE = re.compile(
    r"(?i)(?<![a-z])(?:the|(?<!me )(?<!us )(?<!him )(?<!her )(?<!them )an?"
    r"|this|that|each|every|function|method|system|api|tool)[ _]\Z"
)


class Label(NamedTuple):
    """The label that the words before a number give it."""

    direct: Topic | None = None
    """The topic of the word that names the number."""
    in_clause: frozenset[Topic] = frozenset()
    """The direct topic, and those of other words in the number's clause that no nearer label overrules."""
    mentioned: frozenset[Topic] = frozenset()
    """The topics of `in_clause`, and those of earlier clauses."""


@lru_cache(maxsize=4096)
def _topic_of(token: str) -> Topic | None:
    word = _NOT_A_LETTER.sub("", token.lower())
    if token.lower().startswith("number of "):
        return Topic.QUANTITY
    if word.endswith("id") and len(word) > 5 and word not in _SQUEEZED and word[:-2] in (*_SQUEEZED, "user"):
        return Topic.ID
    return _SQUEEZED.get(word) or _SQUEEZED.get(_SUFFIX.sub("", word))


def may_be_personal(before: str) -> bool:
    """Returns whether `nearest` could find a personal topic. It is many times as fast as `nearest`."""
    return _personal_word_in(linear.utf8(before))


def nearest(before: str) -> Label:
    """Returns what the words in `before` say of the number that follows them."""
    between: list[str] = []
    in_clause: set[Topic] = set()
    mentioned: set[Topic] = set()
    for token in reversed(list(_TOKEN.finditer(before))):
        word = token[0]
        # Digits are kept out of the cache, which would remember them.
        topic = None if word[0].isdigit() else _topic_of(word)
        if topic is Topic.CALL and _ARTICLE.search(before, 0, token.start()):
            topic = None
        if topic and not (word in _NAMES and not before[: token.start()][-1:].isalpha()):
            if not mentioned & PERSONAL and _is_direct(topic, between, before, token):
                return _labelled_by(topic, before, token)
            is_in_clause = _BREAKS.isdisjoint(between)
            if topic is Topic.REFERENCE and is_in_clause and not any(map(str.isdigit, between)):
                return Label(None, frozenset(in_clause | {topic}), frozenset(mentioned | {topic}))
            is_spent = topic is Topic.CALL and any(map(str.isdigit, between))
            if not is_spent and word.lower() not in _ONLY_DIRECT:
                mentioned.add(topic)
                in_clause.update([topic] * is_in_clause)
        between.append(word.lower())
    return Label(None, frozenset(in_clause), frozenset(mentioned))


def _is_direct(topic: Topic, between: list[str], before: str, token: re.Match[str]) -> bool:
    """Returns whether the label names the number. `between` has the words from the number back to it."""
    words = between[1:] if between[:1] == ["\n"] else between
    if topic in PERSONAL or topic is Topic.SERVICE:
        return vocabulary.PERSONAL_LINKS.issuperset(words)
    if vocabulary.LINKS.issuperset(words):
        return True
    if topic is not Topic.QUANTITY or len(between) > _FARTHEST_QUANTITY or not _BREAKS.isdisjoint(between):
        return False
    if between[0] in _DIRECTIONS:
        return not vocabulary.CHANGES.isdisjoint(_TOKEN.findall(before.lower()))
    return between[0] in vocabulary.BEFORE_A_QUANTITY or bool(_REST_OF_A_KEY.fullmatch(before, token.end()))


def _labelled_by(topic: Topic, before: str, token: re.Match[str]) -> Label:
    """Returns the label for a word that names the number, after checking the words before it.

    An earlier word can change the topic, as in "order id", "tax id" and "the phone on this order is".
    """
    if topic is Topic.ID and (earlier := _TOKEN.findall(before, max(0, token.start() - 16), token.start())):
        if earlier[-1].lower() in _STATE_IDS:
            return Label()
        if earlier[-1].isalpha() and _topic_of(earlier[-1]) in (Topic.REFERENCE, Topic.QUANTITY):
            topic = Topic.REFERENCE
    if token[0].endswith("s") and _COUNTED.search(before, 0, token.start()):
        topic = Topic.QUANTITY
    if _STATED.match(before, token.end()) and (head := _HEAD.search(before, 0, token.start())):
        outer = _topic_of(head[1])
        if outer in (Topic.PHONE, Topic.CARD, Topic.SSN) or (outer and head[2] == "of"):
            topic = outer
        elif head[1].lower() == "number" and head[2] == "for" and topic not in PERSONAL:
            return Label()
    return Label(topic, frozenset({topic}), frozenset({topic}))


def labels_nothing(text: str, start: int) -> bool:
    """Returns whether a "cc" starts here that a word cuts off from any number, as in most hex ids."""
    found = _CC_AND_A_WORD.match(text, start)
    return found is not None and found[1] not in _AFTER_A_LABEL


def hint(*topics: Topic, after_short: str = "") -> str:
    """Returns an RE2 pattern that is found wherever a word of these topics is, also in escaped JSON.

    `after_short` must follow a short word, which could otherwise be the start of another.
    """
    words = sorted(vocabulary.words_of(*topics))  # RE2 merges common prefixes only of adjacent words.
    long = [re.sub("[ .]", "(?:[ ._-]|%20)?", each) for each in words if len(each) > 4 or not each.isascii()]
    short = [each for each in words if len(each) <= 4 and each.isascii()]
    anywhere = f"(?i:{'|'.join(long)})"
    at_a_word = rf"(?:\A|[^A-Za-z]|\\[bfnrt]|%[23].)(?i:{'|'.join(short)})"
    in_camel_case = (f"{each[0].upper()}(?i:{each[1:]})" for each in short)
    return f"(?:{anywhere}|(?:{'|'.join([at_a_word, *in_camel_case])}){after_short})"


_personal_word_in = linear.finder_of(hint(*PERSONAL))

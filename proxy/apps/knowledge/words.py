"""Splits a text into search terms. That is done here, so that both databases find the same passages.

The terms are stored, so a change needs a migration.
"""

import re
import unicodedata
from itertools import pairwise

import Stemmer

# Han, kana and hangul have no spaces between words, so each character and each pair is a term.
_UNSPACED = "\u3040-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0dff\u0e31-\u0e4e"
"""Vowel signs and accents, which `re` takes for no part of a word."""
_RUNS = re.compile(f"([{_UNSPACED}]+)|(?:[^\\W_{_UNSPACED}]|[{_MARKS}])+")
_ONLY_UNSPACED = re.compile(f"[{_UNSPACED}]+")
_RAISED, _LOWERED, _FRACTIONS = "⁰¹²³⁴-⁹", "₀-₉", "¼-¾⅐-⅞"
_MARK_BESIDE_TEXT = re.compile(
    rf"(?<=\d)(?=[{_RAISED}{_LOWERED}{_FRACTIONS}①-⑳])|(?<=[{_RAISED}{_LOWERED}{_FRACTIONS}①-⑳])(?=\d)"
    rf"|(?<=[A-Za-z]{{3}})(?=[{_RAISED}™℠])|(?<=[{_RAISED}])(?=[A-Za-z]{{3}})"
)
"""Matches where a space must go, or normalizing would turn 49¹ into 491 and 1½ into 11/2.

It also keeps plan¹ from becoming plan1. A unit such as m² stays whole.
"""
_LONGEST = 64
_STEMMER = Stemmer.Stemmer("english")
_FILLERS = frozenset(
    _STEMMER.stemWords(
        re.findall(
            r"\w+",
            "a about an and are as at be but by can could did do does for from has have how i if in is it"
            " me my no not of on or our s should so t that the their there this to was we were"
            " what when where which who why will with would you your",
        )
    )
) | frozenset("的了吗呢吧啊么什怎是在我你请问和与")


def terms_in(text: str) -> list[str]:
    terms: list[str] = []
    spaced = text if text.isascii() else _MARK_BESIDE_TEXT.sub(" ", text)
    for match in _RUNS.finditer(unicodedata.normalize("NFKC", spaced).casefold().replace("\xad", "")):
        if run := match[1]:
            terms += [*run, *map("".join, pairwise(run))]
        else:
            terms.append(_STEMMER.stemWord(match[0][:_LONGEST]))
    return terms


def sought_in(query: str) -> list[str]:
    """Returns a query's distinct terms without stop words, unless it has no others."""
    terms = list(dict.fromkeys(terms_in(query)))
    return [term for term in terms if term not in _FILLERS] or terms


def is_character(term: str) -> bool:
    return len(term) == 1 and _ONLY_UNSPACED.fullmatch(term) is not None


def is_pair(term: str) -> bool:
    """Returns whether the term is two unspaced characters, which often straddle two words."""
    return len(term) == 2 and _ONLY_UNSPACED.fullmatch(term) is not None

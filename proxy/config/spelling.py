"""Finds the slips that make a written name match nothing, and the name that was probably meant."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from proxy.config.values import matches_any

_QUOTES = "\"'`“”‘’„«»「」『』＂＇"
_BETWEEN_WORDS = re.compile(r"[\s._/:-]")
_DISTINGUISHED_NAME = re.compile(r"\w+=[^,]+(?:, ?\w+=[^,]+)+")
_ONE_EACH = "write each as an entry of its own"


class Slip(NamedTuple):
    sign: str
    """A regular expression that finds it."""
    advice: str


Form = tuple[Slip, ...]
"""The slips that one sort of name can have."""

_CURLY_QUOTED = Slip(r"\A[“”‘’「].*[“”‘’」]\Z", "its curly quotes are part of it; write straight ones")
_PADDED = Slip(r"\A\s|\s\Z", "it starts or ends with a space or a line break; remove that")
_QUOTED = Slip(
    rf"\A[{_QUOTES}]|[{_QUOTES}]\Z", "a quotation mark is part of it; remove that, or write straight ones"
)
_INVISIBLE = Slip(
    "[\x00-\x1f\x7f\u00a0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]",
    "it has a line break, a tab or an invisible character; type it again",
)
_LIST_MARKS = Slip(r"\A(?:[\[【（]|- )|\A-?\Z", "it is empty, or has the marks of a list; write [a, b]")
_SEVERAL = Slip("[,;，；、]", f"a comma or a semicolon does not separate names here; {_ONE_EACH}")
_ALTERNATIVES = Slip("[|｜]", f"a bar does not separate names here; {_ONE_EACH}")
_SPACED = Slip(r"\s", f"a space does not separate names; {_ONE_EACH}, or * for a space within one")
_FULL_WIDTH = Slip(
    "[。．：＿－／\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\u2010-\u2015]",
    "it has a full-width character or a long dash; write it in ASCII",
)
_JOINED = Slip(r"[/\\+&=／＋＆]", f"a slash, +, & or = does not separate names; {_ONE_EACH}")
_ENCLOSED = Slip(
    r"\A[<({《].*[>)}》]\Z|[:：\u200c\u200d\ufe0f]\Z",
    "the brackets around it, or a colon or an invisible character after it, are part of it; remove that",
)

VALUE: Form = (_PADDED, _QUOTED, _INVISIBLE)
"""One value where no list is possible, such as a user's tenant."""
IDENTITY: Form = (*VALUE, _LIST_MARKS, _SEVERAL)
"""A name that another system chose, such as a role's. It may have spaces and bars."""
CODE: Form = (_CURLY_QUOTED, _SEVERAL)
"""A service's status code, which may be any text, or empty."""
NAME: Form = (*IDENTITY, _ALTERNATIVES, _SPACED, _FULL_WIDTH)
TOOL: Form = (
    *NAME,
    Slip(  # The URI of an MCP resource may have these.
        r"\A(?!.*\.resource:).*(?:[(){}\[\]^$\\?]|\.\Z)",
        f"only * is special in a pattern, and a name does not end in a dot; {_ONE_EACH}",
    ),
)
MEMBER: Form = (
    *IDENTITY,
    _ALTERNATIVES,
    _FULL_WIDTH,
    Slip(r"\s", f"a space does not separate names; {_ONE_EACH}"),
    Slip(r"\*", "* is not special here; write each name in full"),
)
"""The name of an argument, or of another member of a JSON object."""
NESTED_MEMBER: Form = (
    *MEMBER,
    _JOINED,
    _ENCLOSED,
    Slip(r"[.\[]", "it is a path, and a name is found at any depth; write its last part alone"),
)
FIELD_PATH: Form = (
    *IDENTITY,
    _ALTERNATIVES,
    Slip(r"[。＊]|\s\.|\.\s|\A/|->", "write names with an ASCII dot between them, and nothing else"),
    _JOINED,
    _ENCLOSED,
    Slip(r"(?:\A|\.)[0-9]{1,2}\.", "a path goes through every item of a list; leave the position out"),
)
WORDS: Form = (
    _CURLY_QUOTED,
    Slip(
        r"[;，；、|\n](?!\Z)|,(?![0-9]{3}\b| ?(?i:inc|ltd|llc|llp|co|corp|jr|sr)\b)",
        f"it would be found only as a whole; {_ONE_EACH}, or put a phrase with this mark under `patterns`",
    ),
)
EXPRESSION: Form = (
    _CURLY_QUOTED,
    Slip(r"\A\s|\s\Z", r"it starts or ends with a space or a line break; remove that, or write \s"),
    Slip(r"""\Ar(["']).*\1\Z""", "Python's r and its quotes are part of it; write it in single quotes alone"),
    Slip("｛[0-9]|［\\w-|＼[a-zA-Z]", "it has a full-width bracket or backslash; write it in ASCII"),
)


def slip_in(name: str, form: Form) -> str | None:
    """Returns the cause and the fix of the first slip, without quoting the name."""
    if _DISTINGUISHED_NAME.fullmatch(name) and name == name.strip():  # As LDAP names a user or a group.
        return None
    return next((slip.advice for slip in form if re.search(slip.sign, name)), None)


def folded(name: str) -> str:
    """Returns the name without its case and separators, so that `crm_getOrder` equals `CRM.get_order`."""
    return _BETWEEN_WORDS.sub("", name).casefold()


def nearest(name: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    by_folded = {folded(each): each for each in reversed(list(known))}
    close = difflib.get_close_matches(folded(name), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def matches_in_any_case(patterns: list[str], name: str | None) -> bool:
    return matches_any([each.lower() for each in patterns], name and name.lower())


def restricts(patterns: list[str], name: str | None) -> bool:
    """Whether the patterns of a limit or a budget name this caller or call.

    No list of tenants or users exists to check them against, so they are read generously: in any case, and
    one with spaces as each of its words too.
    """
    return matches_in_any_case([*patterns, *(word for each in patterns for word in each.split())], name)

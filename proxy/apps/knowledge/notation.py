"""Plain-text notation for raised, lowered and struck-out text, which would otherwise change its neighbours.

`before` and `after` are the texts on either side. Only their nearest characters matter.
"""

import re
import textwrap

_ORDINAL = re.compile(r"st|nd|rd|th|er|re|e|ème|[oaºª]", re.IGNORECASE)
_LOWERED_DIGITS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LONGEST_STRUCK = 200
"""A longer text is marked in parts, so that no passage can begin after the only opening mark."""


def superscript(before: str, text: str, after: str) -> str:
    """Returns `^1` or `^(n+1)`. An ordinal's ending, a sign such as ® and a mark such as [1] need neither."""
    if before[-1:].isdecimal() and _ORDINAL.fullmatch(text) and not after[:1].isalnum():
        return text
    return _marked("^", text, after)


def subscript(before: str, text: str, after: str) -> str:
    """Returns `_2`, or `₂` in a formula such as H₂O, which a search for H2O then still finds."""
    is_in_a_formula = before[-1:].isalpha() or before.endswith(")")
    if is_in_a_formula and text.isdecimal() and not after[:1].isdecimal():
        return text.translate(_LOWERED_DIGITS)
    return _marked("_", text, after)


def _marked(sign: str, text: str, after: str) -> str:
    inner = text.strip()
    if not any(map(str.isalnum, inner)) or re.fullmatch(r"(\[[^\]]*\])+", inner):
        return text
    would_run_on = inner == text.lstrip() and re.match(r"[^\W_]|[.,][0-9]", after)
    marked = f"{sign}{inner}" if inner.isalnum() and not would_run_on else f"{sign}({inner})"
    return text.replace(inner, marked, 1)


def struck_out(before: str, text: str, after: str) -> str:
    """Returns the text between `~~`, as Markdown writes it, apart from the words around it."""
    parts = textwrap.wrap(" ".join(text.split()), _LONGEST_STRUCK, break_on_hyphens=False)
    if not parts:
        return text
    start = " " if text[0].isspace() or before[-1:].strip() else ""
    end = " " if text[-1].isspace() or after[:1].strip(" \n.,;:)") or after[1:2].isdecimal() else ""
    return start + " ".join(f"~~{part}~~" for part in parts) + end

"""Tells a slip of the fingers from another name, where any name could be real."""

from collections.abc import Iterable

from proxy.config import spelling

_SHORTEST_WITH_A_SWAP = 4
_SHORTEST = 5
_LISTED = 12


def typo_of(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that this one misspells, if it is too close to be a name of its own."""
    return next((each for each in sorted(known) if each != name and _is_typo(name, each)), None)


def resembled_by(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that this one is close to, for use where hardly any other name is real."""
    names = sorted(known)
    return typo_of(name, names) or spelling.nearest(name, names, cutoff=0.8)


def _is_typo(written: str, known: str) -> bool:
    first, second = spelling.folded(written), spelling.folded(known)
    if first == second:
        return True
    start = _shared_start(first, second)
    end = _shared_start(first[start:][::-1], second[start:][::-1])
    one, other = first[start : len(first) - end], second[start : len(second) - end]
    # Numbered names and plurals are usually real, and one Chinese character is a word of its own.
    if not ((one + other).isascii() and (one + other).isalpha()) or (one + other == "s" and not end):
        return False
    if len(one) == 2 and one == other[::-1]:
        return len(second) >= _SHORTEST_WITH_A_SWAP
    # Another first letter often makes a real word, as in `get_user` and `set_user`, or `mail` and `email`.
    is_inside = not _starts_a_word(written if one else known, start)
    return max(len(first), len(second)) >= _SHORTEST and max(len(one), len(other)) == 1 and is_inside


def _shared_start(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _starts_a_word(name: str, letters_before: int) -> bool:
    starts = (at for at, each in enumerate(name) if at == 0 or not each.isalnum())
    return any(len(spelling.folded(name[:at])) == letters_before for at in starts)


def advice_for(name: str, known: Iterable[str], plural: str) -> str:
    """Returns the end of a message: the nearest known name, or else the first few of them."""
    names = sorted(known)
    if close := typo_of(name, names) or spelling.nearest(name, names, cutoff=0.6):
        return f"did you mean `{close}`?"
    if not names:
        return f"there are no {plural}"
    return f"the {plural} are: {', '.join(names[:_LISTED])}{', ...' * (len(names) > _LISTED)}"

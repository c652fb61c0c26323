"""Spells tool names so that every model provider accepts them."""

import hashlib
import re
import unicodedata

MAX_LENGTH = 64
_DIGEST_LENGTH = 10
_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""The names that every provider accepts. OpenAI sets the length. Gemini refuses a leading digit or hyphen."""
_ENDS_IN_A_DIGEST = re.compile(r"-[0-9a-f]{10}\Z")
_WORD = re.compile(r"[A-Za-z0-9-]+")


def is_accepted(name: str) -> bool:
    return _ACCEPTED.fullmatch(name) is not None


def ends_in_a_digest(name: str) -> bool:
    return _ENDS_IN_A_DIGEST.search(name) is not None


def stem_of(name: str) -> str:
    """Returns the ASCII words of the name, cut to leave room for a digest."""
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    words = "_".join(_WORD.findall("".join(letters))) or "tool"
    return (words if words[0].isalpha() else f"_{words}")[: MAX_LENGTH - _DIGEST_LENGTH - 1]


def with_digest(name: str, attempt: int = 0) -> str:
    """Returns an accepted name that depends only on the arguments, since clients store it."""
    digest = hashlib.sha256(f"{attempt} {name}".encode(errors="surrogatepass")).hexdigest()
    return f"{stem_of(name)}-{digest[:_DIGEST_LENGTH]}"

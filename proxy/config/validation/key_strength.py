"""Refuses a credential that could be guessed, where a caller from another host could try it."""

import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from proxy.config import credentials
from proxy.config.document import Location, Problem
from proxy.config.schema import Config
from proxy.config.sections.identity import KEY_PREFIX
from proxy.config.values import is_loopback

SHORTEST = 16
"""The fewest characters that a credential has after its prefix. `openssl rand -hex 8` gives as many."""
_FEWEST_PARTS = 8
_SHORTEST_RUN = 4
"""The shortest sequence or repeat that counts, because shorter ones are common in random text."""
_SEPARATORS = str.maketrans("", "", "-_.,:!$<>()[]{} ")
_WORD = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,12}")
_NUMBER = re.compile(r"v?[0-9]{1,4}")
_ROWS: tuple[str, ...] = (
    "01234567890",
    "abcdefghijklmnopqrstuvwxyz",
    "qwertyuiopasdfghjklzxcvbnm",
    "1q2w3e4r5t6y7u8i9o0p",
)
_ROWS += tuple("".join(each * 2 for each in row) for row in _ROWS[:2])
_SEQUENCES = (*_ROWS, *(row[::-1] for row in _ROWS))
_WORDS = """
    access actual admin administrator agent and api assistant auth before change changed characters chars
    client console default demo deploy dev dummy enter example fake fill gateway generate goes here hex
    insecure insert internal jwt key knowledge least letmein local long master me must my not office one
    openssl own passw0rd password paste placeholder please prod production put rand random real replace
    reports returns root sample secret secure service shared sidegate some something staging string strong
    super support temp test testing the this tickets todo token use user value very welcome with your
    2024 2025 2026 2027 2028 256bit 256bits deadbeef p@ssw0rd iloveyou
    correcthorsebatterystaple astringsecretatleast
    123e4567e89b12d3a456426614174000 550e8400e29b41d4a716446655440000
""".split()  # noqa: SIM905
"""The words that placeholders are made of, in Sidegate's docs and others', and in sample JWTs and UUIDs."""


def weakness(secret: str, names: Iterable[str] = ()) -> str | None:
    """Returns why the secret could be guessed, or None. `names` are words that an attacker would know."""
    secret = secret.removeprefix(KEY_PREFIX)
    if len(secret) < SHORTEST:
        return f"it has fewer than {SHORTEST} characters of its own"
    words = [*_WORDS, *map(_plain, names)]
    if _is_a_short_phrase(secret, words):
        return "it is a short phrase of words and numbers"
    text, position = _plain(secret), 0
    for _ in range(_FEWEST_PARTS):
        if position >= len(text):
            return "it is made of common words, sequences or repeats"
        position += _length_of_part(text, position, words)
    return None


def _is_a_short_phrase(secret: str, words: list[str]) -> bool:
    """Returns whether the secret reads like `acme-billing-key-2026`.

    A word that is not among `words` counts as two parts.
    """
    parts = re.split(r"[-_. ]+", secret)
    if not all(_WORD.fullmatch(part) or _NUMBER.fullmatch(part) for part in parts):
        return False
    rare = [part for part in parts if part.isalpha() and part.lower() not in words]
    return len(parts) + len(rare) < _FEWEST_PARTS


def _plain(text: str) -> str:
    return text.lower().translate(_SEPARATORS)


def _length_of_part(text: str, position: int, words: list[str]) -> int:
    """Returns how much one guess covers from here: a word, a sequence, a repeat, or else one character."""
    rest = text[position:]
    sources = [text[start:] for start in range(position)]
    sources += [row[row.index(rest[0]) :] for row in _SEQUENCES if rest[0] in row]
    run = max((len(commonprefix([rest, each])) for each in sources), default=0)  # noqa: RUF071
    return max([1, run * (run >= _SHORTEST_RUN), *(len(word) for word in words if rest.startswith(word))])


def errors(config: Config) -> Iterator[Problem]:
    for at, secret in credentials.of(config).items():
        names = [str(at[1])] if at[0] == "agents" else []
        if (listener := _open_listener(config, at)) and (why := weakness(secret, names)):
            command = f"echo {KEY_PREFIX}$(openssl rand -hex 32)" if names else "openssl rand -hex 32"
            yield Problem(
                at, f"it could be guessed, since {why}, and `{listener}` is not on loopback; use `{command}`"
            )


def _open_listener(config: Config, credential: Location) -> str | None:
    """Returns the key of a listener that takes this credential from other hosts, if there is one."""
    data = {"listen": config.listen}
    data |= {
        f"upstreams.{name}.listen": each.listen for name, each in config.upstreams.items() if each.listen
    }
    admin = {"admin.listen": config.admin.listen}
    listeners = admin if credential == credentials.ADMIN_TOKEN else data
    if credential == credentials.JWT_SECRET and config.admin.audience:
        listeners = data | admin
    return next((key for key, address in listeners.items() if not is_loopback(address.host)), None)

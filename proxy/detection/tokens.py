"""The detectors for email addresses, IBANs, IP addresses and credentials.

No hint requires a word boundary, because hints run on encoded JSON, where the `n` of `\\n` hides one.
"""

import ipaddress
import re
from collections.abc import Callable
from functools import cache

from proxy.detection.patterns import PatternDetector

_FILE_TYPE = re.compile(
    r"png|jpe?g|gif|svg|webp|avif|ico|css|[cm]?jsx?|tsx?|json|html?|txt|log|pdf|ya?ml|xml|py|rb|jar|tgz|gz|tar|whl|patch"
    r"|service|socket|timer|target",
    re.IGNORECASE,
)
_IN_CODE = re.compile(r"git@|.*@(?:self|np|torch|tf)\.")
_BEFORE_A_HOST = re.compile(r"://[^\s/@?#]*\Z|(?<![a-z])(?:ssh|scp|sftp|rsync)(?: [!-~]+){0,4} \Z")
_BEFORE_A_VERSION = re.compile(
    r"(?i:(?:(?<![a-z])(?:ver|build|release[ds]?|section|clause|rev|sdk|driver|patch|oid)|version|firmware"
    r"|(?:upgrad|downgrad|bump)\w*(?: [\w.]+){0,3} (?:to|from)|版本号?|固件|驱动|升级|降级|第)"
    r"""(?: (?:is|was|to)|[是为到至])?[\s"':：=(（>]{0,5})\Z|[A-Z][A-Za-z]+/\Z|[=~<>]=\Z|\d\.\Z"""
)
_INSIDE_A_WORD = re.compile(r"(?i)(?<![a-z])ip\Z|([0-9a-z])\Z")
_END_OF_A_GROUP = re.compile(r"[0-9A-Za-z](?![0-9A-Za-z])")
_NOT_A_SECRET = re.compile(r"(?i)[$<{%*]|pass(?:word|wd)?\Z|pwd\Z|x+\Z|your")
_RANDOM = re.compile(r"(?=[A-Za-z0-9]*(?:\d|[a-z][A-Z]))[A-Za-z0-9]{8}")

_KEYS = (
    r"(?:sk|sg|xai|pplx|glpat|xox[abeprs]|xapp|pypi)-[\w-]{20,}",
    r"(?:[sr]k_(?:live|test)|whsec|gh[pousr]|github_pat|hf|npm|gsk|r8|dop_v1|shpat)_\w{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"LTAI[A-Za-z0-9]{12,20}\b",
    r"AKID[A-Za-z0-9]{32}",
    r"ya29\.[\w-]{30,}",
    r"SG\.[\w-]{20,}\.[\w-]{20,}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*(?:\.[\w-]+\.[\w-]+)?",
)
_KEY_LINE = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = (
    rf"-----BEGIN {_KEY_LINE}(?:\s+(?:Proc-Type|DEK-Info|Version|Comment):[ -~]*)*"
    rf"(?:\s*[A-Za-z0-9+/=]{{16,}})+(?:(?:\s+[A-Za-z0-9+/=]{{1,15}}){{0,2}}\s*-----END {_KEY_LINE})?"
)
_LATIN = r"\wÀ-ÖØ-öø-ɏ"
_HEX = "[0-9A-Fa-f]{1,4}"
_ROUTABLE = "(?:200[1-3]|2[4-9A-Fa-f][0-9A-Fa-f]{2}|[Ff][C-Ec-e][0-9A-Fa-f]{2})"


def _is_email(value: str, before: str) -> bool:
    is_file = _FILE_TYPE.fullmatch(value.rpartition(".")[2])
    return not (is_file or _IN_CODE.match(value) or _BEFORE_A_HOST.search(before))


@cache
def _symbols_in_an_iban_of(country: str) -> int:
    """Returns the length of the country's IBANs, or 0 for a country that issues none."""
    from stdnum import numdb

    layout = numdb.get("iban").info(country)[0][1].get("bban")  # As in "8!n10!n".
    return 4 + sum(map(int, re.findall(r"\d+", layout))) if layout else 0


def _iban_length(value: str, before: str) -> int:
    """Returns the length of the valid IBAN at the start of a match, or 0.

    The match runs on into the words that follow. The length is checked first, because many hex ids start
    like an IBAN and few are as long.
    """
    symbols = _symbols_in_an_iban_of(value[:2].upper())
    for group in _END_OF_A_GROUP.finditer(value, 14) if symbols else ():
        written = value[: group.end()]
        if len(written) - written.count(" ") - written.count("-") == symbols:
            from stdnum import iban

            return len(written) * iban.is_valid(written, check_country=False)
    return 0


def _is_ip_address(value: str, before: str) -> bool:
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    is_inside = (edge := _INSIDE_A_WORD.search(before[-3:])) and edge[1]
    is_nobodys = address.is_loopback or value.startswith(("0.", "255."))
    return not (is_inside or is_nobodys or _BEFORE_A_VERSION.search(before))


def _is_random(value: str, before: str) -> bool:
    """Returns whether the value looks like a real key, unlike `sk-your-key-goes-here` or a row of x."""
    return len(set(value)) > 8 and bool(
        (value.isupper() and value.isalnum()) or _RANDOM.search(value, 0, 256)
    )


def _is_password(value: str, before: str) -> bool:
    return not _NOT_A_SECRET.match(value)


def _at_a_word(kind: str, source: str, length: Callable[[str, str], int]) -> PatternDetector:
    return PatternDetector(kind, rf"\b(?:{source})", length, hint=source)


DETECTORS = (
    PatternDetector(
        "email",
        rf"(?:(?:\w[\w.-]*)?[OoDd]')?[{_LATIN}][{_LATIN}.%+-]*(?:@|%40)(?:[A-Za-z0-9-]+\.)+[A-Za-z]{{2,}}",
        _is_email,
        hint=r"(?:@|%40)[A-Za-z0-9.-]+\.[A-Za-z]{2}",
    ),
    PatternDetector(
        "iban",
        r"\b[A-Za-z]{2}\d\d[ -]?[A-Za-z0-9]{4}(?:[ -]?[A-Za-z0-9]){7,27}",
        _iban_length,
        hint=r"(?:\b|\\[nrt])[A-Za-z]{2}\d\d[ -]?[A-Za-z0-9]{4}(?:[ -]?[A-Za-z0-9]){7}",
    ),
    PatternDetector("ip_address", r"\d+(?:\.\d+){3,}[A-Za-z版]?", _is_ip_address),
    _at_a_word(
        "ip_address",
        rf"{_ROUTABLE}(?:(?::{_HEX}){{7}}|(?::{_HEX}){{0,6}}::(?:{_HEX}(?::{_HEX}){{0,6}})?)\w*",
        _is_ip_address,
    ),
    _at_a_word("credential", "|".join(_KEYS), _is_random),
    PatternDetector("credential", _PRIVATE_KEY, hint="PRIVATE KEY"),
    PatternDetector("credential", r"[a-z]://[\w.%+-]*:(?P<value>[!$-.0-;=A-Z^_a-z~]+)@", _is_password),
    PatternDetector(
        "credential",
        r"""(?:Bearer |(?i:secret_?access_?key)["']? ?[=:] ?["']?)(?P<value>[\w.~+/-]{20,}[\w=]=?)""",
        _is_random,
        hint=r"Bearer [\w.~+/-]{20}|(?i:secret_?access_?key)",
    ),
)

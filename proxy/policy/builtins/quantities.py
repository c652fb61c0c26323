"""Rego's built-ins for amounts with units, and for semantic versions."""

import math
import re
from fractions import Fraction
from typing import Any

from proxy.policy.builtins import Builtins
from proxy.policy.builtins.values import Number, is_accepted_by, string

_AMOUNT = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?)([a-zA-Z]*)")
_FACTORS = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for binary, base in (("", 1000), ("i", 1024))
}
_DECIMALS = 10
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"v?([0-9]+)\.([0-9]+)\.([0-9]+)(?:-({_IDENTIFIERS})?)?(?:\+(?:{_IDENTIFIERS})?)?")


def _amount_and_unit(text: Any) -> tuple[Fraction, str]:
    if (found := _AMOUNT.fullmatch(string(text).replace('"', ""))) is None:
        raise ValueError("not a number with a unit")
    return Fraction(found[1]), found[2]


def _parse(text: Any) -> int | Number:
    amount, unit = _amount_and_unit(text)
    amount *= Fraction(1, 1000) if unit == "m" else _FACTORS[unit.lower()]
    if amount.denominator == 1:
        return amount.numerator
    whole, rest = divmod(math.floor(abs(amount) * 10**_DECIMALS + Fraction(1, 2)), 10**_DECIMALS)
    return Number(f"{'-' * (amount < 0)}{whole}.{rest:0{_DECIMALS}}")


def _parse_bytes(text: Any) -> int:
    amount, unit = _amount_and_unit(text)
    factor = _FACTORS[unit.lower().removesuffix("b") or unit]
    return int(_in_64_bits(_in_64_bits(amount) * factor))


def _in_64_bits(number: Fraction) -> Fraction:
    """Rounds to the binary precision with which OPA multiplies, so that both engines cut off alike."""
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    exponent += abs(number) >= Fraction(2) ** exponent
    unit = Fraction(2) ** (exponent - 64)
    return round(number / unit) * unit


def _precedence(version: Any) -> tuple[Any, ...]:
    """Returns a key that orders versions. A release follows its pre-releases, and a build does not count."""
    if (found := _VERSION.fullmatch(string(version))) is None:
        raise ValueError("not a semantic version")
    *numbers, early = found.groups("")
    identifiers = [(0, int(each)) if each.isdigit() else (1, each) for each in early.split(".")]
    return *map(int, numbers), not early, identifiers


def _compare(first: Any, second: Any) -> int:
    one, other = _precedence(first), _precedence(second)
    return (one > other) - (one < other)


BUILTINS: Builtins = {
    "semver.compare": _compare,
    "semver.is_valid": is_accepted_by(_precedence),
    "units.parse": _parse,
    "units.parse_bytes": _parse_bytes,
}

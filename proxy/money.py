"""Money as a whole number of 10^-18 of the currency, so that no sum is ever rounded."""

import math
from decimal import Decimal
from fractions import Fraction

_PLACES = 18
ONE: int = 10**_PLACES
"""One unit of the currency."""


def of(amount: Decimal, per: int = 1) -> int:
    """Returns `amount / per` as a whole number of the smallest units.

    It rounds up, which affects a price per million tokens only beyond its twelfth decimal.
    """
    return math.ceil(Fraction(amount) * ONE / per)


def text(amount: int) -> str:
    """Returns an amount as a decimal number, without trailing zeros."""
    if amount < 0:
        return f"-{text(-amount)}"
    digits = str(amount).zfill(_PLACES + 1)
    return f"{digits[:-_PLACES]}.{digits[-_PLACES:]}".rstrip("0").rstrip(".")

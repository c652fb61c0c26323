"""Converts the Python values that drivers return to JSON values, without loss."""

import base64
import datetime
import math
from decimal import Decimal
from typing import Any

from adapters import json_text
from adapters.connectors.contract import Rejected
from adapters.errors import TooLarge


def json_scalar(value: object) -> Any:
    """Returns the value as a JSON scalar. A value for which JSON has no type becomes text."""
    match value:
        case None | bool() | int() | str() | json_text.Number():
            return value
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal() if value.is_finite():
            number = json_text.Number(value)
            # Spelling out 1E+999999999 would take a gigabyte.
            number.literal = format(value, "f") if abs(value.adjusted()) < 400 else str(value)
            return number if math.isfinite(number) else number.literal
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)


def exact_number(number: float) -> int | Decimal:
    """Returns the number as the caller wrote it. JSON Schema counts 5.0 as an integer, so it becomes one."""
    exact = Decimal(number.literal if isinstance(number, json_text.Number) else repr(number))
    return int(exact) if exact == exact.to_integral_value() else exact


def too_large(max_bytes: int) -> TooLarge:
    return TooLarge(f"the result is larger than {max_bytes} bytes")


def not_unicode() -> Rejected:
    return Rejected("An argument holds half of a surrogate pair, which is not text.", is_callers=True)

"""Converts JSON values to what zeep writes into an envelope, and what zeep reads back to JSON."""

import datetime
from collections import deque
from typing import Any

import isodate  # type: ignore[import-untyped]
from lxml import etree
from zeep import xsd

from adapters import json_text
from adapters.connectors.values import exact_number, json_scalar


def for_zeep(value: Any) -> Any:
    """Returns the value with exact numbers. zeep would write a float with `str`, rounded or with exponent."""
    match value:
        case dict():
            return {name: for_zeep(member) for name, member in value.items()}
        case list():
            return [for_zeep(item) for item in value]
        case float():
            exact = exact_number(value)
            return exact if isinstance(exact, int) else json_text.dump(json_scalar(exact)).decode()
    return value


def as_json(value: Any) -> Any:
    match value:
        case xsd.CompoundValue() | dict():
            return {name: as_json(value[name]) for name in value}
        case xsd.AnyObject():
            return as_json(value.value)
        case datetime.timedelta() | isodate.Duration():
            return isodate.duration_isoformat(value)
        case _ if etree.iselement(value):  # Content that the WSDL leaves open.
            return etree.tostring(value, encoding="unicode", with_tail=False)
        case list() | tuple() | deque():
            return [as_json(item) for item in value]
    return json_scalar(value)

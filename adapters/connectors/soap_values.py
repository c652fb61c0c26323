"""JSON values to what zeep writes into an envelope, and what it reads back to JSON."""

import datetime
import logging
from collections import deque
from typing import Any

import isodate  # type: ignore[import-untyped]
from lxml import etree
from zeep import xsd
from zeep.xsd.const import xsi_ns
from zeep.xsd.types import builtins

from adapters import json_text
from adapters.connectors.values import exact_number, json_scalar

_CALENDAR_TYPES = (
    *(builtins.DateTime, builtins.Date, builtins.Time, builtins.Duration),
    *(builtins.gYear, builtins.gYearMonth, builtins.gMonth, builtins.gMonthDay, builtins.gDay),
)


def _read_simple_element(self: Any, xmlelement: etree._Element, *_: object, **__: object) -> Any:
    if xmlelement.text is None:
        is_nil = xmlelement.get(xsi_ns("nil")) in ("true", "1")
        return "" if isinstance(self, builtins.String) and not is_nil else None
    if isinstance(self, _CALENDAR_TYPES):
        return xmlelement.text.strip()
    try:
        return self.pythonvalue(xmlelement.text)
    except (TypeError, ValueError, ArithmeticError):
        return xmlelement.text


# zeep drops a date's zone, and reads both an empty string and text that does not fit its type as null.
# It has no hook for this, and nothing else in the process uses it.
xsd.AnySimpleType.parse_xmlelement = _read_simple_element  # type: ignore[method-assign]
# Of an attribute that does not fit its type, it logs the value.
logging.getLogger("zeep.xsd").setLevel(logging.CRITICAL)


def for_zeep(value: Any) -> Any:
    """zeep writes a number with `str`, which would round it or give it an exponent."""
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
        case etree._Element():  # Content that the WSDL leaves open.
            return etree.tostring(value, encoding="unicode", with_tail=False)
        case list() | tuple() | deque():
            return [as_json(item) for item in value]
    return json_scalar(value)

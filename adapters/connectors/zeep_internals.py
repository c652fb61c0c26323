"""The one change that Sidegate makes inside zeep. No other module goes beyond zeep's documented API."""

import logging
from typing import Any

from zeep import xsd
from zeep.xsd.const import xsi_ns
from zeep.xsd.types import builtins

from adapters.connectors.xml_text import Element

_CALENDAR_TYPES = (
    *(builtins.DateTime, builtins.Date, builtins.Time, builtins.Duration),
    *(builtins.gYear, builtins.gYearMonth, builtins.gMonth, builtins.gMonthDay, builtins.gDay),
)


def read_values_exactly() -> None:
    """Replaces zeep's reader of simple elements, for the whole process, and silences its log of values.

    zeep drops a date's zone, and reads both an empty string and text that does not fit its type as null.
    It has no hook for this, and nothing else in the process uses zeep.
    """
    xsd.AnySimpleType.parse_xmlelement = _read_simple_element  # type: ignore[method-assign]
    # zeep logs the value of an attribute that does not fit its type.
    logging.getLogger("zeep.xsd").setLevel(logging.CRITICAL)


def _read_simple_element(self: Any, xmlelement: Element, *_: object, **__: object) -> Any:
    if xmlelement.text is None:
        is_nil = xmlelement.get(xsi_ns("nil")) in ("true", "1")
        return "" if isinstance(self, builtins.String) and not is_nil else None
    if isinstance(self, _CALENDAR_TYPES):
        return xmlelement.text.strip()
    try:
        return self.pythonvalue(xmlelement.text)
    except (TypeError, ValueError, ArithmeticError):
        return xmlelement.text

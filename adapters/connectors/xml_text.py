"""Parses XML from a service, in whatever character set it came. A DTD is refused, and so are entities."""

import codecs
import re
from contextlib import suppress
from typing import Any

from lxml import etree

from adapters.errors import Malformed

Element = Any  # lxml has no annotations.

_DECLARATION = re.compile(r"\A[\ufeff\s]*(<\?xml\s[^>]*\?>)?")
_DECLARED = re.compile(rb"""\s*<\?xml\s[^>]*?encoding\s*=\s*["']([\w.-]+)""")
_LABELLED = re.compile(r"""charset\s*=\s*["']?([\w.-]+)""", re.IGNORECASE)
# Text labelled so often holds characters that only the superset has.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030"}


def content_type_in(headers: list[tuple[str, str]]) -> str:
    return next((value for name, value in headers if name.lower() == "content-type"), "")


def parse(body: bytes, content_type: str) -> Element:
    """Returns the root element. Raises Malformed, with a message that completes "The document ..."."""
    text = _DECLARATION.sub("", _decode(body, content_type), count=1)
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(text, parser)
    except (etree.XMLSyntaxError, ValueError):
        raise Malformed("is not well-formed XML") from None
    if root.getroottree().docinfo.doctype:
        raise Malformed("has a DTD")
    return root


def _decode(body: bytes, content_type: str) -> str:
    declared, labelled = _DECLARED.match(body), _LABELLED.search(content_type)
    names = [declared[1].decode().lower()] if declared else []
    names += [labelled[1].lower()] if labelled else []
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        names = ["utf-16"]
    # Services often get one of the two labels wrong. Other text is almost never valid UTF-8, so that
    # goes first if either names it.
    for name in [*sorted(names, key=lambda name: name != "utf-8"), "utf-8"]:
        with suppress(LookupError, UnicodeError):
            return body.decode(_SUPERSETS.get(name, name))
    raise Malformed("is not in the character set that it declares")

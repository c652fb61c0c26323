"""Loads a WSDL and its imports, from the upstream's own origin or, for a WSDL in a file, from files."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

import zeep
from lxml import etree
from zeep.wsdl import Document

from adapters.connectors import xml_text
from adapters.connectors.contract import Broken, Send
from adapters.errors import Malformed

MAX_DOCUMENTS = 64
_SETTINGS = zeep.Settings(forbid_dtd=True, force_https=False)

# RPC/encoded services import this namespace from the web. It is their array and their boxed scalars.
_ENCODING = "http://schemas.xmlsoap.org/soap/encoding/"
_BOXED = "string boolean decimal float double integer long int short byte dateTime date time base64Binary"
_ENCODING_SCHEMA = f"""
<schema xmlns="http://www.w3.org/2001/XMLSchema" xmlns:enc="{_ENCODING}" targetNamespace="{_ENCODING}">
  <attribute name="arrayType" type="string"/>
  <group name="Array">
    <sequence><any minOccurs="0" maxOccurs="unbounded" processContents="lax"/></sequence>
  </group>
  <complexType name="Array"><group ref="enc:Array" minOccurs="0"/></complexType>
  <simpleType name="base64"><restriction base="base64Binary"/></simpleType>
  {"".join(f'<simpleType name="{name}"><restriction base="{name}"/></simpleType>' for name in _BOXED.split())}
</schema>""".encode()


class _NotFetched(Exception):
    """zeep asked for a document that has not been fetched. The argument is its location."""


class _Fetched:
    """A transport for zeep that serves only fetched documents, so that zeep opens no socket and no file."""

    def __init__(self) -> None:
        self.documents = {_ENCODING: _ENCODING_SCHEMA}

    def load(self, location: str) -> bytes:
        if location not in self.documents:
            raise _NotFetched(location)
        return self.documents[location]


async def load(location: str, service_url: str, send: Send) -> Document:
    fetched = _Fetched()
    # zeep cannot await an import, so it starts again after each one that it lacks.
    wanted = location
    for _ in range(MAX_DOCUMENTS):
        fetched.documents[wanted] = await _fetch(wanted, service_url, send, allow_files="://" not in location)
        try:
            document = await asyncio.to_thread(Document, location, fetched, settings=_SETTINGS)  # type: ignore[arg-type]
        except _NotFetched as missing:
            wanted = missing.args[0]
        except Exception:  # zeep meets an odd document with almost any exception, and quotes its URL.
            raise Broken("has a WSDL that cannot be understood") from None
        else:
            if not document.services:
                raise Broken("has a WSDL that describes no SOAP service")
            return document
    raise Broken(f"has a WSDL of more than {MAX_DOCUMENTS} documents")


async def _fetch(location: str, service_url: str, send: Send, *, allow_files: bool) -> bytes:
    content_type = ""
    if allow_files and "://" not in location:
        try:
            body = await asyncio.to_thread(Path(location).read_bytes)
        except OSError:
            raise Broken("has a WSDL or schema file that cannot be read") from None
    elif _origin(location) == _origin(service_url):
        response = await send("GET", location, {}, b"")
        if response.status != 200:
            raise Broken(f"answered HTTP {response.status} when asked for its WSDL")
        body, content_type = response.body, xml_text.content_type_in(response.headers)
    else:
        raise Broken("has a WSDL or an import on another origin; save them as files, and set `wsdl`")
    try:
        in_utf8: bytes = etree.tostring(xml_text.parse(body, content_type), encoding="utf-8")
    except Malformed as error:
        raise Broken(f"has a WSDL that {error}") from None
    return in_utf8


def _origin(url: str) -> tuple[str, str | None, int] | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None

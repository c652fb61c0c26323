"""Calls one operation of a SOAP 1.1 or 1.2 service. zeep writes and reads envelopes, and sends nothing."""

import asyncio
from typing import Any

from lxml import etree
from zeep import exceptions
from zeep.wsa import WsAddressingPlugin
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import Soap12Binding, SoapBinding

from adapters import json_text
from adapters.connectors import wsdl, xml_text, zeep_internals
from adapters.connectors.contract import Broken, Invocation, Operation, Rejected, Result
from adapters.connectors.soap_values import as_json, for_zeep
from adapters.connectors.values import too_large
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.tools import tool_results

SoapOperation = Any  # zeep does not annotate its operations.

_MAX_FAULT_CHARACTERS = 1000

zeep_internals.read_values_exactly()


class Soap:
    """The connector to one SOAP service. The first call loads its WSDL."""

    def __init__(self, url: str, wsdl_location: str | None) -> None:
        self._url = url
        self._wsdl_location = wsdl_location or f"{url}{'&' if '?' in url else '?'}wsdl"
        self._document: Document | None = None
        self._loading = asyncio.Lock()

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> Any:
        async with self._loading:
            if self._document is None:
                self._document = await wsdl.load(self._wsdl_location, self._url, attempt.send)
        called = _find(self._document, operation.soap_operation)
        headers, body = _request(called, arguments, self._url)
        response = await attempt.send("POST", self._url, headers, body)
        # zeep reads in pure Python, and other calls should not wait behind a long response.
        result = await asyncio.to_thread(_result, called, response)
        if len(json_text.dump(result)) > attempt.max_bytes:
            raise too_large(attempt.max_bytes)
        return result

    async def close(self) -> None:
        """Does nothing, since the HTTP connections belong to the sidecar."""


def _find(document: Document, name: str) -> SoapOperation:
    bindings = (port.binding for service in document.services.values() for port in service.ports.values())
    for binding in bindings:
        if isinstance(binding, SoapBinding) and (found := binding.all().get(name)):  # type: ignore[no-untyped-call]
            return found
    raise Rejected(f"The service's WSDL has no SOAP operation {name!r}.")


def _request(called: SoapOperation, arguments: JsonObject, url: str) -> tuple[dict[str, str], bytes]:
    if "_soapheaders" in arguments:  # zeep would let it write the envelope's header.
        raise Rejected("'_soapheaders' is not an argument of the operation.", is_callers=True)
    try:
        message = called.create(**for_zeep(arguments))
    except (exceptions.Error, TypeError, ValueError, LookupError, AttributeError) as error:
        raise Rejected(f"The arguments do not fit the operation: {error}", is_callers=True) from None
    message.headers["Content-Type"] = _content_type(called)
    if called.abstract.wsa_action:
        addressing: Any = WsAddressingPlugin()
        addressing.egress(message.content, message.headers, called, {"address": url})
    return message.headers, etree.tostring(message.content, encoding="utf-8", xml_declaration=True)


def _content_type(called: SoapOperation) -> str:
    if isinstance(called.binding, Soap12Binding):
        return f'application/soap+xml; charset=utf-8; action="{called.soapaction}"'
    return "text/xml; charset=utf-8"


def _result(called: SoapOperation, response: Result) -> Any:
    is_success = 200 <= response.status < 300
    if is_success and not response.body.strip() and (called.output is None or response.status != 200):
        return None  # A one-way operation.
    try:
        envelope = xml_text.parse(response.body, xml_text.content_type_in(response.headers))
    except Malformed as error:
        raise (Broken(f"sent an answer that {error}") if is_success else _http_failure(response)) from None
    # A fault may come with any status, and in the other version of SOAP.
    namespace = etree.QName(envelope).namespace or ""
    if (fault := envelope.find(f"{{{namespace}}}Body/{{{namespace}}}Fault")) is not None:
        raise _rejection(fault)
    if not is_success:
        raise _http_failure(response)
    try:
        return as_json(called.process_reply(envelope))
    except Exception:  # zeep meets an odd response with almost any exception, and quotes it.
        raise Broken("sent an answer that does not fit its WSDL") from None


def _rejection(fault: xml_text.Element) -> Rejected:
    code = fault.findtext("{*}faultcode") or fault.findtext("{*}Code/{*}Value") or ""
    reason = fault.findtext("{*}faultstring") or fault.findtext("{*}Reason/{*}Text") or ""
    party = code.strip().rpartition(":")[2].partition(".")[0]  # As in soap:Client.NotFound.
    return Rejected(
        reason.strip()[:_MAX_FAULT_CHARACTERS] or "The service answered with a fault.",
        is_callers=party in ("Client", "Sender"),
        may_have_run=party not in ("Client", "Sender", "VersionMismatch", "MustUnderstand"),
    )


def _http_failure(response: Result) -> Exception:
    """Returns the error for an HTTP failure without a fault. A 5xx may be a gateway's, after the action."""
    if response.status >= 400 and tool_results.is_refusal(response.status):
        return Rejected(f"The service answered HTTP {response.status}.", is_transient=response.status == 429)
    return Broken(f"answered HTTP {response.status} with no SOAP fault")

import asyncio
from urllib.request import urlopen

import pytest

from adapters import json_text
from adapters.connectors.contract import Broken, Operation, Rejected, Result
from adapters.errors import TooLarge
from tests.adapters.connectors.calling import Caller
from tests.support import servers

pytestmark = pytest.mark.anyio

ECHO, GET, PLACE = (Operation(soap_operation=name) for name in ("Echo", "GetOrder", "PlaceOrder"))
URL = "http://127.0.0.1:1/service"  # Only ever given to `Scripted`, which opens no socket.
ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
ECHOED = ENVELOPE.format('<EchoResponse xmlns="urn:orders"><EchoResult>{}</EchoResult></EchoResponse>')
SCHEMA = '<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:t">{}</schema>'
TEXT_TYPE = '<simpleType name="Text"><restriction base="string"/></simpleType>'
RPC_WSDL = """
<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"
    xmlns:w="http://schemas.xmlsoap.org/wsdl/" xmlns:enc="http://schemas.xmlsoap.org/soap/encoding/"
    xmlns:t="urn:t" targetNamespace="urn:t">
  <types><schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:t">
    <import namespace="http://schemas.xmlsoap.org/soap/encoding/"/>
    <include schemaLocation="{}"/>
    <complexType name="Texts"><complexContent><restriction base="enc:Array">
      <attribute ref="enc:arrayType" w:arrayType="enc:string[]"/>
    </restriction></complexContent></complexType>
  </schema></types>
  <message name="In"><part name="text" type="t:Text"/></message>
  <message name="Out"><part name="words" type="t:Texts"/></message>
  <portType name="Words">
    <operation name="Split"><input message="t:In"/><output message="t:Out"/></operation>
    <operation name="Note"><input message="t:In"/></operation>
  </portType>
  <binding name="Words" type="t:Words">
    <soap:binding style="rpc" transport="http://schemas.xmlsoap.org/soap/http"/>
    <operation name="Split"><soap:operation soapAction="urn:split"/>
      <input><soap:body use="encoded" namespace="urn:t"/></input>
      <output><soap:body use="encoded" namespace="urn:t"/></output>
    </operation>
    <operation name="Note"><soap:operation/>
      <input><soap:body use="literal" namespace="urn:t"/></input>
    </operation>
  </binding>
  <service name="Words">
    <port name="Words" binding="t:Words"><soap:address location="unused"/></port>
  </service>
</definitions>"""
NOTE = Operation(soap_operation="Note")


class Scripted(Caller):
    """Gets the responses that no sound service would give."""

    def __init__(self, documents, response=None, wsdl=None):
        super().__init__("soap", URL, wsdl)
        self.documents, self.response = documents, response or Result(202, [], b"")

    async def send(self, method, url, headers, body):
        self.requests.append((method, url, headers, body))
        if method == "POST":
            return self.response
        return (
            Result(200, [], self.documents[url].encode()) if url in self.documents else Result(404, [], b"")
        )


@pytest.fixture(scope="module")
def service():
    with servers.soap_service() as running:
        yield running


@pytest.fixture(scope="module")
def orders_wsdl(service):
    with urlopen(service.url + "?wsdl") as response:
        return {URL + "?wsdl": response.read().decode()}


@pytest.fixture
def caller(service):
    service.calls.clear()
    return Caller("soap", service.url)


async def test_calls_go_to_the_configured_url_and_the_wsdl_is_fetched_once(caller, service, orders_wsdl):
    assert '/moved"' in orders_wsdl[URL + "?wsdl"]
    assert await asyncio.gather(*(caller.call(ECHO, {"text": text}) for text in "ab")) == ["a", "b"]
    assert [each[:2] for each in caller.requests] == [
        ("GET", service.url + "?wsdl"),
        *[("POST", service.url)] * 2,
    ]


async def test_values_go_in_and_come_back(caller):
    order = (
        '{"id":"7","customer":"张伟","total":12345678901234567890.10,"quantity":3,"paid":false,'
        '"placed":"2030-01-31T08:00:00+08:00","due":"2030-02-28","warranty":"P30D","label":"AP8=",'
        '"items":["tea","cup"]}'
    )
    result = await caller.call(PLACE, '{"order": ' + order.replace('"quantity":3', '"quantity":3.0') + "}")
    assert json_text.dump(result).decode() == order


async def test_an_argument_stays_data(caller, service):
    text = "</text><admin>1</admin> ]]> &amp; <!-- 茶"
    assert await caller.call(ECHO, {"text": text}) == text
    assert service.calls == [("Echo", text)]


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        (GET, {}),
        (ECHO, {"other": 1}),
        (ECHO, {"text": "a\0"}),
        (ECHO, {"text": "\ud83d"}),
        (ECHO, {"text": {"a": 1}}),
        (ECHO, {"text": "a", "_soapheaders": {}}),
        (PLACE, {"order": {"due": 5}}),
    ],
)
async def test_arguments_that_do_not_fit_are_the_callers_and_are_not_sent(caller, operation, arguments):
    with pytest.raises(Rejected) as caught:
        await caller.call(operation, arguments)
    assert caught.value.is_callers
    assert [each[0] for each in caller.requests] == ["GET"]


async def test_an_unknown_operation_is_not_the_callers(caller):
    with pytest.raises(Rejected, match="no SOAP operation 'Absent'") as caught:
        await caller.call(Operation(soap_operation="Absent"))
    assert not caught.value.is_callers


@pytest.mark.parametrize("version", ["1.1", "1.2"])
async def test_a_fault_says_whose_it_is(version):
    with servers.soap_service(version) as service:
        caller = Caller("soap", service.url)
        assert (await caller.call(GET, {"order_id": "7"}))["customer"] == "张伟"
        assert ("soap+xml" in caller.requests[-1][2]["Content-Type"]) == (version == "1.2")
        with pytest.raises(Rejected, match="没有这个订单") as missing:
            await caller.call(GET, {"order_id": "missing"})
        with pytest.raises(Rejected, match="The ledger is closed") as crash:
            await caller.call(GET, {"order_id": "crash"})
    assert (missing.value.is_callers, crash.value.is_callers) == (True, False)
    assert (missing.value.may_have_run, crash.value.may_have_run) == (False, True)


async def test_a_result_is_bounded(caller):
    with pytest.raises(TooLarge):
        await caller.call(ECHO, {"text": "x" * 100}, max_bytes=100)


@pytest.mark.parametrize(
    ("declared", "labelled", "actual"),
    [
        ("GBK", None, "gbk"),
        ("GB2312", None, "gbk"),
        (None, "GBK", "gbk"),
        ("GBK", "ISO-8859-1", "gbk"),
        ("UTF-8", "GBK", "gbk"),
        ("GBK", "UTF-8", "utf-8"),
        (None, None, "utf-8-sig"),
        ("UTF-16", None, "utf-16"),
    ],
)
async def test_chinese_responses_are_read_however_they_are_labelled(orders_wsdl, declared, labelled, actual):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    headers = [("content-type", f"text/xml; charset={labelled}")] if labelled else []
    response = Result(200, headers, (declaration + ECHOED.format("王镕")).encode(actual))
    assert await Scripted(orders_wsdl, response).call(ECHO) == "王镕"


@pytest.mark.parametrize(
    ("status", "body", "failure", "message"),
    [
        (500, "<html><body>Trace<br></body></html>", Broken, "HTTP 500"),
        (503, ECHOED.format("a"), Broken, "HTTP 503"),
        (401, "", Rejected, "HTTP 401"),
        (200, "", Broken, "not well-formed"),
        (200, "<html><body>Sign in</body></html>", Broken, "does not fit"),
        (200, ENVELOPE.format(""), Broken, "does not fit"),
        (200, ENVELOPE.format("<s:Fault><faultstring>No</faultstring></s:Fault>"), Rejected, "^No$"),
        (200, '<!DOCTYPE a [<!ENTITY e "x">]>' + ECHOED.format("&e;"), Broken, "has a DTD"),
    ],
)
async def test_a_response_that_is_no_result(orders_wsdl, status, body, failure, message):
    with pytest.raises(failure, match=message):
        await Scripted(orders_wsdl, Result(status, [], body.encode())).call(ECHO)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("quantity", "many"),
        ("total", "N/A"),
        ("customer", ""),
        ("due", "2030-01-31+08:00"),
        ("placed", "2030-01-31T08:00:00.1234567Z"),
    ],
)
async def test_text_that_zeep_would_lose_comes_as_it_was_written(orders_wsdl, name, text):
    order = f"<GetOrderResult><{name}>{text}</{name}></GetOrderResult>"
    body = ENVELOPE.format(f'<GetOrderResponse xmlns="urn:orders">{order}</GetOrderResponse>')
    result = await Scripted(orders_wsdl, Result(200, [], body.encode())).call(GET, {"order_id": "7"})
    assert result[name] == text


async def test_an_rpc_encoded_service_with_an_import_from_its_own_origin():
    documents = {
        URL + "?wsdl": RPC_WSDL.format("t.xsd"),
        "http://127.0.0.1:1/t.xsd": SCHEMA.format(TEXT_TYPE),
    }
    words = '<t:SplitResponse xmlns:t="urn:t"><words><item>a</item><item>b</item></words></t:SplitResponse>'
    caller = Scripted(documents, Result(200, [], ENVELOPE.format(words).encode()))
    assert await caller.call(Operation(soap_operation="Split"), {"text": "a b"}) == ["a", "b"]
    assert [each[1] for each in caller.requests] == [*documents, URL]
    assert caller.requests[-1][2]["SOAPAction"] == '"urn:split"'


async def test_a_one_way_operation_from_a_wsdl_in_gbk_files(tmp_path):
    wsdl = '<?xml version="1.0" encoding="GBK"?><!-- 订单 -->' + RPC_WSDL.format("t.xsd")
    (tmp_path / "words.wsdl").write_text(wsdl, encoding="gbk")
    (tmp_path / "t.xsd").write_text(SCHEMA.format(TEXT_TYPE))
    caller = Scripted({}, wsdl=str(tmp_path / "words.wsdl"))
    assert await caller.call(NOTE, {"text": "a"}) is None
    assert [each[:2] for each in caller.requests] == [("POST", URL)]


@pytest.mark.parametrize("location", ["http://127.0.0.1:2/t.xsd", "https://127.0.0.1:1/t.xsd", "file://{}"])
async def test_an_import_from_another_origin_is_refused(tmp_path, location):
    (tmp_path / "t.xsd").write_text(SCHEMA.format(TEXT_TYPE))
    caller = Scripted({URL + "?wsdl": RPC_WSDL.format(location.format(tmp_path / "t.xsd"))})
    with pytest.raises(Broken, match="another origin"):
        await caller.call(NOTE, {"text": "a"})
    assert len(caller.requests) == 1


async def test_a_wsdl_that_fails_to_load_is_tried_again_on_the_next_call(orders_wsdl):
    caller = Scripted({}, Result(200, [], ECHOED.format("a").encode()))
    sound = orders_wsdl[URL + "?wsdl"]
    for documents, message in [
        ({}, "HTTP 404"),
        ({URL + "?wsdl": "<html><body>Sign in</body></html>"}, "no SOAP service"),
        ({URL + "?wsdl": "<!DOCTYPE a>" + sound.partition("?>")[2]}, "has a DTD"),
    ]:
        caller.documents = documents
        with pytest.raises(Broken, match=message):
            await caller.call(ECHO)
    caller.documents = orders_wsdl
    assert await caller.call(ECHO) == "a"

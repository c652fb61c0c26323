"""What crosses the sidecar unchanged, and what must never cross it."""

import gzip
import json
import random

import pytest

from adapters.framing.content_coding import zstd
from tests.support.model_responses import Reply, chat_events
from tests.support.sdks import ANTHROPIC, APIS, OPENAI
from tests.support.sidecar import CHAT, MESSAGES, base_configuration, prompt, read_until
from tests.support.streams import cut

each_api = pytest.mark.parametrize("api", APIS, ids=repr)
ODD_REQUEST = (
    b'{ "zebra": 1.50, "model" : "small",\n "big": 18446744073709551617, "messages": [], "x": "\\u00e9" }\n'
)


def configuration(url):
    by_name = url.replace("127.0.0.1", "localhost")  # A cookie jar ignores a host that is an address.
    return base_configuration(
        url,
        upstreams={"open": {"kind": "http", "url": f"{by_name}/open", "passthrough": ["/*"]}},
        agents={"support": {"tools": ["crm.*", "stock", "open.*"]}},
    )


@each_api
def test_a_request_and_its_response_pass_byte_for_byte(sidecar, upstream, api):
    reply = b' {"unknown": [1.0, 1e2], ' + api.whole(Reply(["橘子 order 4827315906"], [("stock", {})]))[1:]
    upstream.sends(reply, 201, {"X-Request-Id": "theirs", "X-Sidegate-Error": "FORGED"})
    response = sidecar.post(f"{api.path}?beta=true&a=%2f", ODD_REQUEST, {"X-Product": "中文"})

    assert (response.status, response.body, response.code) == (201, reply, None)
    assert response.headers["X-Request-Id"] == "theirs"
    assert upstream.only.body == ODD_REQUEST
    assert upstream.only.target.endswith("?beta=true&a=%2f")
    assert upstream.only.headers["X-Product"].encode("latin-1").decode() == "中文"
    added = {"Host", "Content-Length", "Authorization" if api is OPENAI else "x-api-key"}
    assert set(upstream.only.headers) == {"X-Product", "Content-Type", *added}


@each_api
def test_a_stream_passes_byte_for_byte_however_it_is_cut(sidecar, upstream, api):
    events = list(api.events(Reply(["橘子🍊 12", "34 ", "pears"], [("stock", {"sku": "橘"})])))
    stream = b": warming up\n\n%b: still here\n\nid: 1\n%b" % (events[0], b"".join(events[1:]))
    request = json.dumps(prompt(stream=True, stream_options={"include_usage": True})).encode()
    for seed in range(20):
        upstream.streams(cut(stream, random.Random(seed).sample(range(len(stream)), 40)))
        assert sidecar.post(api.path, request).body == stream
        assert upstream.received[-1].body == request
    assert api.ask(api.client(sidecar.url), stream=True).text == "橘子🍊 1234 pears"


def test_asking_for_usage_is_the_only_change_and_the_caller_does_not_see_it(sidecar, upstream):
    request = ODD_REQUEST.replace(b"{ ", b'{"stream": true, ')
    response = sidecar.post(CHAT, request)
    assert upstream.only.body.replace(b',"stream_options":{"include_usage":true}', b"") == request
    assert response.body == b"".join(chat_events(Reply(["Hello", " there."]), with_usage=False))
    assert sidecar.record(response)["usage"].items() >= {"input": 11, "output": 4, "estimated": False}.items()


@each_api
def test_a_rewritten_request_keeps_order_literals_and_a_lone_surrogate(sidecar, upstream, api):
    def request(*tools):
        declared = json.dumps(api.tools(*tools), separators=(",", ":")).encode()
        return b'{"zebra":1.50,"model":"small","tools":%b,"apple":"cut \\ud83e mail","mango":1e2}' % declared

    for _ in range(2):
        assert sidecar.post(api.path, request("stock", "wipe")).status == 200
    assert [each.body for each in upstream.received] == [request("stock")] * 2


def test_a_lone_surrogate_survives_policy_masking_and_audit(sidecar, upstream):
    upstream.sends(
        OPENAI.whole(Reply(["CUT 13800138000"], [("stock", {"a": "CUT"})])).replace(b"CUT", b"\\ud83e")
    )
    response = sidecar.post(CHAT, prompt())
    assert b'"\\ud83e *******8000"' in response.body
    assert sidecar.record(response)["proposals"][0]["allow"]
    response = sidecar.post("/crm/orders/7/refund", b'{"note": "\\ud83e"}')
    assert upstream.received[-1].body == b'{"note": "\\ud83e"}'
    assert sidecar.record(response)["policy"]["input"]["action"]["arguments"]["note"] == "\ufffd"


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_read_before_policy(sidecar, upstream, coding, compress):
    def post(**members):
        body = compress(json.dumps(prompt(**members)).encode())
        return body, sidecar.post(CHAT, body, {"Content-Encoding": coding})

    upstream.sends(OPENAI.whole(Reply(["Hi"])))
    assert post(model="large")[1].code == "DENIED"
    assert post()[0] == upstream.only.body
    post(tools=OPENAI.tools("wipe"))
    assert upstream.received[1].json == prompt()
    assert [each.headers["Content-Encoding"] for each in upstream.received] == [coding, None]


@each_api
def test_length_and_encoding_describe_the_bytes_that_are_sent(sidecar, upstream, api):
    for text, coding in [("Hello", "gzip"), ("13800138000", None)]:
        upstream.sends(gzip.compress(api.whole(Reply([text]))), headers={"Content-Encoding": "gzip"})
        response = sidecar.post(api.path, prompt(), {"Accept-Encoding": "gzip, br"})
        assert (response.headers["Content-Encoding"], response.headers["Transfer-Encoding"]) == (coding, None)
        assert int(response.headers["Content-Length"]) == len(response.body)
    assert api.read(response.body, stream=False).text == "*******8000"
    assert upstream.received[0].headers["Accept-Encoding"] == "gzip"

    stream = gzip.compress(b"".join(api.events(Reply(["1380013", "8000"]))))
    upstream.streams(cut(stream, range(0, len(stream), 7)), {"Content-Encoding": "gzip"})
    assert api.ask(api.client(sidecar.url), stream=True).text == "*******8000"


def test_hop_by_hop_and_sidegate_headers_stop_here(sidecar, upstream):
    headers = {"TE": "trailers", "Connection": "x-hop, authorization", "X-Hop": "1", "X-Sidegate-User": "ida"}
    assert sidecar.post(CHAT, prompt(), headers | {"Expect": "100-continue"}).status == 200
    assert set(upstream.only.headers) == {"Host", "Content-Type", "Content-Length", "Authorization"}


def test_a_caller_that_waits_for_100_continue_is_invited(sidecar, upstream):
    body = json.dumps(prompt()).encode()
    connection = sidecar.open(
        "POST", CHAT, None, {"Expect": "100-continue", "Content-Length": str(len(body))}
    )
    assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.send(body)
    assert json.loads(connection.getresponse().read())["choices"]
    assert upstream.only.body == body


def test_a_chunked_request_arrives_with_a_length(sidecar, upstream):
    body = b'4\r\n{"a"\r\n3\r\n:1}\r\n0\r\n\r\n'
    assert sidecar.post("/crm/orders/7/refund", body, {"Transfer-Encoding": "chunked"}).status == 200
    assert (upstream.only.body, upstream.only.headers["Transfer-Encoding"]) == (b'{"a":1}', None)


def test_one_callers_cookie_is_not_replayed_for_another(sidecar, upstream):
    upstream.sends(headers={"Set-Cookie": "sid=tenant-a"})
    assert sidecar.get("/open/login", {"X-Sidegate-Tenant": "a"}).headers["Set-Cookie"] == "sid=tenant-a"
    sidecar.get("/open/data", {"X-Sidegate-Tenant": "b"})
    assert upstream.received[1].headers["Cookie"] is None


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("{upstream}/api/orders/8?page=2", "{sidecar}/crm/orders/8?page=2"),
        ("/api/orders/8", "{sidecar}/crm/orders/8"),
        ("8", "{sidecar}/crm/orders/8"),
        ("/apiary", "{upstream}/apiary"),
        ("https://files.example/7", "https://files.example/7"),
    ],
)
def test_redirects_are_not_followed_and_links_lead_back_through_the_sidecar(
    sidecar, upstream, location, expected
):
    location, expected = (
        each.format(upstream=upstream.url, sidecar=sidecar.url) for each in (location, expected)
    )
    upstream.sends(status=307, headers={"Location": location, "Link": f'<{location}>; rel="next"'})
    response = sidecar.get("/crm/orders/7")
    assert (response.status, len(upstream.received)) == (307, 1)
    assert (response.headers["Location"], response.headers["Link"]) == (expected, f'<{expected}>; rel="next"')


def test_a_tools_result_is_neither_masked_nor_buffered(sidecar, upstream):
    @upstream.responds
    def _(exchange):
        exchange.begin_stream({"Content-Type": "text/csv"})
        exchange.write(b"ida,13800138000\n")
        exchange.hang()

    assert read_until(sidecar.open("GET", "/crm/orders/7").getresponse(), b"\n") == b"ida,13800138000\n"


def test_responses_without_a_body_leave_the_connection_usable(sidecar, upstream):
    @upstream.responds
    def _(exchange):
        exchange.connection.sendall(b"HTTP/1.1 103 Early Hints\r\n\r\n")
        if exchange.method == "HEAD":
            exchange.send(b"12345")
        else:
            exchange.send_head(int(exchange.target[-3:]), {"Content-Length": 0}, None)
            exchange.keeps_connection = True

    assert sidecar.call("HEAD", "/crm/orders/7").headers["Content-Length"] == "5"
    assert [sidecar.get(f"/crm/orders/{status}").status for status in (204, 304, 200)] == [204, 304, 200]
    assert len({each.peer for each in upstream.received}) == 1


def test_a_response_that_ends_with_its_connection_is_whole(sidecar, upstream):
    body = ANTHROPIC.whole(Reply(["Hello"]))
    upstream.responds(lambda exchange: exchange.connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body))
    assert sidecar.post(MESSAGES, prompt()).body == body


def test_header_bytes_that_are_not_utf8_are_not_lost(sidecar, upstream):
    name = "报表.csv".encode("gbk")
    upstream.sends(headers={"Content-Disposition": f"attachment; filename={name.decode('latin-1')}"})
    response = sidecar.get("/crm/orders/7", {"X-Name": name})
    assert response.status == 200
    assert upstream.only.headers["X-Name"].encode("latin-1") == name
    assert response.headers["Content-Disposition"].endswith("filename=%B1%A8%B1%ED.csv")


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_a_providers_error_is_relayed_as_it_is(sidecar, upstream, api, stream):
    upstream.sends(b'{"error": {"message": "slow down"}}', 429, {"Retry-After": "7"})
    response = sidecar.post(api.path, prompt(stream=stream))
    assert (response.status, response.body) == (429, b'{"error": {"message": "slow down"}}')
    assert (response.headers["Retry-After"], response.code) == ("7", None)


def test_a_control_character_in_a_header_and_an_absurd_count_fail_no_call(sidecar, upstream):
    usage = {"input_tokens": 2**64 - 1, "cache_read_input_tokens": 5}
    upstream.sends(json.dumps({"usage": usage}).encode(), headers={"X-Odd": "a\x01b"})
    response = sidecar.post(MESSAGES, prompt())
    assert (response.headers["X-Odd"], sidecar.record(response)["usage"]["input"]) == ("a%01b", 5)

"""The tool API: lists, versions, the envelope, arguments as data, retries, pages and resumption."""

import gzip
import json
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS, at_once, decide, pending
from tests.support.programs import free_port
from tests.support.sdks import ANTHROPIC, OPENAI, RESPONSES

TEXT = {"type": "string"}
ANN = {"X-Sidegate-User": "ann"}


def over_http(request, **settings):
    return {"upstream": "crm", "request": request, "idempotent": True} | settings


def configuration(url):
    tools = {
        "crm.get": over_http(
            "GET /orders/{id}", description="Reads an order.", version="3", aliases=["order"]
        ),
        "crm.get@1": over_http("GET /v1/orders/{id}"),
        "crm.get@2": over_http("GET /orders/{id}", permission="admin"),
        "crm.export": over_http("GET /orders/export"),
        "crm.place": over_http("POST /in/{place}", query=["q"], headers={"X-Note": "note"}),
        "crm.form": over_http("POST /form", encoding="form"),
        "crm.whole": over_http("PUT /whole", body="items"),
        "crm.mine": over_http(
            "GET /mine",
            headers={"X-Org": "org"},
            bind={"org": "tenant", "owner": "user"},
            parameters={"properties": {"org": TEXT, "owner": TEXT, "q": TEXT}, "required": ["org", "owner"]},
        ),
        "crm.shaped": over_http(
            "GET /shaped", answer={"code": "h.rc", "ok": ["S"], "message": "h.text", "data": "b"}
        ),
        "crm.few": over_http("GET /few", page_size=2),
        "crm.all": over_http("GET /all", page_size=0),
        "crm.write": over_http("POST /write", idempotent=False, resumes=2, retry={"delay": "1ms"}),
        "crm.final": over_http("POST /final", resumes=0),
        "crm.retried": over_http(
            "GET /retried", retry={"backoff": "linear", "delay": "1ms", "max_delay": "1s"}
        ),
        "stock": {"permission": "read_only"},
    }
    config = endpoints.tools_configuration(
        url, {}, agents={"narrow": {"key": "sg-narrow-key", "tools": ["stock"]}}
    )
    del config["upstreams"]["files"]
    return config | {"tools": tools}


def call(sidecar, name, arguments=None, headers=ANN):
    return sidecar.post(f"/tools/{name}", arguments or {}, headers)


def test_the_list_holds_only_what_the_caller_may_use(sidecar):
    def listed(headers):
        return {each["name"]: each for each in sidecar.get("/tools", headers).json["data"]}

    assert list(listed({"X-Sidegate-Key": "sg-narrow-key"})) == ["stock"]
    assert not listed(ANN).keys() & {"crm.export", "crm.mine", "crm.get@1"}
    tools = listed(ANN | {"X-Sidegate-Tenant": "acme"})
    assert tools["crm.mine"]["inputSchema"] == {"type": "object", "properties": {"q": TEXT}, "required": []}
    assert (tools["crm.get"]["description"], tools["crm.get"]["inputSchema"]["required"]) == (
        "Reads an order.",
        ["id"],
    )
    assert sidecar.get("/tools?format=xml").status == 400


@pytest.mark.parametrize(
    ("form", "api"), [("openai", OPENAI), ("responses", RESPONSES), ("anthropic", ANTHROPIC)]
)
def test_the_list_goes_to_a_model_as_it_is_and_its_names_can_be_called(sidecar, strict_upstream, form, api):
    tools = sidecar.get(f"/tools?format={form}").json["data"]
    strict_upstream.replies(calls=[("crm_get", {"id": "7"})])
    ((name, arguments),) = api.ask(api.client(sidecar.url), stream=False, tools=tools).calls
    assert strict_upstream.only.json["tools"] == tools
    strict_upstream.reset()
    assert call(sidecar, name, arguments).json == {"status": "ok", "data": {"done": True}, "error": None}


def test_versions_are_called_by_name_and_the_default_is_served_at_the_mount(sidecar, upstream):
    for name in ("crm.get", "crm.get@3", "order", "crm.get@1", "order@1"):
        assert call(sidecar, name, {"id": 7}).status == 200
    assert [each.target for each in upstream.received] == ["/api/orders/7"] * 3 + ["/api/v1/orders/7"] * 2
    assert [call(sidecar, name, {"id": 7}).status for name in ("crm.get@2", "crm.get@9")] == [403, 404]
    action = sidecar.record(sidecar.get("/crm/orders/7"))["policy"]["input"]["action"]
    assert (action["name"], action["descriptor"]["version"]) == ("crm.get", "3")


def test_what_is_no_callable_tool_says_so_only_to_those_who_could_use_it(sidecar):
    assert "run by the product" in call(sidecar, "stock").error["message"]
    assert [call(sidecar, name).status for name in ("crm.nothing", "erp.nothing")] == [404, 403]
    assert [sidecar.post("/tools/crm.get", body).status for body in (b"[1]", b'{"id":1,"id":2}')] == [
        400,
        400,
    ]


@pytest.mark.parametrize("text", ["a b&c=d#e?f", "橘+%2Fx;", "'\"<>{}", "x.json"])
def test_arguments_stay_data_in_a_path_a_query_a_header_and_a_form(sidecar, upstream, text):
    call(sidecar, "crm.place", {"place": text.replace("%2F", ""), "q": [text, 1], "note": text, "rest": text})
    sent = upstream.only
    parts = urlsplit(sent.target)
    assert list(map(unquote, parts.path.split("/"))) == ["", "api", "in", text.replace("%2F", "")]
    assert (parse_qsl(parts.query), sent.json) == ([("q", text), ("q", "1")], {"rest": text})
    assert sent.headers["X-Note"].encode("latin-1").decode() == text
    call(sidecar, "crm.form", {"a": text, "b": {"c": True}})
    assert parse_qsl(upstream.received[1].body.decode()) == [("a", text), ("b[c]", "true")]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[
            ("crm.get", {"id": each})
            for each in ("", "..", "7/refund", "a\\b", "%2e%2e", "a\nb", "export", "Export", [7])
        ],
        ("crm.get", {}),
        ("crm.get", {"id": 7, "_method": "DELETE"}),
        ("crm.get", {"id": 7, "a[b]": 1}),
        ("crm.get", {"id": "\ud83d"}),
        ("crm.place", {"place": "a", "note": "a\r\nX-Admin: 1"}),
    ],
)
def test_an_argument_that_could_leave_its_place_is_refused(sidecar, upstream, name, arguments):
    assert (call(sidecar, name, arguments).code, upstream.received) == ("INVALID_ARGUMENTS", [])


def test_one_argument_can_be_the_whole_body_and_numbers_keep_their_digits(sidecar, upstream):
    sidecar.post("/tools/crm.whole", b'{"items": [1.10, 12345678901234567890123], "dry": true}')
    assert (upstream.only.target, upstream.only.body) == (
        "/api/whole?dry=true",
        b"[1.10,12345678901234567890123]",
    )


def test_at_a_mount_bound_values_are_put_where_the_service_reads_them(sidecar, upstream):
    stated = ANN | {"X-Sidegate-Tenant": "acme"}
    assert sidecar.get("/crm/mine?org=acme&q=a%20b", stated).status == 200
    assert (upstream.only.target, upstream.only.headers["X-Org"]) == (
        "/api/mine?org=acme&q=a%20b&owner=ann",
        "acme",
    )
    for target, header in (
        ("/crm/mine?owner=bo", {}),
        ("/crm/mine", {"X-Org": "rival"}),
        ("/crm/mine", {"X_Org": "rival"}),
    ):
        assert sidecar.get(target, stated | header).reasons == ["BOUND_ARGUMENT"]


HTML = b"<html><head><title>Server &amp; error</title></head><body>Traceback: secret.py</body></html>"


@pytest.mark.parametrize(
    ("status", "body", "code", "words"),
    [
        (200, {"code": 40001, "msg": "订单不存在"}, "TOOL_FAILED", "订单不存在"),
        (200, {"errcode": 7}, "TOOL_FAILED", "failed"),
        (200, {"success": False, "message": "No."}, "TOOL_FAILED", "No."),
        (200, {"error": {"message": "made-up-crm-token is wrong"}}, "TOOL_FAILED", "[redacted] is wrong"),
        (302, b"", "TOOL_FAILED", "answered 302"),
        (400, {"detail": "Bad date."}, "INVALID_ARGUMENTS", "Bad date."),
        (404, b"No such order", "TOOL_FAILED", "No such order"),
        (429, b"", "RATE_LIMITED", "answered 429"),
        (500, HTML, "UPSTREAM_FAILED", "answered 500: Server & error"),
        (500, b"\xff\xfe", "UPSTREAM_FAILED", "answered 500."),
    ],
)
def test_every_failure_becomes_the_one_envelope(sidecar, upstream, status, body, code, words):
    upstream.sends(body if isinstance(body, bytes) else json.dumps(body).encode(), status)
    response = call(sidecar, "crm.get", {"id": 7})
    assert (response.json["status"], response.code, response.error["tool_status"]) == ("failed", code, status)
    assert (words in response.error["message"], b"secret.py" in response.body) == (True, False)
    assert sidecar.record(response)["outcome"] == "failed"


@pytest.mark.parametrize(
    ("body", "headers", "data"),
    [
        (b'{"code": 0, "msg": "ok", "data": 1}', {}, {"code": 0, "msg": "ok", "data": 1}),
        (b'{"code": "SPRING", "discount": 5}', {}, {"code": "SPRING", "discount": 5}),
        (b'{"id": 7, "status": "failed", "message": "x"}', {}, {"id": 7, "status": "failed", "message": "x"}),
        (b"", {}, None),
        (b"\xef\xbb\xbf[1]", {}, [1]),
        (gzip.compress(b"[2]", mtime=0), {"Content-Encoding": "gzip"}, [2]),
        ("已发货".encode("gbk"), {"Content-Type": "text/plain; charset=GBK"}, "已发货"),
        (
            b"a",
            {"Content-Type": "a/b; charset*=a'b'%00"},
            {"content_type": "a/b; charset*=a'b'%00", "base64": "YQ=="},
        ),
        (b"\x89PNG", {"Content-Type": "image/png"}, {"content_type": "image/png", "base64": "iVBORw=="}),
    ],
)
def test_every_success_becomes_it_too(sidecar, upstream, body, headers, data):
    upstream.sends(body, 200, headers)
    assert call(sidecar, "crm.get", {"id": 7}).json == {"status": "ok", "data": data, "error": None}


def test_a_services_own_envelope_can_be_described(sidecar, upstream):
    upstream.sends(b'{"h": {"rc": "S"}, "b": {"n": 1}}')
    assert call(sidecar, "crm.shaped").json["data"] == {"n": 1}
    upstream.sends(b'{"h": {"rc": "E7", "text": "Closed."}}')
    error = call(sidecar, "crm.shaped").error
    assert (error["tool_code"], error["message"]) == ("E7", "The tool 'crm.shaped' failed: Closed.")


@pytest.mark.parametrize(
    ("name", "status", "headers", "attempts"),
    [
        ("crm.retried", 503, {}, 3),
        ("crm.retried", 429, {"Retry-After": "0.01"}, 3),
        ("crm.retried", 429, {"Retry-After": "5"}, 1),
        ("crm.retried", 404, {}, 1),
        ("crm.all", 503, {}, 1),
        ("crm.write", 503, {}, 1),
    ],
)
def test_only_what_is_harmless_and_may_pass_is_retried(sidecar, upstream, name, status, headers, attempts):
    upstream.sends(b"{}", status, headers)
    call(sidecar, name, {}, {"X-Sidegate-User": endpoints.someone()})
    assert len(upstream.received) == attempts


def test_a_write_is_retried_while_nothing_can_have_been_sent(start):
    sidecar = start(configuration(f"http://127.0.0.1:{free_port()}"))
    response = call(sidecar, "crm.write")
    assert (response.code, len(sidecar.record(response)["attempts"])) == ("UPSTREAM_FAILED", 3)


@pytest.mark.parametrize(
    "endpoint", [ENDPOINTS["tool API to HTTP"], ENDPOINTS["own MCP 2025 to HTTP"]], ids=["API", "MCP"]
)
def test_a_long_list_comes_in_pages_for_its_caller_alone(sidecar, upstream, endpoint):
    upstream.sends(json.dumps({"tags": ["a"], "rows": list(range(45))}).encode())
    pages = [endpoint.call(sidecar, "get", {"id": 7}, ANN)]
    token = {"_page": pages[0].page["next"]}
    while pages[-1].page["next"]:
        pages.append(endpoint.call(sidecar, "get", {"_page": pages[-1].page["next"]}, ANN))
    assert [each.data["rows"] for each in pages] == [list(range(n, min(n + 20, 45))) for n in (0, 20, 40)]
    assert (pages[0].page["total"], pages[2].data["tags"], len(upstream.received)) == (45, ["a"], 1)
    for action, headers in (("get", {"X-Sidegate-User": "bo"}), ("get", {}), ("few", ANN)):
        assert endpoint.call(sidecar, action, token, headers).code == "INVALID_ARGUMENTS"


def test_the_page_size_is_settable_and_a_mount_is_never_paged(sidecar, upstream):
    upstream.sends(json.dumps(list(range(30))).encode())
    assert call(sidecar, "crm.few").json["data"] == [0, 1]
    assert call(sidecar, "crm.all").json["data"] == sidecar.get("/crm/few").json == list(range(30))


def fail(sidecar, upstream, status=400):
    user = {"X-Sidegate-User": endpoints.someone()}
    upstream.sends(b"{}", status)
    return f"/resume/{call(sidecar, 'crm.write', {'a': 1, 'b': 2}, user).error['resume_id']}", user


def test_a_failed_call_is_resumed_with_edits_a_limited_number_of_times(sidecar, upstream):
    target, user = fail(sidecar, upstream)
    assert sidecar.get(target, user).json["data"]["resumes_left"] == 2
    assert "resume_id" in sidecar.post(target, {"a": 3, "b": None}, user).error
    assert "resume_id" not in sidecar.post(target, None, user).error
    assert sidecar.post(target, None, user).reasons == ["RESUMES_USED_UP"]
    assert [each.json for each in upstream.received] == [{"a": 1, "b": 2}, {"a": 3}, {"a": 3}]
    assert "resume_id" not in call(sidecar, "crm.final").error


def test_of_concurrent_resumptions_one_runs(sidecar, upstream):
    target, user = fail(sidecar, upstream, 409)
    upstream.sends(b"{}")
    assert sorted(at_once(20, lambda: sidecar.post(target, None, user).status)) == [200] + [404] * 19
    assert len(upstream.received) == 2


def test_resuming_an_unknown_outcome_needs_a_person(sidecar, upstream):
    target, user = fail(sidecar, upstream, 504)
    upstream.sends(b"{}")
    assert (sidecar.post(target, None, user).status, len(upstream.received)) == (428, 1)
    decide(sidecar, pending(sidecar, user["X-Sidegate-User"])["id"])
    assert (sidecar.post(target, None, user).status, len(upstream.received)) == (200, 2)


def test_a_resumption_and_a_page_are_authorized_afresh(start, upstream):
    config = configuration(upstream.url)
    sidecar = start(config)
    target, user = fail(sidecar, upstream)
    upstream.sends(b"[1, 2, 3]")
    token = call(sidecar, "crm.few").json["page"]["next"]
    config["agents"]["support"]["deny_tools"] = ["crm.write", "crm.few"]
    sidecar.reload(config)
    assert (
        sidecar.post(target, None, user).reasons
        == call(sidecar, "crm.few", {"_page": token}).reasons
        == ["TOOL_DENIED"]
    )


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (
            gzip.compress(b'{"a": 1.50, "t": "\\u00313812345678"}', mtime=0),
            {"Content-Encoding": "gzip"},
            b'{"a": 1.50, "t": "*******5678"}',
        ),
        (
            "电话13812345678".encode("gbk"),
            {"Content-Type": "text/csv; charset=gbk"},
            "电话*******5678".encode("gbk"),
        ),
        (b'{"clean":  1.0}', {}, b'{"clean":  1.0}'),
        (b"\x89PNG", {"Content-Type": "image/png"}, b"\x89PNG"),
        (b"%PDF\xff", {"Content-Type": "application/pdf"}, None),
    ],
)
def test_masking_at_a_mount_reads_any_text_and_withholds_what_it_cannot(
    masking, upstream, body, headers, expected
):
    upstream.sends(body, 200, headers)
    response = masking.get("/crm/all")
    assert response.body == expected if expected else response.code == "UPSTREAM_FAILED"


@pytest.fixture(scope="module")
def masking(shared_upstream, module_sidecar):
    return module_sidecar(configuration(shared_upstream.url) | {"redaction": {"tool_results": ["phone"]}})

"""Every type of content in a tool's result, at `/mcp`."""

import base64
import json

import pytest
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult

from tests.support import endpoints
from tests.support.mcp_clients import each_revision, talk
from tests.support.mcp_server import PHONE, mcp_server
from tests.support.programs import eventually

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
MASKED = "*******5678"


def encoded(data):
    return base64.b64encode(data).decode()


def text(words, **members):
    return {"type": "text", "text": words, **members}


def resource(**members):
    return {"type": "resource", "resource": {"uri": "notes://a", **members}}


IMAGE = {"type": "image", "data": encoded(PNG), "mimeType": "image/png"}
EVERY_TYPE = [
    text(f"Call {PHONE}.", annotations={"audience": ["user"], "priority": 0.5}),
    IMAGE | {"_meta": {"page": 1}},
    {"type": "audio", "data": encoded(b"RIFF\0\0"), "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": "notes://b", "name": "b", "description": f"Phone: {PHONE}"},
    resource(mimeType="text/plain", text=f"Phone: {PHONE}"),
    resource(mimeType="image/png", blob=encoded(PNG)),
]


def build(calls):
    def echo(result: dict) -> CallToolResult:
        calls.append(result)
        return CallToolResult.model_validate(result)

    server = MCPServer("media", log_level=None)
    for name in ("echo", "cached", "held", "staff"):
        server.add_tool(echo, name=name)
    return server


@pytest.fixture(scope="module")
def media():
    with mcp_server(build) as running:
        yield running


def configuration(url, media, **sections):
    config = endpoints.tools_configuration(
        url,
        {},
        upstreams={"media": {"kind": "mcp", "url": media.url}},
        agents={"support": {"tools": ["crm.*", "media.*"]}},
        **sections,
    )
    kinds = {"cached": {"permission": "read_only", "cache": "1m"}, "held": {"requires_confirmation": True}}
    tools = {f"media.{name}": {"upstream": "media"} | each for name, each in kinds.items()}
    tools |= {
        f"crm.{name}": {"upstream": "crm", "request": f"POST /{name}"} | each
        for name, each in (kinds | {"echo": {}}).items()
    }
    return config | {
        "tools": tools | {"media.staff": {"upstream": "media", "result_fields": {"salary": "hide"}}}
    }


@pytest.fixture(scope="module")
def plain(shared_upstream, module_sidecar, media):
    return module_sidecar(configuration(shared_upstream.url, media))


@pytest.fixture(scope="module")
def masking(shared_upstream, module_sidecar, media):
    return module_sidecar(configuration(shared_upstream.url, media, redaction={"tool_results": ["phone"]}))


def call(sidecar, result=None, tool="media_echo", mode="auto", user=None, **headers):
    """Returns the blocks and the structured content, as the SDK's client reads them."""

    def conversation(client):
        return client.call_tool(tool, {"result": result})

    got = talk(sidecar, "mcp", mode, conversation, user=user or endpoints.someone(), **headers)
    blocks = [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in got.content]
    return blocks, got.structured_content


def masked(value):
    return json.loads(json.dumps(value).replace(PHONE, MASKED))


@each_revision
def test_every_block_arrives_in_order_and_masked_where_that_is_set(plain, masking, mode):
    assert call(plain, {"content": EVERY_TYPE}, mode=mode) == (EVERY_TYPE, None)
    assert call(masking, {"content": EVERY_TYPE}, mode=mode) == (masked(EVERY_TYPE), None)


@pytest.mark.parametrize(
    ("result", "data", "following"),
    [
        ({"content": [text("one")]}, "one", []),
        ({"content": [text('{"n": 1}'), text('{"n": 2}')]}, [{"n": 1}, {"n": 2}], []),
        (
            {"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}},
            {"result": [1, 2]},
            [],
        ),
        ({"content": [text("one"), text("two")]}, ["one", "two"], []),
        ({"content": [text("Log. " * 300)], "isError": True}, None, [text("Log. " * 300)]),
        ({"content": EVERY_TYPE[:1]}, f"Call {MASKED}.", masked(EVERY_TYPE[:1])),
        (
            {"content": [text('{"n": 1}'), text("Found one."), *EVERY_TYPE], "structuredContent": {"n": 1}},
            {"n": 1},
            [text("Found one."), *masked(EVERY_TYPE)],
        ),
        ({"content": [text("No such button."), *EVERY_TYPE], "isError": True}, None, masked(EVERY_TYPE)),
    ],
)
def test_the_envelope_is_followed_by_the_blocks_that_it_does_not_stand_for(masking, result, data, following):
    (first, *rest), envelope = call(masking, result)
    assert (json.loads(first["text"]), envelope["data"], rest) == (envelope, data, following)


def test_bytes_are_masked_if_they_are_text_and_withheld_if_they_cannot_be_read(masking):
    def blob(data, kind):
        return resource(mimeType=kind, blob=encoded(data))

    for extra in ({}, {"structuredContent": {"n": 1}}):
        blocks, _ = call(masking, {"content": [blob(f"Phone: {PHONE}".encode(), "text/csv")]} | extra)
        assert blocks[-1] == blob(f"Phone: {MASKED}".encode(), "text/csv")
    blocks, envelope = call(masking, {"content": [blob(b"PK\0\xff", "application/zip")]})
    assert (len(blocks), envelope["error"]["code"]) == (1, "UPSTREAM_FAILED")


def test_a_file_that_cannot_be_masked_does_not_cost_the_data_or_the_error_beside_it(masking):
    content = [resource(mimeType="application/zip", blob=encoded(b"PK\0\xff")), IMAGE]
    following = [text("Sidegate withheld a block of this result, since it cannot be masked."), IMAGE]
    blocks, envelope = call(masking, {"content": content, "structuredContent": {"n": 1}})
    assert (envelope["data"], blocks[1:]) == ({"n": 1}, following)
    blocks, envelope = call(masking, {"content": content, "isError": True})
    assert (envelope["error"]["code"], blocks[1:]) == ("TOOL_FAILED", following)


def test_the_tool_api_and_an_approval_keep_the_blocks_beside_structured_content(masking):
    user = endpoints.someone()
    headers = {"X-Sidegate-User": user}
    given = {"result": {"content": [text('{"n": 1}'), *EVERY_TYPE], "structuredContent": {"n": 1}}}
    wanted = {"status": "ok", "data": {"n": 1}, "error": None, "content": masked(EVERY_TYPE)}
    assert masking.post("/tools/media.echo", given, headers).json == wanted
    masking.post("/tools/media.held", given, headers)
    approval = endpoints.pending(masking, user)["id"]
    endpoints.decide(masking, approval)
    eventually(lambda: masking.get(f"/approvals/{approval}", headers).json["status"] == "ok")
    assert masking.get(f"/approvals/{approval}", headers).json == wanted


def test_protected_fields_leave_the_blocks_too(plain):
    record = resource(mimeType="application/json", text='{"name": "Ida", "salary": 7654}')
    blocks, _ = call(
        plain, {"content": [record, IMAGE], "structuredContent": {"salary": 7654}}, "media_staff"
    )
    assert (blocks[-1], "Ida" in str(blocks), "7654" in str(blocks)) == (IMAGE, True, False)


def test_many_blocks_come_in_pages(plain):
    async def conversation(client):
        first = await client.call_tool("media_echo", {"result": {"content": [IMAGE] * 25}})
        token = json.loads(first.content[-1].text)["page"]["next"]
        second = await client.call_tool("media_echo", {"_page": token})
        return [[block.type for block in each.content].count("image") for each in (first, second)]

    assert talk(plain, "mcp", "auto", conversation) == [20, 5]


@pytest.mark.parametrize(
    ("content_type", "body", "kind"),
    [
        ("Image/PNG; name=a", PNG, "image"),
        ("audio/mpeg", b"ID3 all ASCII", "audio"),
        ("application/pdf", b"%PDF-1.4 all ASCII", "resource"),
        ("application/zip", b"PK\0\xff", "resource"),
    ],
)
def test_an_http_tools_file_is_a_block_of_its_type(plain, upstream, content_type, body, kind):
    upstream.sends(body, headers={"Content-Type": content_type})
    (block,), structured = call(plain, tool="crm_echo")
    file = block.get("resource", block)
    assert (block["type"], file["mimeType"], structured) == (kind, content_type.lower().split(";")[0], None)
    assert base64.b64decode(file.get("data") or file["blob"]) == body


def test_the_tool_api_still_gives_a_file_in_its_envelope(plain, upstream):
    upstream.sends(PNG, headers={"Content-Type": "image/png"})
    assert plain.post("/tools/crm.echo").json["data"] == {"content_type": "image/png", "base64": encoded(PNG)}


@pytest.mark.parametrize("tool", ["echo", "cached", "held"], ids=["key", "cache", "approval"])
@pytest.mark.parametrize("service", ["media", "crm"])
def test_a_result_that_is_served_again_keeps_its_content_and_its_guards(
    masking, upstream, media, service, tool
):
    upstream.sends(PNG, headers={"Content-Type": "image/png"})
    media.calls.clear()
    user, headers = endpoints.someone(), {"Idempotency-Key": "k"} if tool == "echo" else {}

    def ask():
        return call(masking, {"content": EVERY_TYPE}, f"{service}_{tool}", user=user, **headers)

    if tool == "held":
        assert ask()[1]["error"]["code"] == "APPROVAL_PENDING"
        endpoints.decide(masking, endpoints.pending(masking, user)["id"])
        eventually(lambda: media.calls or upstream.received)
    assert ask() == ask() == (masked(EVERY_TYPE) if service == "media" else [IMAGE], None)
    assert len(media.calls + upstream.received) == 1

"""An imported document, served: nested forms, split segments and shared schemas at every endpoint."""

import asyncio
import json
from urllib.parse import unquote

import mcp
import pytest
import yaml

from tests.proxy.cli.test_tools_import import DEEP, FORM, TEXT, TEXTS, document, parameter, record
from tests.support.sidecar import command

COUNT = {"type": "integer", "maximum": 9, "description": "How many. " * 400}
ITEMS = {"type": "array", "items": record(price=TEXT, count=COUNT)}
ORDER = {"schema": record(items=ITEMS, expand=TEXTS), "encoding": {"items": DEEP, "expand": DEEP}}
PATHS = {f"/orders{n}": {"post": {"requestBody": {"content": {FORM: ORDER}}}} for n in range(20)}
SINCE = parameter("created", schema={"anyOf": [record(gt={"type": "integer"}), {"type": "integer"}]}, **DEEP)
PATHS["/compare/{base}...{head}"] = {"get": {"operationId": "compare", "parameters": [SINCE]}}
CANCEL = {"schema": record(count=COUNT, expand=TEXTS), "encoding": {"expand": DEEP}}
PATHS["/plans/{id}"] = {"delete": {"operationId": "cancel", "requestBody": {"content": {FORM: CANCEL}}}}
ARGUMENTS = {"items": [{"price": "p1", "count": 2}, {"price": "p2"}], "expand": ["customer"]}
SENT = "items[0][price]=p1&items[0][count]=2&items[1][price]=p2&expand[]=customer"


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    (folder / "api.json").write_text(json.dumps(document(PATHS)))
    sections = yaml.safe_load(command("tools", "import", "api.json", "--upstream", "shop", cwd=folder).stdout)
    assert sections["schemas"]
    rest = {
        "default_agent": "clerk",
        "idempotency": {"duplicate_window": "0s"},
        "upstreams": {"shop": {"kind": "http", "url": shared_upstream.url}},
        "agents": {"clerk": {"tools": ["shop.*"]}},
    }
    return module_sidecar(rest | sections)


def test_the_tool_api_and_mcp_list_whole_schemas_and_send_nested_fields(sidecar, upstream):
    async def over_mcp():
        async with mcp.Client(f"{sidecar.url}/mcp") as client:
            first = (await client.list_tools()).tools[0]
            await client.call_tool(first.name, ARGUMENTS)
            return first.input_schema

    listed = sidecar.get("/tools?format=openai").json["data"][0]["function"]["parameters"]
    assert listed["properties"]["items"]["items"]["properties"]["count"]["maximum"] == 9
    assert asyncio.run(over_mcp()) == listed
    assert sidecar.post("/tools/shop.post_orders0", ARGUMENTS).status == 200
    sent = [(each.headers["Content-Type"], unquote(each.body.decode())) for each in upstream.received]
    assert sent == [(FORM, SENT)] * 2


def test_the_mount_validates_nested_fields_and_relays_their_bytes(sidecar, upstream):
    headers = {"Content-Type": FORM}
    refused = sidecar.post("/shop/orders0", SENT.replace("=2", "=900").encode(), headers)
    assert (refused.code, "items[0].count" in refused.error["message"]) == ("INVALID_ARGUMENTS", True)
    response = sidecar.post("/shop/orders0", SENT.encode(), headers)
    assert (response.status, upstream.only.body.decode()) == (200, SENT)


def test_a_split_segment_has_one_reading_at_each_endpoint(sidecar, upstream):
    for path in ("a...b...c", "a%2E%2E%2Eb"):
        assert sidecar.get(f"/shop/compare/{path}").status == 400
    assert sidecar.post("/tools/shop.compare", {"base": "a...b", "head": "c"}).code == "INVALID_ARGUMENTS"
    sidecar.get("/shop/compare/v1.0...v2.0?created[gt]=5")
    sidecar.post("/tools/shop.compare", {"base": "v1.0", "head": "v2.0", "created": {"gt": 5}})
    assert [unquote(each.target) for each in upstream.received] == ["/compare/v1.0...v2.0?created[gt]=5"] * 2


def test_the_form_of_a_delete_may_come_in_the_query_as_stripes_sdk_sends_it(sidecar, upstream):
    target = "/plans/p1?count=2&expand[0]=customer"
    assert (sidecar.call("DELETE", f"/shop{target}").status, upstream.only.target) == (200, target)
    refused = sidecar.call("DELETE", "/shop/plans/p1?count=900")
    assert (refused.code, "body.count" in refused.error["message"]) == ("INVALID_ARGUMENTS", True)
    for query in ("other=1", "_method=POST", "count=2&body[count]=3", "body[count]=3&expand[]=a"):
        assert sidecar.call("DELETE", f"/shop/plans/p1?{query}").status in (400, 422)
    both = sidecar.call("DELETE", "/shop/plans/p1?count=900", b"count=2", {"Content-Type": FORM})
    assert (both.code, len(upstream.received)) == ("INVALID_ARGUMENTS", 1)

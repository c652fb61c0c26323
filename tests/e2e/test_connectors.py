"""Each connector behind the real sidecar and in front of the real server."""

import asyncio
import json
import sqlite3
from contextlib import ExitStack, closing

import aiormq
import asyncpg
import pytest
import redis

from tests.support import endpoints, servers
from tests.support.endpoints import Endpoint, at_once, decide

TEXT = {"type": "string"}
TRICKY = "'); DROP TABLE orders; -- </a><b>&amp; 橘"
TABLE = "CREATE TABLE orders (id integer PRIMARY KEY, org text, note text)"
ROWS = "INSERT INTO orders VALUES " + ", ".join(
    f"({n}, '{'acme' if n else 'rival'}', 'x')" for n in range(26)
)
ANN = {"X-Sidegate-User": "ann", "X-Sidegate-Tenant": "acme"}
each_endpoint = pytest.mark.parametrize("path", ["/tools", "/mcp"])
each_database = pytest.mark.parametrize("database", ["pg", "lite"])


def takes(**properties):
    return {"type": "object", "properties": properties}


def sql_tools(name):
    own = {"upstream": name, "bind": {"org": "tenant"}}
    add = "INSERT INTO orders VALUES (:id, :org, :note) RETURNING note"
    row = takes(id={"type": "integer"}, org=TEXT, note=TEXT)
    return {
        f"{name}.list": own
        | {
            "statement": "SELECT id FROM orders WHERE org = :org AND id < 100 ORDER BY id",
            "parameters": takes(org=TEXT),
        },
        f"{name}.add": own | {"statement": add, "writes": True, "parameters": row},
        f"{name}.undeclared_write": own | {"statement": add, "parameters": row},
    }


async def on_queue(url, action):
    async with aiormq.Connection(url) as connection:
        channel = await connection.channel()
        await channel.queue_declare("mail", durable=True)
        return await action(channel)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    async def fill(url):
        connection = await asyncpg.connect(url)
        await connection.execute(f"{TABLE}; {ROWS}")
        await connection.close()

    with ExitStack() as stack:
        starters = {
            "pg": servers.postgres,
            "broker": servers.rabbitmq,
            "events": servers.redis_server,
            "erp": servers.soap_service,
        }
        running = {name: stack.enter_context(start()) for name, start in starters.items()}
        file = tmp_path_factory.mktemp("data") / "shop.db"
        with closing(sqlite3.connect(file)) as database:
            database.executescript(f"{TABLE}; {ROWS}")
        asyncio.run(fill(running["pg"].url))
        asyncio.run(on_queue(running["broker"].url, lambda channel: channel.queue_purge("mail")))
        yield running | {"lite": servers.Server(f"sqlite:///{file}")}


@pytest.fixture(scope="module")
def sidecar(real, shared_upstream, module_sidecar):
    kinds = {"pg": "sql", "lite": "sql", "broker": "queue", "events": "queue", "erp": "soap"}
    config = endpoints.tools_configuration(
        shared_upstream.url,
        {},
        upstreams={name: {"kind": kind, "url": real[name].url} for name, kind in kinds.items()},
        agents={"support": {"tools": ["*"]}},
    )
    tools = (
        sql_tools("pg")
        | sql_tools("lite")
        | {
            "broker.send": {
                "upstream": "broker",
                "publish": {"routing_key": "mail"},
                "requires_confirmation": True,
            },
            "broker.lost": {"upstream": "broker", "publish": {"routing_key": "nowhere"}},
            "events.add": {"upstream": "events", "publish": {"stream": "events"}},
            "erp.echo": {"upstream": "erp", "operation": "Echo", "idempotent": True},
            "erp.order": {"upstream": "erp", "operation": "GetOrder", "idempotent": True},
        }
    )
    return module_sidecar(config | {"tools": tools})


@each_endpoint
@each_database
def test_a_query_sees_only_its_tenants_rows_a_page_at_a_time(sidecar, path, database):
    endpoint = Endpoint(path, database)
    first = endpoint.call(sidecar, "list", {}, ANN)
    rest = endpoint.call(sidecar, "list", {"_page": first.page["next"]}, ANN)
    assert ([row["id"] for row in first.data + rest.data], len(first.data)) == (list(range(1, 26)), 20)
    assert endpoint.call(sidecar, "list", {"org": "rival"}, ANN).reasons == ["BOUND_ARGUMENT"]


@each_database
def test_a_write_must_be_declared_stays_data_and_runs_once(sidecar, database):
    endpoint, row = Endpoint("/tools", database), {"id": 100, "note": TRICKY}
    assert endpoint.call(sidecar, "undeclared_write", row, ANN).code == "TOOL_FAILED"
    endings = at_once(10, lambda: endpoint.call(sidecar, "add", row, ANN | {"Idempotency-Key": database}))
    assert [each.data for each in endings] == [{"rows_affected": 1, "rows": [{"note": TRICKY}]}] * 10
    clash = endpoint.call(sidecar, "add", row, ANN)
    assert (clash.code, "unique" in clash.error["message"].lower()) == ("INVALID_ARGUMENTS", True)


def test_an_approved_message_is_published_once_and_an_unroutable_one_fails(sidecar, real):
    endpoint = Endpoint("/mcp", "broker")
    decide(sidecar, endpoint.call(sidecar, "send", {"to": TRICKY}, ANN).data["approval_id"])
    first, again = (endpoint.call(sidecar, "send", {"to": TRICKY}, ANN).data for _ in range(2))
    message = asyncio.run(
        on_queue(real["broker"].url, lambda channel: channel.basic_get("mail", no_ack=True))
    )
    assert (json.loads(message.body), message.delivery.message_count) == ({"to": TRICKY}, 0)
    assert first == again == {"message_id": message.header.properties.message_id}
    assert endpoint.call(sidecar, "lost", {}, ANN).code == "TOOL_FAILED"


def test_a_stream_gets_one_entry_for_one_key(sidecar, real):
    at_once(10, lambda: sidecar.post("/tools/events.add", {"text": TRICKY}, {"Idempotency-Key": "e-1"}))
    with redis.Redis.from_url(real["events"].url, decode_responses=True) as server:
        ((_, fields),) = server.xrange("events")
    assert (fields["message_id"], json.loads(fields["body"])) == ("e-1", {"text": TRICKY})


@each_endpoint
def test_soap_takes_text_as_text_and_its_faults_become_the_envelope(sidecar, path):
    endpoint = Endpoint(path, "erp")
    assert endpoint.call(sidecar, "echo", {"text": TRICKY}, ANN).data == TRICKY
    assert endpoint.call(sidecar, "order", {"order_id": "7"}, ANN).data["customer"] == "张伟"
    missing, crash = (
        endpoint.call(sidecar, "order", {"order_id": each}, ANN) for each in ("missing", "crash")
    )
    assert (missing.code, crash.code, "没有这个订单" in missing.error["message"]) == (
        "INVALID_ARGUMENTS",
        "TOOL_FAILED",
        True,
    )


def test_a_connector_has_no_mount_and_its_password_is_never_written(sidecar):
    assert sidecar.get("/pg/anything").status == 404
    assert servers.PASSWORD not in sidecar.everything_written()

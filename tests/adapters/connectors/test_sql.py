"""What both databases do alike, and then what each does of its own."""

import asyncio
import sqlite3
from contextlib import closing

import asyncpg
import pytest

from adapters import json_text
from adapters.connectors import postgres as postgres_connector
from adapters.connectors import sqlite as sqlite_connector
from adapters.connectors.contract import Broken, Rejected
from adapters.errors import TooLarge
from tests.adapters.connectors.calling import Caller, cancel, relayed, until
from tests.support import servers
from tests.support.programs import free_port

pytestmark = pytest.mark.anyio

SCHEMA = """
CREATE TABLE orders (id integer PRIMARY KEY, note text UNIQUE, quantity integer CHECK (quantity > 0));
CREATE TABLE lines (order_id integer REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
INSERT INTO orders VALUES (1, 'tea', 2), (2, '茶杯', NULL);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
INSERT = "INSERT INTO orders VALUES (:id, :note, :quantity)"


@pytest.fixture(scope="module")
def server():
    with servers.postgres() as running:
        yield running


@pytest.fixture
async def admin(server):
    connection = await asyncpg.connect(server.url)
    await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public;" + SCHEMA)
    yield connection
    await connection.close()


@pytest.fixture
async def postgres(server, admin):
    async with Caller("sql", server.url) as caller:
        yield caller


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "shop #1?.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA)
    return path


@pytest.fixture
def sqlite(file):
    return Caller("sql", f"sqlite:///{file}")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, anyio_backend):
    return request.getfixturevalue(request.param)


async def ids(caller):
    return [row["id"] for row in await caller.read("SELECT id FROM orders ORDER BY id")]


async def test_a_read_gives_row_objects_and_never_counts_as_sent(database):
    rows = await database.read("SELECT * FROM orders WHERE id >= :id ORDER BY id LIMIT :n", {"id": 1, "n": 5})
    assert rows == [{"id": 1, "note": "tea", "quantity": 2}, {"id": 2, "note": "茶杯", "quantity": None}]
    assert await database.read("SELECT * FROM orders WHERE id = :id", {"id": 9}) == []
    assert database.sent == 0


async def test_an_argument_stays_data(database):
    note = "'); DROP TABLE orders; -- :id $1"
    written = await database.write(INSERT + " RETURNING note, quantity", {"id": 3, "note": note})
    assert written == {"rows_affected": 1, "rows": [{"note": note, "quantity": None}]}
    assert await ids(database) == [1, 2, 3]


async def test_an_absent_argument_turns_an_optional_filter_off(database):
    statement = "SELECT id FROM orders WHERE :id IS NULL OR id = :id ORDER BY id"
    assert await database.read(statement) == [{"id": 1}, {"id": 2}]
    assert await database.read(statement, {"id": 2}) == [{"id": 2}]


async def test_a_write_counts_its_rows(database):
    assert await database.write("WITH x AS (SELECT 1) UPDATE orders SET quantity = 7") == {"rows_affected": 2}
    assert await database.write("DELETE FROM orders WHERE id = 9 RETURNING id") == {
        "rows_affected": 0,
        "rows": [],
    }
    assert database.sent == 2


async def test_nothing_is_committed_before_sending(database):
    def refuse():
        raise LookupError

    database.on_sending = refuse
    with pytest.raises(LookupError):
        await database.write(INSERT, {"id": 3})
    assert await ids(database) == [1, 2]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM orders",
        "WITH x AS (SELECT 1) DELETE FROM orders RETURNING id",
        "CREATE TEMP TABLE t (a int)",
    ],
)
async def test_the_database_refuses_an_undeclared_write(database, statement):
    with pytest.raises(Rejected, match="writes: true") as caught:
        await database.read(statement)
    assert not caught.value.is_callers
    assert await ids(database) == [1, 2]


@pytest.mark.parametrize(
    "arguments",
    [
        '{"id": 1}',
        '{"id": 3, "quantity": 0}',
        '{"id": "three"}',
        '{"id": 3.5}',
        '{"id": 9223372036854775808}',
        '{"id": 99999999999999999999999}',
        r'{"id": 3, "note": "\ud83d"}',
    ],
)
async def test_a_bad_value_is_the_callers(database, arguments):
    with pytest.raises(Rejected) as caught:
        await database.write(INSERT, arguments)
    assert (caught.value.is_callers, caught.value.is_transient, database.sent) == (True, False, 0)


async def test_a_constraint_checked_at_commit_is_a_rejection(database):
    with pytest.raises(Rejected, match=r"(?i)foreign key") as caught:
        await database.write("INSERT INTO lines VALUES (9)")
    assert caught.value.is_callers
    assert await database.read("SELECT * FROM lines") == []


@pytest.mark.parametrize(
    ("statement", "message"),
    [("SELECT * FROM absent", "absent"), ("SELECT id, id FROM orders", "rename one")],
)
async def test_a_wrong_statement_is_not_the_callers(database, statement, message):
    with pytest.raises(Rejected, match=message) as caught:
        await database.read(statement)
    assert not caught.value.is_callers


async def test_the_bound_is_on_the_results_json_and_stops_an_endless_one(database):
    size = len(json_text.dump(await database.read("SELECT * FROM orders")))
    await database.read("SELECT * FROM orders", max_bytes=size)
    with pytest.raises(TooLarge):
        await database.read("SELECT * FROM orders", max_bytes=size - 1)
    with pytest.raises(TooLarge):
        await database.read(ENDLESS + "SELECT i FROM n", max_bytes=5000)


async def test_a_write_with_too_large_a_result_is_undone_and_leaves_no_lock(database):
    with pytest.raises(TooLarge):
        await database.write("DELETE FROM orders RETURNING *", max_bytes=20)
    assert database.sent == 0
    assert await database.write("UPDATE orders SET quantity = 1") == {"rows_affected": 2}


async def test_concurrent_writes_all_land(database):
    await asyncio.gather(*(database.write(INSERT, {"id": number}) for number in range(3, 30)))
    assert await ids(database) == list(range(1, 30))


async def test_a_call_cancelled_at_any_step_commits_nothing_unsent_and_frees_its_connection(database):
    unsent = set()
    for steps in range(60):
        sent = database.sent
        call = asyncio.create_task(database.write(INSERT, {"id": 10 + steps}))
        for _ in range(steps * 3):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        if database.sent == sent:
            assert call.cancelled()
            unsent.add(10 + steps)
    await database.write(INSERT, {"id": 3})
    assert unsent
    assert unsent.isdisjoint(await ids(database))


async def test_sqlite_never_creates_the_file(tmp_path):
    with pytest.raises(Broken, match="missing"):
        await Caller("sql", f"sqlite:///{tmp_path}/absent.db").write("CREATE TABLE t (a)")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", ["read", "write"])
@pytest.mark.parametrize(
    "statement", ["ATTACH :to AS other", "VACUUM INTO :to", "COMMIT", "PRAGMA query_only = 0"]
)
async def test_sqlite_stays_in_its_file_and_its_transaction(sqlite, file, statement, mode):
    with pytest.raises(Rejected):
        await getattr(sqlite, mode)(statement, {"to": str(file.with_name("other.db"))})
    assert list(file.parent.iterdir()) == [file]


async def test_sqlite_reads_virtual_tables(sqlite):
    await sqlite.write("CREATE VIRTUAL TABLE pages USING fts5(body)")
    await sqlite.write("INSERT INTO pages VALUES ('green tea')")
    assert await sqlite.read("SELECT * FROM pages(:word)", {"word": "tea"}) == [{"body": "green tea"}]
    assert await sqlite.read("SELECT value FROM json_each(:ids)", {"ids": [4]}) == [{"value": 4}]
    with pytest.raises(Rejected) as caught:
        await sqlite.read("SELECT * FROM pages(:word)", {"word": "AND"})
    assert caught.value.is_callers


async def test_sqlite_values(sqlite):
    rows = await sqlite.read(
        "SELECT :big AS big, :price AS price, :yes AS yes, x'00ff' AS raw, 9e999 AS endless",
        '{"big": 9223372036854775807, "price": 1.50, "yes": true}',
    )
    assert rows == [{"big": 2**63 - 1, "price": 1.5, "yes": 1, "raw": "AP8=", "endless": "Infinity"}]


async def test_a_locked_sqlite_file_is_transient(file):
    caller = Caller("sql", f"sqlite:///{file}", connect_timeout=0.01)
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Rejected) as caught:
            await caller.write(INSERT, {"id": 3})
    assert (caught.value.is_transient, caller.sent) == (True, 0)


async def test_cancelling_stops_sqlites_threads(sqlite):
    endless = ENDLESS + "SELECT count(*) FROM n"
    calls = [asyncio.create_task(sqlite.read(endless)) for _ in range(sqlite_connector.MAX_CONNECTIONS)]
    await asyncio.sleep(0)
    for call in calls:
        await cancel(call)
    assert await ids(sqlite) == [1, 2]


@pytest.mark.parametrize(
    ("column", "given", "returned"),
    [
        ("numeric", "12345678901234567890.123456789012345678900", None),
        ("numeric", '"0.10"', "0.10"),
        ("numeric", "10000", None),
        ("numeric", "0.00000001", None),
        ("numeric", '"NaN"', None),
        ("bigint", "9223372036854775807", None),
        ("integer", "5.0", "5"),
        ("real", "0.1", None),
        ("real", "3.4028235e+38", None),
        ("float8", '"-Infinity"', None),
        ("boolean", "false", None),
        ("text", "12.50", '"12.50"'),
        ("char(3)", '"abc"', None),
        ("bit(9)", '"101010101"', None),
        ("date", '"9999-12-31"', None),
        ("date", '"infinity"', None),
        ("time", '"23:59:59.000001"', None),
        ("timestamp", '"1999-01-31T08:00:00.123456"', None),
        ("timestamptz", '"2030-01-31T08:00:00+08:00"', '"2030-01-31T00:00:00+00:00"'),
        ("timestamptz", '"-infinity"', None),
        ("interval", '"1 year 2 months -3 days 00:01:40.5"', '"P14M-3DT100.5S"'),
        ("interval", '"PT0S"', None),
        ("uuid", '"6f1e2d3c-0000-4000-8000-000000000001"', None),
        ("inet", '"127.0.0.1/8"', None),
        ("bytea", '"AP8="', None),
        ("json", '{"b":1.10,"a":[123456789012345678901234567890,"茶"]}', None),
        ("jsonb", '"text"', None),
        ("jsonb", "[0.10,null]", None),
        ("jsonb[]", '[{"a":1},[2]]', None),
        ("integer[]", "[[1,2],[3,null]]", None),
        ("text[]", r'["a,b","\"}","NULL",null]', None),
        ("numeric[]", "[1.10]", None),
        ("date[]", '["2030-01-31"]', None),
        ("date[]", "[]", None),
        ('"Mood"', '"calm"', None),
        ('"Mood"[]', '["calm"]', None),
        ("positive", "2.0", "2"),
        ("document", '"text"', None),
        ("tags", '["a"]', None),
        ("visit", '"(2030-01-31,1.50)"', '{"day":"2030-01-31","fee":1.50}'),
        ("daterange", '"[2030-01-01,)"', '{"lower":"2030-01-01","upper":null,"bounds":"[)"}'),
    ],
)
async def test_postgres_values_go_in_and_come_back(postgres, admin, column, given, returned):
    await admin.execute(f"""
        CREATE TYPE "Mood" AS ENUM ('calm'); CREATE TYPE visit AS (day date, fee numeric);
        CREATE DOMAIN document AS jsonb; CREATE DOMAIN tags AS text[];
        CREATE DOMAIN positive AS numeric(3) CHECK (VALUE > 0); CREATE TABLE t (v {column})""")
    result = await postgres.write("INSERT INTO t VALUES (:v) RETURNING v", f'{{"v": {given}}}')
    assert json_text.dump(result["rows"][0]["v"]).decode() == (returned or given)


@pytest.mark.parametrize(
    ("column", "given"),
    [
        ("date", "2030-02-30"),
        ("varchar(2)", "abc"),
        ("text", "a\0"),
        ("bytea", "?"),
        ("integer[]", 1),
        ("integer[]", [[1], [2, 3]]),
    ],
)
async def test_a_value_that_does_not_fit_its_postgres_column_is_the_callers(postgres, admin, column, given):
    await admin.execute(f"CREATE TABLE t (v {column})")
    with pytest.raises(Rejected) as caught:
        await postgres.write("INSERT INTO t VALUES (:v)", {"v": given})
    assert caught.value.is_callers


@pytest.mark.parametrize("value", ["'0044-03-15 BC'::date", """'{"a": 1, "a": 2}'::json"""])
async def test_a_postgres_value_that_json_would_lose_is_refused_with_the_way_round(postgres, value):
    with pytest.raises(Rejected, match="::text"):
        await postgres.read(f"SELECT {value}")
    assert await ids(postgres) == [1, 2]


async def test_postgres_keeps_the_rest_of_a_failing_row_to_itself(postgres):
    with pytest.raises(Rejected, match="check constraint") as caught:
        await postgres.write("UPDATE orders SET quantity = 0 WHERE id = 1")
    assert "tea" not in str(caught.value)


async def test_a_postgres_function_cannot_write_for_a_read(postgres, admin):
    await admin.execute("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM orders'")
    with pytest.raises(Rejected, match="writes: true"):
        await postgres.read("SELECT wipe()")


async def test_a_postgres_statement_survives_a_migration(postgres, admin):
    statement = "SELECT quantity FROM orders WHERE quantity = :n"
    assert await postgres.read(statement, {"n": 2}) == [{"quantity": 2}]
    await admin.execute("ALTER TABLE orders ALTER quantity TYPE numeric USING quantity + 0.5")
    assert await postgres.read(statement, {"n": 2.5}) == [{"quantity": 2.5}]


def waiting(admin, count):
    return lambda: admin.fetchval("SELECT count(*) = $1 FROM pg_locks WHERE NOT granted", count)


async def test_a_serialization_failure_is_transient(server, admin):
    async with Caller("sql", server.url + "?default_transaction_isolation=serializable") as caller:
        async with admin.transaction():
            await admin.execute("UPDATE orders SET quantity = 5")
            call = asyncio.create_task(caller.write("UPDATE orders SET quantity = 6"))
            await until(waiting(admin, 1))
        with pytest.raises(Rejected, match="serialize") as caught:
            await call
    assert (caught.value.is_transient, caught.value.is_callers) == (True, False)


async def test_the_postgres_pool_is_bounded_and_cancelling_stops_the_server(server, admin):
    limit = postgres_connector.MAX_CONNECTIONS
    await admin.execute("SELECT pg_advisory_lock(1)")
    async with relayed(server) as relay, Caller("sql", relay.url) as caller:
        calls = [
            asyncio.create_task(caller.read("SELECT pg_advisory_xact_lock(1)")) for _ in range(limit * 2)
        ]
        await until(waiting(admin, limit))
        assert relay.connections == limit
        for call in reversed(calls):
            await cancel(call)
        await until(waiting(admin, 0))
        assert await ids(caller) == [1, 2]


async def test_a_lost_commit_is_broken_after_sending_and_the_next_call_reconnects(server, admin):
    async with relayed(server) as relay, Caller("sql", relay.url) as caller:
        caller.on_sending = relay.lose_replies
        with pytest.raises(Broken, match="closed the connection"):
            await caller.write(INSERT, {"id": 3})
        assert (caller.sent, await ids(caller)) == (1, [1, 2, 3])


async def test_a_call_to_a_silent_postgres_can_be_cancelled(server, admin):
    async with relayed(server) as relay, Caller("sql", relay.url, connect_timeout=2) as caller:
        caller.on_sending = relay.withhold_replies
        call = asyncio.create_task(caller.write(INSERT, {"id": 3}))
        await relay.withheld.wait()
        await cancel(call)
        assert await ids(caller) == [1, 2, 3]


async def test_failing_to_reach_postgres_quotes_nothing_of_the_url(server):
    for url, message in [
        (server.url.replace(servers.PASSWORD, "wrong"), "refused the credentials"),
        (server.url.replace(f":{server.port}/", f":{free_port()}/"), "could not be reached"),
        (server.url + "x", "has no database of the configured name"),
        (server.url + "?sslmode=odd", "has a URL that the driver cannot use"),
    ]:
        async with Caller("sql", url) as caller:
            with pytest.raises(Broken, match=f"^{message}$"):
                await caller.read("SELECT 1")

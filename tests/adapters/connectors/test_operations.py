import re
import subprocess
import sys

import pytest

from adapters.connectors import Unavailable, connect
from adapters.connectors.contract import Operation
from adapters.connectors.operations import problems
from adapters.connectors.statement import scan
from proxy.config import loader
from tests.support.programs import ROOT

SQLITE, POSTGRES = ("sql", "sqlite:////shop.db"), ("sql", "postgres://127.0.0.1/shop")
AMQP, REDIS = ("queue", "amqps://127.0.0.1"), ("queue", "rediss://127.0.0.1")
SOAP = ("soap", "http://127.0.0.1/orders")


@pytest.mark.parametrize(
    ("dialect", "text", "names"),
    [
        ("postgres", "SELECT :a::int, b::text, :a, :订单", ["a", "订单"]),
        ("postgres", "SELECT 'it''s :no;', \":no\", :a -- :no; it's\n, :b;", ["a", "b"]),
        ("postgres", r"SELECT E'\':no', '\', :a, date'\', :b", ["a", "b"]),
        ("postgres", "SELECT $$:no;$$, $x$ $$ :no $x$, a$b$c, :a", ["a"]),
        ("postgres", "SELECT /* /* :no */ :no */ :a; -- done", ["a"]),
        ("postgres", "SELECT tags[1:size], tags[:a], f(x := 1), doc ? 'key'", ["a"]),
        ("sqlite", "SELECT [:no], `:no`, '?' /* /* */, :a", ["a"]),
    ],
)
def test_only_parameters_are_parameters(dialect, text, names):
    statement = scan(text, dialect)
    assert [each.name for each in statement.parameters] == names
    assert statement.mistakes == ()


@pytest.mark.parametrize(
    ("upstream", "operation", "problem"),
    [
        (SQLITE, Operation("SELECT :id, :id"), "add `id`"),
        (POSTGRES, Operation("SELECT :a, :b", parameters={"properties": {"a": {}}}), "add `b`"),
        (SQLITE, Operation("SELECT 1; DROP TABLE t"), "several statements"),
        (SQLITE, Operation("SELECT ?"), "placeholder ?"),
        (SQLITE, Operation("SELECT @id"), "placeholder @id"),
        (POSTGRES, Operation("SELECT $1"), "placeholder $1"),
        (POSTGRES, Operation("SELECT 'a"), "close it"),
        (POSTGRES, Operation("-- nothing"), "needs a `statement`"),
        (POSTGRES, Operation("SELECT 1", soap_operation="Get"), "`operation` is only for"),
        (AMQP, Operation(routing_key="jobs", stream="jobs"), "`publish.stream` is only for"),
        (AMQP, Operation(), "routing_key: QUEUE"),
        (AMQP, Operation(routing_key="单" * 86), "255 bytes"),
        (AMQP, Operation(exchange="订单"), "`publish.exchange` must"),
        (REDIS, Operation(routing_key="jobs", stream="jobs"), "`publish.routing_key` is only for"),
        (REDIS, Operation(), "stream: NAME"),
        (SOAP, Operation(), "needs `operation`"),
    ],
)
def test_a_mistake_is_reported_once_with_its_fix(upstream, operation, problem):
    [found] = problems(*upstream, operation)
    assert problem in found


@pytest.mark.parametrize(
    ("upstream", "operation"),
    [
        (SQLITE, Operation("DELETE FROM t WHERE a = :a;", True, parameters={"properties": {"a": {}}})),
        (AMQP, Operation(exchange="events")),
        (REDIS, Operation(stream="jobs")),
        (SOAP, Operation(soap_operation="Get")),
    ],
)
def test_a_sound_operation_has_no_problems(upstream, operation):
    assert problems(*upstream, operation) == []


@pytest.mark.parametrize(
    ("upstream", "driver", "extra"),
    [
        (POSTGRES, "asyncpg", "postgres"),
        (AMQP, "aiormq", "amqp"),
        (SOAP, "zeep", "soap"),
    ],
)
def test_a_missing_driver_names_its_extra(monkeypatch, upstream, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(Unavailable, match=rf"pip install 'sidegate\[{extra}\]'"):
        connect(*upstream, wsdl=None, connect_timeout=1)


def test_a_driver_is_imported_only_for_its_own_upstream():
    script = f"""
import sys
from adapters.connectors import connect
connect(*{REDIS}, wsdl=None, connect_timeout=1)
print(*{{"asyncpg", "aiormq", "redis", "zeep", "lxml", "sqlite3"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "redis\n"


@pytest.mark.parametrize("section", ["SQL", "Queues", "SOAP"])
def test_the_manuals_examples_load(tmp_path, section):
    manual = (ROOT / "docs/guides/connectors.md").read_text()
    file = tmp_path / "sidegate.yaml"
    example = re.search(rf"## {section}\n\n```yaml\n(.*?)```", manual, re.DOTALL)[1]
    file.write_text(example + "default_agent: support\nagents: {support: {tools: ['*'], trust_user: true}}\n")
    (tmp_path / "orders.wsdl").touch()
    secrets = {"SHOP_PASSWORD": "made-up", "BROKER_PASSWORD": "made-up"}
    assert loader.load(loader.Source(file, secrets)).config.tools

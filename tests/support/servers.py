"""Real servers for the connectors. Each listens on loopback alone, and ends with its `with` block."""

import os
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.programs import ROOT, eventually, free_port, is_listening, program

PASSWORD = "made-up-password"


@dataclass
class Server:
    url: str

    @property
    def port(self):
        return urlsplit(self.url).port


@contextmanager
def _folder():
    # Not pytest's, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="sidegate-test-") as name:
        yield Path(name)


@contextmanager
def _running(command, folder, is_ready, stop=signal.SIGKILL, **options):
    """Runs a server. `is_ready` gets its output so far, and the signal `stop` goes to its process group."""
    log = folder / f"{Path(command[0]).name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
            **options,
        )
    try:
        eventually(lambda: process.poll() is not None or is_ready(log.read_text(errors="replace")), 120)
        assert process.poll() is None, log.read_text(errors="replace")
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


@contextmanager
def postgres(*, with_vectors=False):
    """Yields a server whose URL is that of an empty database, for its superuser."""
    home = f"{ROOT}/.tools/pgvector/bin/" if with_vectors else ""
    initdb, server, port = program(f"{home}initdb"), program(f"{home}postgres"), free_port()
    with _folder() as folder:
        (folder / "password").write_text(PASSWORD)
        account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(folder, 65534, 65534)
        options = "-D data -U sidegate --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        made = subprocess.run([initdb, *options.split()], cwd=folder, capture_output=True, **account)
        assert made.returncode == 0, made.stderr.decode()
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "--timezone=UTC"]
        # SIGQUIT is its immediate shutdown, which still frees its shared memory.
        with _running(command, folder, lambda log: "ready to accept" in log, signal.SIGQUIT, **account):
            yield Server(f"postgresql://sidegate:{PASSWORD}@127.0.0.1:{port}/postgres")


@contextmanager
def pgbouncer(database, mode):
    """Runs PgBouncer in front of PostgreSQL. It takes its server connections in turn, so state would show."""
    server, port = program("pgbouncer"), free_port()
    with _folder() as folder:
        (folder / "users").write_text(f'"sidegate" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={database.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\nserver_round_robin = 1\n"
        )
        account = {}
        if os.geteuid() == 0:  # It too refuses to run as root.
            account = {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(folder, 65534, 65534)
        with _running([server, "pgbouncer.ini"], folder, lambda log: "process up" in log, **account):
            yield Server(database.url.replace(f":{database.port}/", f":{port}/"))


@contextmanager
def redis_server():
    server, port = program("redis-server"), free_port()
    command = [server, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", PASSWORD]
    with _folder() as folder, _running(command, folder, lambda log: "Ready to accept" in log):
        yield Server(f"redis://:{PASSWORD}@127.0.0.1:{port}/0")


@contextmanager
def rabbitmq():
    """Yields a broker with no queues. It takes seconds to start, so share it."""
    server, epmd = program("rabbitmq-server"), program("epmd")
    ports = set()
    while len(ports) < 3:
        ports.add(free_port())
    port, epmd_port, distribution_port = ports
    with _folder() as folder:
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\n"
            f"default_user = sidegate\ndefault_pass = {PASSWORD}\n"
            "max_message_size = 1048576\n"
        )
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            # RabbitMQ starts a second node for a moment, to see that epmd runs. This binds that one too.
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none",
            "RABBITMQ_NODENAME": "sidegate@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "absent"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_ALLOW_INPUT": "1",  # Its script then becomes the server, which can be waited for.
            "RABBITMQ_SERVER_START_ARGS": "-noinput",
        }
        # Left to Erlang, epmd would be a daemon that outlives the tests.
        with (
            _running([epmd], folder, lambda _: is_listening(epmd_port), env=environment),
            _running([server], folder, lambda log: "Server startup complete" in log, env=environment),
        ):
            yield Server(f"amqp://sidegate:{PASSWORD}@127.0.0.1:{port}/")


@dataclass
class SoapServer(Server):
    calls: list
    """Each operation that ran, as its name and then its arguments."""


@contextmanager
def soap_service(version="1.1"):
    """Yields an order service on spyne. Its WSDL, at `?wsdl`, names an address where nothing listens."""
    from wsgiref.simple_server import WSGIRequestHandler, make_server

    class Quiet(WSGIRequestHandler):
        def log_message(self, *_):
            pass

    calls = []
    with make_server("127.0.0.1", 0, None, handler_class=Quiet) as server:
        origin = f"http://127.0.0.1:{server.server_port}"
        orders = _order_service(version, calls)
        orders.doc.wsdl11.build_interface_document(f"{origin}/moved")

        def route(environ, start_response):
            if environ["PATH_INFO"] == "/orders":
                return orders(environ, start_response)
            start_response("404 Not Found", [])
            return []

        server.set_app(route)
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield SoapServer(f"{origin}/orders", calls)
        finally:
            server.shutdown()
            thread.join()


def _order_service(version, calls):
    import datetime
    import decimal
    import warnings

    with warnings.catch_warnings(action="ignore"):  # It uses modules that Python has deprecated.
        import spyne
        from spyne.protocol.soap import Soap11, Soap12
        from spyne.server.wsgi import WsgiApplication

    class Order(spyne.ComplexModel):
        __namespace__ = "urn:orders"
        _type_info = [
            ("id", spyne.Unicode),
            ("customer", spyne.Unicode),
            ("total", spyne.Decimal),
            ("quantity", spyne.Integer),
            ("paid", spyne.Boolean),
            ("placed", spyne.DateTime),
            ("due", spyne.Date),
            ("warranty", spyne.Duration),
            ("label", spyne.ByteArray),
            ("items", spyne.Unicode(max_occurs="unbounded")),
        ]

    class Orders(spyne.ServiceBase):
        @spyne.srpc(spyne.Unicode(min_occurs=1, nillable=False), _returns=Order)
        def GetOrder(order_id):
            calls.append(("GetOrder", order_id))
            if order_id == "missing":
                raise spyne.Fault("Client.NotFound", "没有这个订单")
            if order_id == "crash":
                raise spyne.Fault("Server", "The ledger is closed")
            total, due = decimal.Decimal("19.90"), datetime.date(2030, 1, 31)
            return Order(id=order_id, customer="张伟", total=total, due=due, items=["tea", "cup"])

        @spyne.srpc(Order, _returns=Order)
        def PlaceOrder(order):
            calls.append(("PlaceOrder", order))
            return order

        @spyne.srpc(spyne.Unicode, _returns=spyne.Unicode)
        def Echo(text):
            calls.append(("Echo", text))
            return text

    protocol = {"1.1": Soap11, "1.2": Soap12}[version]
    return WsgiApplication(
        spyne.Application([Orders], "urn:orders", in_protocol=protocol(), out_protocol=protocol())
    )

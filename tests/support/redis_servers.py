"""Real Redis servers on loopback: alone, as a Cluster, or behind a Sentinel."""

import datetime
import ipaddress
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import eventually, free_port, program

PASSWORD = "made-up-redis-password"


def namespace():
    """Returns a new namespace, so that tests can share a server."""
    return f"test-{os.urandom(6).hex()}"


class Redis:
    def __init__(self, *lines, certificate=None, is_sentinel=False):
        self.port = free_port()
        self._scratch = tempfile.TemporaryDirectory(prefix="sidegate-test-")
        ports, tls = [f"port {self.port}"], {}
        if certificate:  # It is its own authority, and the client's too.
            files = [f"tls-{each}-file {certificate}" for each in ("cert", "key", "ca-cert")]
            ports = ["port 0", f"tls-port {self.port}", *files]
            tls = {"ssl": True, "ssl_ca_certs": certificate, "ssl_certfile": certificate}
        own = [] if is_sentinel else ['save ""', f"masterauth {PASSWORD}"]
        settings = ["bind 127.0.0.1", f"requirepass {PASSWORD}", *ports, *own, *lines]
        Path(self._scratch.name, "redis.conf").write_text("\n".join(settings))
        self._command = [program("redis-server"), "redis.conf", *["--sentinel"] * is_sentinel]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis{'s' * bool(certificate)}://:{PASSWORD}@{self.address}"
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=PASSWORD,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),
            **tls,
        )

    def start(self):
        self._process = subprocess.Popen(self._command, cwd=self._scratch.name, stdout=subprocess.DEVNULL)
        eventually(self._responds)

    def _responds(self):
        assert self._process.poll() is None, "redis-server ended"
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
        self._scratch.cleanup()


@contextmanager
def cluster():
    """Yields three masters, each with a third of the slots, and their URL."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for number in range(3):
            buses.append(free_port())
            nodes.append(stack.enter_context(Redis("cluster-enabled yes", f"cluster-port {buses[-1]}")))
            slots = number * 16384 // 3, (number + 1) * 16384 // 3 - 1
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            nodes[-1].client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for other, bus in zip(nodes[:-1], buses, strict=False):
                nodes[-1].client.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        for node in nodes:
            eventually(lambda node=node: "cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        yield nodes, f"redis+cluster://:{PASSWORD}@{','.join(node.address for node in nodes)}"


@contextmanager
def sentinel():
    """Yields a master, its replica, and the URL of the Sentinel that watches them."""
    with ExitStack() as stack:
        master = stack.enter_context(Redis("repl-diskless-sync-delay 0"))
        replica = stack.enter_context(Redis(f"replicaof 127.0.0.1 {master.port}"))
        eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
        settings = [f"monitor main 127.0.0.1 {master.port} 1", f"auth-pass main {PASSWORD}"]
        settings += ["down-after-milliseconds main 1000", "failover-timeout main 2000"]
        watcher = stack.enter_context(Redis(*(f"sentinel {each}" for each in settings), is_sentinel=True))
        eventually(
            lambda: [
                each for each in watcher.client.sentinel_slaves("main") if each["master-link-status"] == "ok"
            ]
        )
        yield master, replica, f"redis+sentinel://:{PASSWORD}@{watcher.address}/main"


def certificate_in(folder):
    """Returns a file with a self-signed certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=redis"), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, file = serialization.Encoding.PEM, folder / "redis.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    return str(file)

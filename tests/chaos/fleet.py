"""Three sidecars, with their Redis and their OPA server."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from proxy.audit.log import reader
from tests.chaos.evidence import AGENT_KEY, BUDGET, PRODUCTS, SIDECARS, UPSTREAM_KEY, Sample
from tests.support.opa import opa_process
from tests.support.programs import SIDEGATE, free_port
from tests.support.redis_servers import Redis
from tests.support.sidecar import Sidecar, command

ADMIN_TOKEN = "made-up-admin-token"
EMBEDDED, VICTIM = 1, 2
"""One sidecar decides in its own process, so some calls go on without OPA. Another is killed."""
SURVIVORS = [number for number in range(SIDECARS) if number != VICTIM]
_TO_START = 120
"""It competes with the traffic, and only a run that has failed waits this long."""
_NEAR_NOON = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
"""No budget's day ends during a run."""


def configuration(number, upstream_url, redis_url, opa_url, edition):
    key = f"{UPSTREAM_KEY}-{number}"
    impatient = {
        "timeouts": {"first_byte": "1s", "idle": "1s"},
        "breaker": {"cooldown": "200ms", "window": "2s"},
    }
    upstreams = {
        "openai": {"kind": "openai", "url": f"{upstream_url}/v1", "api_key": key},
        "anthropic": {"kind": "anthropic", "url": upstream_url, "api_key": key},
        "crm": {"kind": "http", "url": f"{upstream_url}/api", "auth": {"type": "bearer", "token": key}},
    }
    tool = {"upstream": "crm", "sensitive": ["secret"], "retry": {"attempts": 2, "delay": "20ms"}}
    price = {"input": 0, "output": 250_000}
    return {
        "admin": {"token": ADMIN_TOKEN},
        "state": {"redis": redis_url},
        "policy": {} if number == EMBEDDED else {"opa": opa_url},
        "spend": {"time_zone": _NEAR_NOON, "list_prices": False},
        "upstreams": {name: settings | impatient for name, settings in upstreams.items()},
        "models": {f"small-{name}": {"upstream": name, "price": price} for name in ("openai", "anthropic")},
        "roles": {"default": {"level": "execution"}, "viewer": {"level": "read_only"}},
        "users": {"visitor": {"roles": ["viewer"]}},
        "agents": {
            name: {
                "key": f"{AGENT_KEY}-{name}",
                "trust_user": True,
                "models": ["small-*"],
                "tools": ["crm.*"],
                "deny_tools": ["crm.export"],
            }
            for name in PRODUCTS
        },
        "tools": {
            "crm.find": tool
            | {"request": "GET /find", "permission": "read_only", "result_fields": {"pin": "hide"}},
            "crm.refund": tool | {"request": "POST /refund"},
            "crm.cancel": tool | {"request": "POST /cancel", "requires_confirmation": True},
            "crm.export": tool | {"request": "POST /export"},
        },
        "approvals": {"wait": "0s", "loopback": "any"},
        "limits": [{"per": ["agent"], "requests": f"{6000 + edition}/min", "concurrent": 32}],
        "budgets": [{"per": ["user"], "only": {"tenant": "paying"}, "daily": BUDGET}],
        "redaction": {"key": "made-up-redaction-key-of-32-characters", "to_upstream": ["phone"]},
    }


@contextmanager
def _kept(port):
    """Reserves a port, so that no other program is given it while its server is down."""
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", port))
        yield port


class Fleet(ExitStack):
    def __init__(self, folder, upstream_url, evidence):
        super().__init__()
        self._folder, self._upstream_url, self._evidence = folder, upstream_url, evidence
        self.sidecars = {}
        """Those that are running, by number."""
        self.edition = 0

    def start(self):
        # Only the process is killed, so what it has handed to the kernel is safe.
        self.redis = Redis("appendonly yes", "appendfsync no")
        self.enter_context(_kept(self.redis.port))
        self.enter_context(self.redis)
        self._opa_port = self.enter_context(_kept(free_port()))
        self.start_opa()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.start_sidecar, range(SIDECARS)))

    def start_opa(self):
        self.opa = self.enter_context(opa_process(self._opa_port))

    def start_sidecar(self, number):
        (folder := self._folder / f"sidecar-{number}").mkdir(exist_ok=True)
        self.sidecars[number] = sidecar = Sidecar(
            folder, self.configuration(number), program=SIDEGATE, start_timeout=_TO_START
        )
        self.callback(sidecar.process.wait)
        self.callback(sidecar.process.kill)

    def configuration(self, number):
        opa_url = f"http://127.0.0.1:{self._opa_port}"
        return configuration(number, self._upstream_url, self.redis.url, opa_url, self.edition)

    def sample(self):
        for number in SURVIVORS:
            process = Path("/proc", str(self.sidecars[number].process.pid))
            _, _, resident = (process / "status").read_text().partition("VmRSS:")
            descriptors = len(list((process / "fd").iterdir()))
            self._evidence.add(Sample(number, int(resident.split()[0]) * 1024 / 1e6, descriptors))

    def stop_and_collect(self):
        evidence = self._evidence
        for number, sidecar in self.sidecars.items():
            evidence.written[f"the metrics of sidecar {number}"] = sidecar.admin("/metrics").body.decode()
            sidecar.process.terminate()
        for number, sidecar in self.sidecars.items():
            with suppress(subprocess.TimeoutExpired):
                sidecar.process.wait(60)
            evidence.exits[f"sidecar {number}"] = sidecar.process.returncode
            verified = command("audit", "verify", "--log", sidecar.audit_dir, cwd=self._folder)
            evidence.exits[f"`audit verify` for sidecar {number}"] = verified.returncode
            evidence.records += reader.records(sidecar.audit_dir)
            for path in [*sidecar.folder.glob("*.log"), *sidecar.audit_dir.glob("*.jsonl")]:
                evidence.written[str(path.relative_to(self._folder))] = path.read_text(errors="replace")

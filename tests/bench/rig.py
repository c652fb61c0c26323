"""The processes under measurement: a proxy on the first core, and everything else on the last."""

import copy
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.mock_model import PROSE
from tests.support.model_responses import Reply, chat_body
from tests.support.programs import ROOT, SIDEGATE, eventually, free_port, is_listening
from tests.support.redis_servers import Redis
from tests.support.sidecar import merged

USERS = 1000
CHAT = "/plain/chat/completions"
AGENT = {"key": "sg-bench-agent", "trust_user": True, "models": ["gpt-*"], "tools": ["crm.*"]}
KEY = {"Authorization": f"Bearer {AGENT['key']}"}

QUOTAS = {
    "limits": [
        {"per": ["agent", "user"], "requests": "1000000/min"},
        {"per": ["agent"], "tokens": "100000000000/min"},
    ],
    "agents": {"bench": {"budget": {"daily": 100_000}}},
}
"""A request limit for each user, and a token limit and a daily budget for the agent."""
PRICE = {"input": 0.15, "output": 0.6}
HEADLINE = QUOTAS | {"models": {"gpt-4o-mini": {"upstream": "plain", "price": PRICE}}}
"""The headline row's settings. Its `models` entry turns on routing, as in most real deployments."""

_NGINX = """
user {user}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; keepalive_requests 100000000; default_type application/json;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location /plain {{ return 200 '{plain}'; }}
    location /crm {{ return 200 '{{"refund_id": "r-1", "state": "accepted"}}'; }}
    location /phone {{ return 200 '{phone}'; }}
  }}
}}
"""


def chat_request(turns=4, text=PROSE, **members):
    """Returns the body of a Chat Completions request, which is a valid Anthropic Messages request too."""
    messages = [{"role": "system", "content": "You answer questions about orders. " * 10}]
    messages += [{"role": ("assistant", "user")[turn % 2], "content": text} for turn in range(turns)]
    request = {"model": "gpt-4o-mini", "temperature": 0.2, "messages": messages, **members}
    return json.dumps(request, ensure_ascii=False).encode()


def meets(targets):
    """Prints each figure beside its upper bound, and returns whether all are within their bounds."""
    print()
    for name, (value, target) in targets.items():
        print(f"{name}: {value:.2f}, target {target}: {'met' if value <= target else 'MISSED'}")
    return all(value <= target for value, target in targets.values())


@dataclass
class Server:
    """A running process, and what it has used."""

    url: str
    pid: int
    seconds_to_ready: float = 0
    admin_url: str = ""

    def cpu_seconds(self):
        """Returns the user and system time of every thread, to the nanosecond."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def peak_megabytes(self):
        return self.megabytes("VmHWM")

    def megabytes(self, which="VmRSS"):
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{which}:")[1].split()[0]) * 1024 / 1e6


@dataclass
class Subject:
    """One row of a table: a server, the path that gets the load, and the result of each round."""

    name: str
    server: Server
    path: str
    rounds: list = field(default_factory=list)

    @property
    def url(self):
        return self.server.url + self.path

    def median(self, key):
        return statistics.median(each[key] for each in self.rounds)

    def ratios(self, baseline, key="cpu"):
        return [ours[key] / theirs[key] for ours, theirs in zip(self.rounds, baseline.rounds, strict=True)]


class Rig:
    """Starts the servers of one workload, and stops them when its exit stack closes."""

    def __init__(self, folder, stack, cores):
        self.folder, self._stack = folder, stack
        self._launcher = []
        self._proxy_core = cores[0]
        os.sched_setaffinity(0, cores[-1:])

    def on(self, stack):
        """Returns a rig whose servers end with this stack."""
        other = copy.copy(self)
        other._stack = stack
        return other

    def counting_calls(self, stack, file):
        """Returns a rig like that of `on`, whose proxies keep their number of Python calls in this file."""
        other = self.on(stack)
        other._launcher = [sys.executable, "-m", "tests.bench.call_counter", file]
        return other

    def _start_proxy(self, port, script, *arguments):
        python = self._launcher or [sys.executable]
        return self._start(port, "taskset", "-c", self._proxy_core, *python, script, *arguments)

    def _start(self, port, *command):
        process = subprocess.Popen(list(map(str, command)), cwd=ROOT, stderr=subprocess.DEVNULL)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        eventually(lambda: is_listening(port))
        return Server(f"http://127.0.0.1:{port}", process.pid)

    def nginx(self):
        port, user = free_port(), f"{self.folder.owner()} {self.folder.group()}"
        plain, phone = (
            chat_body(Reply([PROSE * 3, *more])).decode()
            for more in ([], ["Call the driver on 13800138000."])
        )
        (self.folder / "nginx.conf").write_text(_NGINX.format(user=user, port=port, plain=plain, phone=phone))
        return self._start(port, "nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr")

    def redis(self):
        return self._stack.enter_context(Redis())

    def mock_model(self):
        port = free_port()
        return self._start(port, sys.executable, "-m", "tests.bench.mock_model", port)

    def bare_relay(self, upstream, base="plain"):
        port, script = free_port(), Path(__file__).with_name("bare_relay.py")
        return self._start_proxy(port, script, port, f"{upstream.url}/{base}")

    def sidegate(self, upstream, **sections):
        port, admin_port = free_port(), free_port()
        kinds = {"plain": "openai", "phone": "openai", "anthropic": "anthropic"}
        config = {
            "listen": port,
            "admin": {"listen": admin_port},
            "upstreams": {
                name: {"kind": kind, "url": f"{upstream.url}/{name}", "api_key": "made-up-provider-key"}
                for name, kind in kinds.items()
            }
            | {"crm": {"kind": "http", "url": f"{upstream.url}/crm"}},
            "roles": {"operator": {"level": "execution"}},
            "users": {
                f"u{number}": {"tenant": "acme", "roles": ["operator"]} for number in range(1, USERS + 1)
            },
            "agents": {"bench": AGENT},
            "limits": [{"per": ["agent", "user"], "requests": "1000000/min"}],
        }
        file = self.folder / f"{port}.yaml"
        file.write_text(json.dumps(merged(config, sections)))
        started = time.monotonic()
        server = self._start_proxy(admin_port, SIDEGATE, "serve", "--config", file)
        eventually(lambda: urllib.request.urlopen(f"{server.url}/readyz").status == 200)
        return Server(f"http://127.0.0.1:{port}", server.pid, time.monotonic() - started, server.url)

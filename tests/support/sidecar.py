"""The real `sidegate serve` as a process, and a caller that sends exactly what it is given."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.audit.log import reader
from tests.support.forks import Forked, can_fork
from tests.support.programs import SIDEGATE, eventually
from tests.support.upstream import TIMEOUT

CHAT = "/openai/chat/completions"
MESSAGES = "/anthropic/v1/messages"
FREE_PORTS = ("--listen", "0", "--admin-listen", "0")


def base_configuration(url, *, each_upstream=None, **sections):
    """Returns a configuration of two providers and a tool service on one mock, and one modest agent."""
    upstreams = {
        "openai": {"kind": "openai", "url": f"{url}/v1", "api_key": "made-up-openai-key"},
        "anthropic": {"kind": "anthropic", "url": url, "api_key": "made-up-anthropic-key"},
        "crm": {
            "kind": "http",
            "url": f"{url}/api",
            "auth": {"type": "bearer", "token": "made-up-crm-token"},
        },
    }
    # One test's failing upstream must not pause the next test's.
    shared = {"breaker": {"failures": 100_000}} | (each_upstream or {})
    config = {
        "default_agent": "support",
        "idempotency": {"duplicate_window": "0s"},  # Tests that share a sidecar repeat each other's calls.
        "upstreams": {name: settings | shared for name, settings in upstreams.items()},
        "agents": {
            "support": {
                "key": "sg-support-key",
                "trust_user": True,
                "models": ["small*"],
                "tools": ["crm.*", "stock", "clock"],
                "deny_tools": ["crm.export"],
            }
        },
        "tools": {
            "crm.get_order": {"upstream": "crm", "request": "GET /orders/{id}", "permission": "read_only"},
            "crm.refund": {"upstream": "crm", "request": "POST /orders/{id}/refund"},
            "crm.export": {"upstream": "crm", "request": "GET /export"},
        },
    }
    return merged(config, sections)


def routed_configuration(url, **sections):
    """Returns the base configuration with a model on each kind of upstream.

    One more model is on a server that has only Chat Completions.
    """
    tolerant = {"breaker": {"failures": 100_000}}
    routed = base_configuration(
        url,
        upstreams={
            "gemini": {"kind": "gemini", "url": url, "api_key": "made-up-gemini-key"} | tolerant,
            "local": {"kind": "openai", "url": f"{url}/local/v1", "responses": False} | tolerant,
        },
        models={
            "gpt": {"upstream": "openai", "id": "gpt-1"},
            "claude": {"upstream": "anthropic", "id": "claude-1"},
            "flash": {"upstream": "gemini", "id": "flash-1"},
            "qwen": {"upstream": "local", "id": "Qwen/qwen-1"},
        },
        agents={"support": {"models": ["small*", "gpt*", "claude*", "flash*", "qwen*"]}},
    )
    return merged(routed, sections)


def merged(base, changes):
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def prompt(**members):
    """Returns a request that both Chat Completions and Messages accept."""
    return {"model": "small", "max_tokens": 64, "messages": [{"role": "user", "content": "Hi"}], **members}


def _launch(arguments, program, env, *, stdout=None, stderr, **options):
    """Starts the command as a fork, unless the test names a `program` or needs a new interpreter."""
    args, whole = [program or SIDEGATE, *map(str, arguments)], os.environ | env
    if program is None and options.keys() == {"cwd"} and not isinstance(stdout, int) and can_fork(args, env):
        return Forked(
            args, env=whole, stdout=stdout.name if stdout else os.devnull, stderr=stderr.name, **options
        )
    return subprocess.Popen(
        args, env=whole, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options
    )


def command(*arguments, cwd, env=None, program=None):
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = _launch(arguments, program, env or {}, cwd=cwd, stdout=stdout, stderr=stderr)
        try:
            process.wait(4 * TIMEOUT)
        finally:
            process.kill()
        printed = (Path(each.name).read_text() for each in (stdout, stderr))
        return subprocess.CompletedProcess(process.args, process.returncode, *printed)


class Response:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()
        self.code = self.headers["X-Sidegate-Error"]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def reasons(self):
        return sorted(reason["code"] for reason in self.error["reasons"])


class Sidecar:
    def __init__(
        self, folder, config, *, env=None, flags=FREE_PORTS, program=None, start_timeout=TIMEOUT, **popen
    ):
        self.folder = folder
        self.file, self.audit_dir = folder / "sidegate.yaml", folder / ".sidegate/audit"
        if config is not None:
            self.write_config(config)
        with tempfile.NamedTemporaryFile(suffix=".log", dir=folder, delete=False) as log:
            self._log = Path(log.name)
            self.process = _launch(["serve", *flags], program, env or {}, cwd=folder, stderr=log, **popen)
        try:
            eventually(lambda: "default agent" in self.log or self.process.poll() is not None, start_timeout)
            banner = re.search(r"serving http://(\S+) .*\n +admin +http://(\S+)", self.log)
            assert banner, self.log
        except BaseException:
            self.process.kill()
            raise
        self.address, self.admin_address = banner.groups()
        self.url = f"http://{self.address}"

    @property
    def log(self):
        """The log as plain text. Each whole line must be JSON, unless it says why the command failed."""
        text = self._log.read_text()
        if self.process.poll():
            return text
        lines = map(json.loads, text.split("\n")[:-1])
        return "".join(f"{e['level'].upper()} {e['message']}{e.get('exception', '')}\n" for e in lines)

    def write_config(self, config):
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        self.file.write_text(text)

    def reload(self, change, result="ok"):
        """Waits for the reload of `change`, a new configuration or a function that edits the files."""
        before = self.metric("sidegate_reloads_total", result=result)
        if callable(change):
            change()
        else:
            self.write_config(change)
        eventually(lambda: self.metric("sidegate_reloads_total", result=result) > before, pause=0.05)

    def finish(self):
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
        assert not re.search("Traceback|an internal|never retrieved|Unclosed", self.log), self.log

    def open(self, method, target, body=None, headers=None, *, address=None):
        """Sends the request, and returns the connection without reading from it."""
        pairs = list(headers.items() if isinstance(headers, dict) else headers or [])
        names = {name.lower() for name, _ in pairs}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        if body is not None and "content-type" not in names:
            pairs.append(("Content-Type", "application/json"))
        if body is not None and not names & {"content-length", "transfer-encoding"}:
            pairs.append(("Content-Length", str(len(body))))
        connection = http.client.HTTPConnection(address or self.address, timeout=TIMEOUT)
        connection.putrequest(method, target, skip_host="host" in names, skip_accept_encoding=True)
        for name, value in pairs:
            connection.putheader(name, value.encode() if isinstance(value, str) else value)
        connection.endheaders(body)
        return connection

    def call(self, method, target, body=None, headers=None, **options):
        connection = self.open(method, target, body, headers, **options)
        try:
            return Response(connection.getresponse())
        finally:
            connection.close()

    def get(self, target, headers=None, **options):
        return self.call("GET", target, None, headers, **options)

    def post(self, target, body=None, headers=None, **options):
        return self.call("POST", target, body, headers, **options)

    def admin(self, target, headers=None):
        return self.get(target, headers, address=self.admin_address)

    def connect(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, int(port)), TIMEOUT)

    def samples(self, beginning=""):
        """Returns the samples whose names begin so. Parsing them all is dear for a test that polls."""
        lines = self.admin("/metrics").body.decode().split("\n")
        wanted = "\n".join(each for each in lines if each.startswith(beginning))
        families = text_string_to_metric_families(wanted)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            s.value for s in self.samples(name) if s.name == name and labels.items() <= s.labels.items()
        )

    def records(self, containing=""):
        return list(reader.records(self.audit_dir, containing))

    def record(self, response):
        """Waits for the audit record of the call's ending, and returns it."""
        request_id = response.headers["X-Sidegate-Request-Id"]
        wanted = {"event": "call", "request_id": request_id}.items()
        (ending,) = eventually(lambda: [each for each in self.records(request_id) if wanted <= each.items()])
        return ending

    def everything_written(self):
        stored = [path.read_text() for path in self.audit_dir.iterdir()]
        return "\n".join([self.log, self.admin("/metrics").body.decode(), *stored])


def read_until(response, marker):
    received = b""
    while marker not in received:
        chunk = response.read1()
        assert chunk, f"the stream ended before {marker}: {received}"
        received += chunk
    return received

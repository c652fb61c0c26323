"""`make bench`: Sidegate beside a bare relay, in one run. `docs/performance.md` has the method."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from proxy.audit.verify import verify
from proxy.demo.answers import Reply, chat_answer
from tests.support.programs import SIDEGATE, clear_provider_variables, eventually, free_port, is_listening

HERE = Path(__file__).parent
USERS = 100
TARGETS = {"CPU ratio": 2.0, "resident MB": 120, "seconds to ready": 3.0}

PROSE = (
    "Order 4827 left the warehouse on Monday and should arrive within 3 days. 订单已发出，预计三天内送达。"
)
PLAIN_ANSWER = chat_answer(Reply([PROSE * 3]))
PHONE_ANSWER = chat_answer(Reply([PROSE * 3, "Call the driver on 13800138000."]))

NGINX = """
user {user}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; keepalive_requests 100000000; default_type application/json;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location /plain {{ return 200 '{plain}'; }}
    location /phone {{ return 200 '{phone}'; }}
  }}
}}
"""


@dataclass
class Subject:
    name: str
    url: str
    pid: int
    rounds: list = field(default_factory=list)

    def cpu_seconds(self):
        """User and system time of every thread, to the nanosecond."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def peak_megabytes(self):
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def median(self, key):
        return statistics.median(each[key] for each in self.rounds)


def chat_request():
    messages = [{"role": "system", "content": "You answer questions about orders. " * 10}]
    messages += [{"role": role, "content": PROSE} for role in ("user", "assistant", "user", "assistant")]
    body = json.dumps({"model": "gpt-4o-mini", "temperature": 0.2, "messages": messages}, ensure_ascii=False)
    return body.encode().ljust(1024)


def sidegate_config(port, admin_port, upstream):
    return {
        "listen": port,
        "admin": {"listen": admin_port},
        "upstreams": {
            name: {"kind": "openai", "url": f"{upstream}/{name}", "api_key": "made-up-provider-key"}
            for name in ("plain", "phone")
        },
        "roles": {"operator": {"level": "execution"}},
        "users": {f"u{number}": {"tenant": "acme", "roles": ["operator"]} for number in range(1, USERS + 1)},
        "agents": {"bench": {"key": "sg-bench-agent", "trust_user": True, "models": ["gpt-*"]}},
        "limits": [{"per": ["agent", "user"], "requests": "1000000/min"}],
    }


def is_ready(admin_port):
    return (
        is_listening(admin_port)
        and urllib.request.urlopen(f"http://127.0.0.1:{admin_port}/readyz").status == 200
    )


def load(subject, seconds, folder, core, connections=16):
    before = subject.cpu_seconds()
    wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", HERE / "load.lua", subject.url]
    command = ["taskset", "-c", core, *wrk, "--", folder / "request.json", str(USERS)]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    if result["errors"] or not result["requests"]:
        sys.exit(f"{subject.name} failed under load: {result}")
    return result | {"cpu": (subject.cpu_seconds() - before) / result["requests"] * 1e6}


def measure(options, folder, stack):
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]

    def start(core, *command):
        process = stack.enter_context(
            subprocess.Popen(["taskset", "-c", core, *command], stderr=subprocess.DEVNULL)
        )
        stack.callback(process.terminate)
        return process.pid

    nginx_port, relay_port, port, admin_port = (free_port() for _ in range(4))
    upstream = f"http://127.0.0.1:{nginx_port}"
    user = f"{folder.owner()} {folder.group()}"
    conf = NGINX.format(user=user, port=nginx_port, plain=PLAIN_ANSWER.decode(), phone=PHONE_ANSWER.decode())
    (folder / "nginx.conf").write_text(conf)
    (folder / "request.json").write_bytes(chat_request())
    (folder / "sidegate.yaml").write_text(json.dumps(sidegate_config(port, admin_port, upstream)))

    start(cores[-1], "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    relay = start(cores[0], sys.executable, HERE / "bare_relay.py", str(relay_port), f"{upstream}/plain")
    eventually(lambda: is_listening(nginx_port) and is_listening(relay_port))
    started = time.monotonic()
    sidegate = start(cores[0], SIDEGATE, "serve", "--config", folder / "sidegate.yaml")
    eventually(lambda: is_ready(admin_port))
    ready = time.monotonic() - started

    subjects = [
        Subject("bare relay", f"http://127.0.0.1:{relay_port}/chat/completions", relay),
        Subject("Sidegate", f"http://127.0.0.1:{port}/plain/chat/completions", sidegate),
        Subject(
            "Sidegate, a phone in every answer", f"http://127.0.0.1:{port}/phone/chat/completions", sidegate
        ),
    ]
    probe = urllib.request.Request(
        subjects[2].url, chat_request(), {"Authorization": "Bearer sg-bench-agent"}
    )
    if b"*******8000" not in urllib.request.urlopen(probe).read():
        sys.exit("masking is not on")
    for subject in subjects:
        load(subject, 1, folder, cores[-1])
    for _ in range(options.rounds):  # In turns, so that a slow spell of the machine hits all alike.
        for subject in subjects:
            subject.rounds.append(load(subject, options.seconds, folder, cores[-1], options.connections))
    return subjects, ready


def ratios(subject, baseline):
    return [ours["cpu"] / theirs["cpu"] for ours, theirs in zip(subject.rounds, baseline.rounds, strict=True)]


def report(subjects, ready):
    print("| | CPU per request | Ratio (range) | p50 | p99 | Peak resident |\n|---|---|---|---|---|---|")
    for subject in subjects:
        each = ratios(subject, subjects[0])
        print(
            f"| {subject.name} | {subject.median('cpu'):.0f} µs"
            f" | {statistics.median(each):.2f} ({min(each):.2f}–{max(each):.2f})"
            f" | {subject.median('p50') / 1000:.1f} ms | {subject.median('p99') / 1000:.1f} ms"
            f" | {subject.peak_megabytes():.0f} MB |"
        )
    measured = (statistics.median(ratios(subjects[1], subjects[0])), subjects[1].peak_megabytes(), ready)
    print()
    for (name, target), value in zip(TARGETS.items(), measured, strict=True):
        print(f"{name}: {value:.2f}, target {target}: {'met' if value <= target else 'MISSED'}")
    return all(value <= target for target, value in zip(TARGETS.values(), measured, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--connections", type=int, default=16)
    options = parser.parse_args()
    clear_provider_variables()
    if missing := [name for name in ("nginx", "wrk", "taskset") if not shutil.which(name)]:
        sys.exit(f"the benchmark runs on Linux, and needs {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        subjects, ready = measure(options, Path(scratch), stack)
        met = report(subjects, ready)
        audit = verify(Path(scratch, ".sidegate/audit"))
    served = sum(each["requests"] for subject in subjects[1:] for each in subject.rounds)
    print(f"audit: {audit.records} records, {len(audit.problems)} problems; {served} requests were measured")
    return 0 if met and audit.records >= served and not audit.problems else 1


if __name__ == "__main__":
    sys.exit(main())

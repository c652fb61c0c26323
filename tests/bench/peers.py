"""`make bench-peers`: Sidegate beside other proxies, in one run. `docs/reference/peers.md` has the method."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench import peers_page, peers_servers
from tests.bench.mock_model import PROSE
from tests.bench.peers_servers import LITELLM_KEY, PORTKEY_VERSION, Peers, litellm_version
from tests.bench.rig import CHAT, HEADLINE, KEY, USERS, Rig, Server, Subject, chat_request
from tests.support.programs import clear_provider_variables

WARM_UPS = 2
_PEERS_PATH = "/v1/chat/completions"


class Family(Server):
    """A server that is measured together with all the processes that descend from it."""

    def _members(self):
        stats, children = {}, defaultdict(list)
        for file in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                pid = int(file.parent.name)
                stats[pid] = file.read_text().rpartition(")")[2].split()
                children[int(stats[pid][1])].append(pid)
        members = [self.pid]
        for pid in members:
            members += children[pid]
        return {pid: stats[pid] for pid in members}

    def cpu_seconds(self):
        """Returns the user and system time, with that of threads and children that have ended."""
        return sum(sum(map(int, each[11:15])) for each in self._members().values()) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self):
        return sum(
            Server("", pid).peak_megabytes() for pid, stat in self._members().items() if stat[0] != "Z"
        )

    def cpu_seconds_at_rest(self):
        """Returns the CPU time once idle. Deferred work is a proxy's cost, and must not slow the next."""
        before, now = -1, self.cpu_seconds()
        while now - before > 0.015:
            time.sleep(0.1)
            before, now = now, self.cpu_seconds()
        return now


@dataclass
class Proxy(Subject):
    headers: dict = field(default_factory=dict)

    def post(self, body, path=None, **headers):
        usual = KEY | {"Content-Type": "application/json", "X-Sidegate-User": "u1"}
        url = self.server.url + (path or self.path)
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(url, body, usual | self.headers | headers)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()


def require_upstream_response(proxy):
    status, body = proxy.post(chat_request())
    if status != 200 or json.loads(body)["choices"][0]["message"]["content"] != PROSE * 3:
        sys.exit(f"{proxy.name} did not give the upstream's response: {status} {body[:500]}")


def require_guards(sidegate, folder):
    """Exits unless each guard is on. The probe of masking names a model that is not routed to `plain`."""
    are_on = {
        "identity": sidegate.post(chat_request(), Authorization="Bearer sg-unknown")[0] == 401,
        "policy": sidegate.post(chat_request(model="not-granted"))[0] == 403,
        "the budget": sidegate.post(chat_request(max_tokens=10**12))[0] == 429,
        "masking": b"*******8000"
        in sidegate.post(chat_request(model="gpt-4o"), "/phone/chat/completions")[1],
        "audit": any(b'"cost"' in each.read_bytes() for each in folder.glob(".sidegate/audit/*.jsonl")),
    }
    if off := [name for name, is_on in are_on.items() if not is_on]:
        sys.exit(f"not on in Sidegate: {', '.join(off)}")


def one_round(proxy, body_file, options):
    here = Path(__file__).parent
    wrk = ["wrk", "-t1", f"-c{options.connections}", f"-d{options.seconds}s", "--timeout", "30s"]
    wrk += [f"-H{name}: {value}" for name, value in proxy.headers.items()]
    wrk += ["-s", here / "peers.lua", proxy.url, "--", body_file, str(USERS), "0"]
    # The expected text is only the part that no JSON writer escapes.
    environment = os.environ | {"LOAD_SCRIPT": str(here / "load.lua"), "EXPECTED": PROSE.split(".")[0]}
    before = proxy.server.cpu_seconds()
    done = subprocess.run(wrk, capture_output=True, text=True, env=environment)
    result = {} if done.returncode else json.loads(done.stdout.splitlines()[-1])
    if not result.get("requests") or result["errors"]:
        sys.exit(f"{proxy.name} failed under load: {result or done.stderr}")
    # Requests in flight at the end count as served, or a slow proxy would pay for them.
    cpu = (proxy.server.cpu_seconds_at_rest() - before) / (result["requests"] + options.connections)
    return result | {"cpu": cpu * 1e6, "rate": result["requests"] / options.seconds}


def start(folder, stack, cores):
    rig = Rig(folder, stack, cores)
    upstream = rig.nginx()
    peers = Peers(folder, stack, cores[0], upstream.url)
    relay, sidegate = rig.bare_relay(upstream), rig.sidegate(upstream, **HEADLINE)
    master_key = {"Authorization": f"Bearer {LITELLM_KEY}"}
    return [
        Proxy("nginx", Family(*peers.nginx()), CHAT),
        Proxy("bare relay", Family(relay.url, relay.pid), CHAT),
        Proxy("Sidegate, guards on", Family(sidegate.url, sidegate.pid), CHAT),
        Proxy(
            f"Portkey {PORTKEY_VERSION}",
            Family(*peers.portkey()),
            _PEERS_PATH,
            headers=peers.portkey_headers(),
        ),
        Proxy(f"LiteLLM {litellm_version()}", Family(*peers.litellm()), _PEERS_PATH, headers=master_key),
    ]


def conditions(options):
    _, _, named = Path("/proc/cpuinfo").read_text().partition("model name")
    processor = named.partition("\n")[0].strip("\t :") or platform.machine()
    node = subprocess.check_output(["node", "--version"], text=True).strip("v\n")
    return (
        f"Medians of {options.rounds} rounds of {options.seconds} s, with {options.connections} connections "
        f"and {USERS:,} users, on one core of: {processor}. "
        f"Python {platform.python_version()}, Node.js {node}.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each round")
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument(
        "--publish", action="store_true", help="rewrite docs/reference/peers.md and its chart"
    )
    options = parser.parse_args()
    if min(options.rounds, options.seconds, options.connections) < 1:
        parser.error("rounds, seconds and connections must be at least 1")
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("this needs two cores: one for the proxy, and one for the load and the upstream")
    peers_servers.install()
    clear_provider_variables()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sidegate-peers-")))
        proxies = _, relay, sidegate, *_ = start(folder, stack, cores)
        for proxy in proxies:
            require_upstream_response(proxy)
        require_guards(sidegate, folder)
        body_file = folder / "request.json"
        body_file.write_bytes(chat_request().ljust(1024))
        for _ in range(WARM_UPS + options.rounds):  # They take turns, so that a slow spell hits all alike.
            for proxy in proxies:
                proxy.rounds.append(one_round(proxy, body_file, options))
        for proxy in proxies:
            del proxy.rounds[:WARM_UPS]
        figures = f"{peers_page.table(proxies, relay)}\n{conditions(options)}"
        print(figures, end="")
        if options.publish:
            peers_page.publish(figures, peers_page.chart(proxies, relay))


if __name__ == "__main__":
    main()

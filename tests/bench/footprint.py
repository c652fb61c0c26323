"""Measures what a pod must request: the memory of the sidecar and its children, and its CPU at rest."""

import os
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from proxy.cli.kubernetes.pod import RESOURCES
from tests.bench import load
from tests.bench.rig import CHAT, Subject, chat_request, meets
from tests.support.upstream import Upstream

_RULE = 'package sidegate\n\ndeny contains "No." if input.user.id == "nobody"\n'
_TOKEN = "made-up-admin-token"
_AT_REST = 20


def pod(rig, options):
    upstream, body = rig.nginx(), rig.folder / "request.json"
    body.write_bytes(chat_request().ljust(1024))
    (rules := rig.folder / "pod-rules").mkdir()
    (rules / "mine.rego").write_text(_RULE)
    print("\n| Sidecar | Memory, serving | Peak, with its children | CPU at rest |\n" + "|---" * 4 + "|")
    rows = []
    with span_sink() as spans:
        redis = {"state": {"redis": rig.redis().url}, "audit": {"stream": True}}
        for name, env, sections in (
            ("Stock policy", {}, {}),
            ("Your own Rego, and Redis", {}, redis | {"policy": {"dir": str(rules)}}),
            ("Stock policy, and spans of every call", spans, {}),
            ("Stock policy, and the console in use", {}, {"admin": {"token": _TOKEN}}),
        ):
            env = env | {"XDG_CACHE_HOME": str(rig.folder / f"pod-cache-{len(rows)}")}  # A new pod has none.
            with ExitStack() as stack, patch.dict(os.environ, env):
                rows.append(_measured(rig.on(stack), upstream, sections, body, options))
            print("| {} | {:.0f} MB | {:.0f} MB | {:.0f} m |".format(name, *rows[-1]), flush=True)
    request, limit = (int(RESOURCES[each]["memory"].removesuffix("Mi")) * 2**20 / 1e6 for each in RESOURCES)
    return [], meets(
        {
            "MB while serving, against the chart's request": (max(each[0] for each in rows), request),
            "MB at the peak, against the chart's limit": (max(each[1] for each in rows), limit),
        }
    )


@contextmanager
def span_sink():
    """Yields the environment variables that send spans to a receiver which discards them."""
    with Upstream() as receiver:
        receiver.responds(lambda exchange: (receiver.received.clear(), exchange.send(b"")))
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}


def _measured(rig, upstream, sections, body, options):
    others, peaks, is_over = set(_descendants(os.getpid())), [0], threading.Event()

    def watch():
        while not is_over.wait(0.02):
            peaks.append(_megabytes(set(_descendants(os.getpid())) - others))

    (watcher := threading.Thread(target=watch)).start()
    try:
        server = rig.sidegate(upstream, **sections)
        subject = Subject("", server, CHAT)
        load.requests(subject, body, 8, options.connections)
        serving = _megabytes([server.pid])
        for path in ("traffic", "audit/report") * ("admin" in sections):
            asked = urllib.request.Request(
                f"{server.admin_url}/api/{path}", None, {"Authorization": f"Bearer {_TOKEN}"}
            )
            urllib.request.urlopen(asked).read()
        time.sleep(3)  # The last audit records are still being shipped.
        before = server.cpu_seconds()
        time.sleep(_AT_REST)
        return serving, max(peaks), (server.cpu_seconds() - before) / _AT_REST * 1000
    finally:
        is_over.set()
        watcher.join()


def _descendants(pid):
    with suppress(OSError):
        for task in list(Path(f"/proc/{pid}/task").iterdir()):
            for child in map(int, (task / "children").read_text().split()):
                yield child
                yield from _descendants(child)


def _megabytes(pids):
    """Returns the resident MB. Shared pages count for each process, so a cgroup would show less."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            total += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return total * os.sysconf("SC_PAGE_SIZE") / 1e6

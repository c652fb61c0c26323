"""Measures the reading of a long audit log, and what reading and archiving cost the request path."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from proxy.audit import times
from proxy.audit.query import search
from tests.bench import history, load
from tests.bench.rig import CHAT, Server, Subject, chat_request, meets
from tests.support.programs import SIDEGATE, eventually

_LOOKUPS = 5
_BESIDE = ("quiet", "archiving", "archiving and searches")
_MOST_GROWTH = 1.5
"""The factor by which peak memory may grow for ten times the records."""


def audit(rig, options):
    templates = history.conversations(rig.folder / "templates")
    short, long = (_Log(rig.folder, templates, count) for count in (options.records // 10, options.records))
    print(
        f"\n{long.count:,} records of {history.USERS:,} users over {history.DAYS} days: {long.megabytes()} MB"
    )
    targets = _request_path(rig, long, options)
    targets |= _lookups(long)
    short.run("audit", "archive", "--compress-before", "1d")
    targets |= _whole_readings(short, long)
    return [], meets(targets)


class _Log:
    def __init__(self, scratch, templates, count):
        self.count, self.folder = count, scratch / f"audit-{count}"
        history.write(self.folder, templates, count)
        self.config = scratch / f"audit-{count}.yaml"
        settings = history.configuration("http://127.0.0.1:9") | {"audit": {"dir": str(self.folder)}}
        self.config.write_text(json.dumps(settings))
        middle = search.Query(tool="crm.get_order", since=times.bound(f"{history.DAYS // 2}d"))
        (record,) = islice(search.calls(self.folder, middle), 1)
        day = record["time"][:10]
        self.lookups = {
            "by request id, with its trace": ("show", record["request_id"]),
            "by user and day": ("list", "--json", "--user", record["user"], "--since", day, "--until", day),
        }
        self.sought = record["request_id"]

    def megabytes(self):
        return round(sum(path.stat().st_size for path in self.folder.iterdir()) / 1e6)

    def run(self, *arguments):
        """Runs a command, and returns its seconds, its peak resident MB, and what it printed."""
        with tempfile.TemporaryFile("w+") as output:
            began, peak = time.monotonic(), 0
            process = subprocess.Popen([SIDEGATE, *arguments, "--config", self.config], stdout=output)
            while process.poll() is None:  # `wait4` would count this process's memory from before the exec.
                with suppress(OSError, IndexError):
                    peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.01)
            seconds = time.monotonic() - began
            if process.returncode:
                sys.exit(f"sidegate {' '.join(map(str, arguments))} failed")
            output.seek(0)
            return seconds, peak * 1024 / 1e6, output.read()

    def look_up(self, name):
        seconds, _, printed = self.run("audit", *self.lookups[name])
        if self.sought not in printed:
            sys.exit(f"the lookup {name} missed its record")
        return seconds


def _lookups(log):
    print(f"\n| Lookup, whole command | {' | '.join(log.lookups)} | On disk | Archiving took |")
    print("|---" * (len(log.lookups) + 3) + "|")
    worst = 0
    for name, flags in (
        ("plain, no index", None),
        ("plain", ()),
        ("compressed", ("--compress-before", "0s")),
    ):
        took = (
            "-" if flags is None else "{:.0f} s, {:.0f} MB".format(*log.run("audit", "archive", *flags)[:2])
        )
        medians = [statistics.median(log.look_up(each) for _ in range(_LOOKUPS)) for each in log.lookups]
        worst = worst if flags is None else max(worst, *medians)
        print(
            f"| {name} | {' | '.join(f'{each:.2f} s' for each in medians)} | {log.megabytes()} MB | {took} |"
        )
    return {"seconds of the slowest indexed lookup": (worst, 1.0)}


def _whole_readings(*logs):
    print(
        f"\n| Command, compressed | {' | '.join(f'{each.count:,} records' for each in logs)} |\n|---|---|---|"
    )
    targets = {}
    for name in ("audit verify", "policy replay"):
        against = {log: ("--against", log.config) if name == "policy replay" else () for log in logs}
        runs = [log.run(*name.split(), *against[log]) for log in logs]
        print(
            f"| `{name}` | {' | '.join(f'{each[0]:.1f} s, {each[1]:.0f} MB' for each in runs)} |", flush=True
        )
        targets[f"growth of the memory of `{name}`"] = (runs[1][1] / runs[0][1], _MOST_GROWTH)
    return targets


def _request_path(rig, log, options):
    """Measures one sidecar, whose own archiver shares its core and is stopped for the quiet rounds."""
    folder = _copy_of(log.folder)
    sidecar = rig.sidegate(rig.nginx(), audit={"dir": str(folder)})
    (archiver,) = eventually(lambda: _children(sidecar.pid))
    body, lookups, worst = rig.folder / "request.json", log.lookups.values(), 0
    body.write_bytes(chat_request().ljust(1024))

    def one_round(subject, connections):
        if archiver not in _children(sidecar.pid):
            sys.exit("the archiver finished before the rounds did; pass more --records or fewer --rounds")
        os.kill(archiver, signal.SIGSTOP if subject.name == "quiet" else signal.SIGCONT)
        before = Server("", archiver).cpu_seconds()
        with _searches(folder, lookups if "searches" in subject.name else ()):
            result = load.requests(subject, body, options.seconds, connections)
            return result | {"archiver": (Server("", archiver).cpu_seconds() - before) / options.seconds}

    try:
        # A busy core leaves the archiver next to nothing. One connection leaves it gaps.
        for connections in (options.connections, 1):
            subjects = [Subject(name, sidecar, CHAT) for name in _BESIDE]
            one_round(subjects[0], connections)
            for subject in subjects * options.rounds:
                subject.rounds.append(one_round(subject, connections))
            _print_path(f"Request path, connections: {connections}", subjects, options.seconds)
            worst = max(worst, *(statistics.median(each.ratios(subjects[0])) for each in subjects))
    finally:
        os.kill(sidecar.pid, signal.SIGTERM)
        eventually(lambda: not _children(sidecar.pid))
    return {"CPU ratio beside archiving and searches": (worst, 1.1)}


def _print_path(title, subjects, seconds):
    heads = [title, "CPU per request", "Ratio (range)", "Requests a second", "p99", "Archiver's CPU"]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for subject in subjects:
        each = subject.ratios(subjects[0])
        cells = [
            f"{subject.median('cpu'):.0f} µs",
            f"{statistics.median(each):.2f} ({min(each):.2f}–{max(each):.2f})",
            f"{subject.median('requests') / seconds:.0f}",
            f"{subject.median('p99') / 1000:.1f} ms",
            f"{subject.median('archiver'):.0%}",
        ]
        print(f"| {subject.name} | {' | '.join(cells)} |", flush=True)


def _copy_of(folder):
    """Returns a copy of a log. Only the head and the newest segment change, so the others are links."""
    written = {max(folder.glob("*.jsonl")), *folder.glob("*.head")}
    (copy := folder.with_name("served")).mkdir()
    for path in folder.iterdir():
        (shutil.copy2 if path in written else os.link)(path, copy / path.name)
    return copy


def _children(pid):
    return [
        int(each)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for each in (task / "children").read_text().split()
    ]


@contextmanager
def _searches(folder, lookups):
    """Keeps searching on the load generator's core, niced so that the load is not held back."""
    is_over = threading.Event()

    def keep_searching():
        while lookups and not is_over.is_set():
            for arguments in lookups:
                command = ["nice", "-n", "19", SIDEGATE, "audit", *arguments, "--log", folder]
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    thread = threading.Thread(target=keep_searching)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()

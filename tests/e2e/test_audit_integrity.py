"""The keyed log, its sinks and the collector, through the real commands and a real Redis."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from proxy.audit.log import segments
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.keys import Key
from proxy.audit.log.verify import verify
from proxy.config.sections.audit import Audit
from tests.proxy.audit.test_collection import NAME, sealed
from tests.proxy.audit.test_collection import collect as collect_lines
from tests.support import redis_servers
from tests.support.programs import SIDEGATE, eventually, free_port
from tests.support.redis_servers import PASSWORD, Redis, namespace
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, base_configuration, command, merged, prompt
from tests.support.upstream import TIMEOUT

KEY = "made-up-audit-key-of-32-letters-1"
LAG = "sidegate_audit_lag_records"


@pytest.fixture(scope="module")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(autouse=True)
def responding(upstream):
    upstream.replies("Hello.")


def streaming(upstream, url, **stream):
    audit = {"key": KEY, "stream": {"redis": url, **stream}}
    return base_configuration(upstream.url, audit=audit, state={"namespace": namespace()})


def stream_of(config):
    return f"{{{config['state']['namespace']}}}:1:audit:stream"


def call(sidecar, count=1):
    for _ in range(count):
        response = sidecar.post(CHAT, prompt())
        assert response.status == 200
    sidecar.record(response)


def lines_in(folder):
    return sorted(line for path in folder.glob("*.jsonl") for line in path.read_bytes().splitlines())


def leave_chain(folder, count, **settings):
    log = AuditLog(folder, Audit(**settings))
    for _ in range(count):
        log.append(b'"event":"note","text":"%b"' % (b"x" * 1000))
    return log


def audit(folder, *arguments, env=None):
    return command("audit", *arguments, cwd=folder, env=env)


def collect(folder, into="fleet"):
    done = audit(folder, "collect", "--once", "--json", "--log", into)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def verdict(folder, *flags, env=None):
    done = audit(folder, "verify", "--json", *flags, env=env)
    report = json.loads(done.stdout)
    assert done.returncode == (not report["ok"])
    return report


@contextmanager
def collector(folder):
    arguments = [SIDEGATE, "audit", "collect", "--log", "fleet"]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def kill(sidecar):
    sidecar.process.kill()
    sidecar.process.wait()


def test_verify_needs_the_audit_key_alone_and_takes_heads_from_the_process_log(start, upstream, tmp_path):
    secrets = {"key": "${AUDIT_KEY}", "previous_keys": ["${OLD_KEY}"]}
    config = base_configuration(upstream.url, audit=secrets, admin={"token": "${TOKEN}"})
    key, old_key = {"AUDIT_KEY": KEY}, KEY.replace("1", "0")
    sidecar = start(config, env=key | {"TOKEN": "made-up-token", "OLD_KEY": old_key})
    shutil.copytree(sidecar.audit_dir, tmp_path / "older")
    call(sidecar)
    assert not re.search(f"{KEY}|{old_key}", sidecar.everything_written())
    sidecar.finish()
    (tmp_path / "process.log").write_text(sidecar.log)
    assert verdict(tmp_path, "--heads", "process.log", "--require-heads", env=key)["ok"]

    keyless = audit(tmp_path, "verify")
    assert (keyless.returncode, "intact" in keyless.stdout) == (1, False)
    assert "export AUDIT_KEY" in keyless.stdout

    head = re.findall(r"Audit head (\S+)", sidecar.log)[-1]
    (problem,) = verdict(tmp_path, "--log", "older", "--head", head, env=key)["problems"]
    assert "removed from its end" in problem
    assert "--head takes" in audit(tmp_path, "verify", "--head", "abc", env=key).stderr


def test_heads_in_redis_outlive_a_restart_on_a_cut_or_emptied_folder(start, upstream, redis, tmp_path):
    state = {"redis": redis.url, "namespace": namespace(), "timeout": "20s"}
    config = base_configuration(upstream.url, audit={"key": KEY}, state=state)
    sidecar = start(config)
    shutil.copytree(sidecar.audit_dir, tmp_path / "older")
    call(sidecar)
    sidecar.finish()
    assert verdict(tmp_path, "--require-heads")["ok"]

    shutil.copytree(tmp_path / "older", sidecar.audit_dir, dirs_exist_ok=True)
    sidecar = start(config)
    call(sidecar, 2)
    sidecar.finish()
    assert "cut and continued" in verdict(tmp_path)["problems"][0]

    shutil.rmtree(sidecar.audit_dir)
    leave_chain(sidecar.audit_dir, 1, key=KEY).close()
    assert "was deleted" in verdict(tmp_path)["problems"][0]


def test_a_reload_adds_a_key_and_a_sink_and_takes_them_away(start, upstream, redis, tmp_path):
    plain, keyed = base_configuration(upstream.url), streaming(upstream, redis.url)
    sidecar = start(plain)
    sidecar.reload(keyed)
    call(sidecar)
    eventually(lambda: sidecar.metric(LAG, sink="stream") == 0)
    collect(tmp_path)
    assert lines_in(tmp_path / "fleet") == lines_in(sidecar.audit_dir)
    sidecar.reload(merged(plain, {"audit": {"previous_keys": [KEY]}}))
    call(sidecar)
    eventually(lambda: [each.labels["sink"] for each in sidecar.samples() if each.name == LAG] == ["disk"])
    report = verdict(tmp_path)
    assert (report["ok"], report["chains"]) == (True, 2)


def test_a_fleet_is_collected_in_one_folder_that_outlives_its_pods(upstream, redis, tmp_path):
    config, written = streaming(upstream, redis.url), []
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    with ExitStack() as stack:
        running = stack.enter_context(collector(tmp_path))
        for name in ("one", "two"):
            (tmp_path / name).mkdir()
            pod = Sidecar(tmp_path / name, config)
            stack.callback(pod.finish)
            call(pod, 3)
            if name == "one":
                eventually(lambda pod=pod: pod.metric(LAG, sink="collector") == 0)
                for folder in ("fleet", "elsewhere"):
                    second = audit(tmp_path, "collect", "--once", "--log", folder)
                    assert (second.returncode, "another collector" in second.stderr) == (1, True)
                running.kill()
            pod.finish()
            written += lines_in(pod.audit_dir)
            shutil.rmtree(pod.audit_dir)
    redis.client.xadd(stream_of(config), {"what": "rubbish"})
    assert collect(tmp_path) == {"written": len(written) // 2, "repeated": 0, "set_aside": 1}
    assert (lines_in(tmp_path / "fleet"), redis.client.xlen(stream_of(config))) == (sorted(written), 0)
    report = verdict(tmp_path, "--log", "fleet", "--require-heads")
    assert (report["ok"], report["chains"], report["notes"]) == (True, 2, [])

    for path in (tmp_path / "fleet").glob(f"{json.loads(written[0])['chain']}*"):
        path.unlink()
    assert "was deleted" in verdict(tmp_path, "--log", "fleet")["problems"][0]


def test_nothing_is_lost_to_a_redis_that_is_frozen_down_or_emptied(start, upstream, tmp_path):
    with Redis() as server:
        config = streaming(upstream, server.url)
        sidecar = start(config)
        with collector(tmp_path) as running:
            eventually(lambda: sidecar.metric(LAG, sink="collector") == 0)
            running.terminate()
            assert running.wait(TIMEOUT) == 0
        call(sidecar, 2)
        eventually(lambda: sidecar.metric(LAG, sink="stream") == 0)
        server.freeze()
        call(sidecar, 3)
        assert (sidecar.metric(LAG, sink="stream"), sidecar.metric(LAG, sink="collector")) == (3, 5)
        server.kill()
        call(sidecar)
        server.start()
        eventually(lambda: sidecar.metric(LAG, sink="stream") == 0)
        server.client.delete(stream_of(config))
        eventually(lambda: server.client.xlen(stream_of(config)))
        kill(sidecar)
        server.client.flushall()
        start(config).finish()
        assert collect(tmp_path) == {"written": 6, "repeated": 0, "set_aside": 0}
    assert lines_in(tmp_path / "fleet") == lines_in(sidecar.audit_dir)


def test_a_full_stream_holds_records_back_also_those_of_idle_chains(start, upstream, redis, tmp_path):
    config, folder = streaming(upstream, redis.url, max_size="1KiB"), tmp_path / ".sidegate/audit"
    for each in [leave_chain(folder, 3, key=KEY, segment_size="1KiB") for _ in range(2)]:
        each.close()
    sidecar = start(config)
    eventually(lambda: "the stream is full" in sidecar.log)
    call(sidecar)
    assert (redis.client.xlen(stream_of(config)), sidecar.metric(LAG, sink="stream")) == (1, 7)
    with collector(tmp_path):
        eventually(lambda: lines_in(tmp_path / "fleet") == lines_in(folder))


def test_the_collector_expires_and_compresses_its_folder(upstream, redis, tmp_path):
    settings = {"retention": "5d", "stream": {"redis": redis.url}}
    config = base_configuration(upstream.url, audit=settings, state={"namespace": namespace()})
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    lines, folder = sealed(2, key=None), tmp_path / "fleet"
    collect_lines(folder, lines[:1], lines[1:], key=None, segment_size="100")
    for days, path in zip((9, 2), sorted(folder.glob("*.jsonl")), strict=True):
        os.utime(path, (0, time.time() - days * 86400))
    collect(tmp_path)
    assert list(map(segments.is_compressed, segments.in_folder(folder)[NAME].values())) == [True]
    assert (verify(folder).records, verify(folder).problems) == (1, [])


@pytest.mark.parametrize("topology", ["cluster", "sentinel"])
def test_the_stream_works_on_each_kind_of_redis(start, upstream, tmp_path, topology):
    with getattr(redis_servers, topology)() as (*_, url):
        extra = {"sentinel_password": PASSWORD} if topology == "sentinel" else {}
        config = base_configuration(
            upstream.url, audit={"key": KEY, "stream": True}, state={"redis": url, "timeout": "20s", **extra}
        )
        sidecar = start(config)
        eventually(lambda: sidecar.metric(LAG, sink="stream") == 0)
        collect(tmp_path)
    assert lines_in(tmp_path / "fleet") == lines_in(sidecar.audit_dir) != []


def test_standard_output_that_is_blocked_or_closed_is_caught_up(start, upstream, tmp_path):
    config = base_configuration(upstream.url, audit={"stdout": True})
    leave_chain(tmp_path / ".sidegate/audit", 2000).close()  # More than a pipe holds.
    blocked = start(config, stdout=subprocess.PIPE)
    call(blocked, 2)
    assert blocked.metric(LAG, sink="stdout") > 2
    blocked.finish()
    assert (blocked.process.returncode, "have not gone to `audit.stdout`" in blocked.log) == (0, True)
    with blocked.process.stdout as pipe:
        received = pipe.read().split(b"\n")[:-1]

    reading, writing = os.pipe()
    os.close(reading)
    closed = start(config, stdout=writing)
    os.close(writing)
    eventually(lambda: "Broken pipe" in closed.log)
    call(closed)
    kill(closed)

    with (tmp_path / "out").open("wb") as file:
        sidecar = start(config, stdout=file)
    eventually(lambda: sidecar.metric(LAG, sink="stdout") == 0)
    call(sidecar)
    sidecar.finish()
    assert sorted({*received, *(tmp_path / "out").read_bytes().splitlines()}) == lines_in(sidecar.audit_dir)


def test_a_command_shares_standard_output_and_gets_no_audit_secret(upstream, redis, tmp_path):
    secrets = {"KEY": KEY, "OLD": KEY.replace("1", "0"), "STREAM": redis.url}
    settings = {
        "key": "${KEY}",
        "previous_keys": ["${OLD}"],
        "stream": {"redis": "${STREAM}"},
        "stdout": True,
    }
    config = base_configuration(upstream.url, audit=settings, state={"namespace": namespace()})
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    child = (
        "import os, urllib.request as web;"
        f"print('secrets:', os.environ.keys() & {set(secrets)}, end='', flush=True);"
        f"web.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', {json.dumps(prompt()).encode()})"
    )
    done = command("run", *FREE_PORTS, "--", sys.executable, "-c", child, cwd=tmp_path, env=secrets)
    *records, own = sorted(
        filter(None, done.stdout.encode().splitlines()), key=lambda line: (line[0] != 123, line)
    )
    assert (records, own) == (lines_in(tmp_path / ".sidegate/audit"), b"secrets: set()")
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"key": "short"}, ["check"], "audit.key: use at least 32"),
        ({"stream": True}, ["check"], "audit.stream: set `state.redis`"),
        ({"stream": f"redis://:{PASSWORD}@127.0.0.1"}, ["check"], "audit.stream: write true"),
        ({}, ["audit", "collect"], "there is no Redis to collect from"),
        (
            {"stream": {"redis": "redis://127.0.0.1:${PORT}"}},
            ["audit", "collect", "--once"],
            "cannot be used",
        ),
    ],
)
def test_a_mistake_gets_a_clear_error(upstream, tmp_path, settings, arguments, message):
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(base_configuration(upstream.url, audit=settings)))
    done = command(*arguments, cwd=tmp_path, env={"PORT": str(free_port())})
    assert (done.returncode, message in done.stderr, PASSWORD in done.stderr) == (1, True, False), done.stderr


def test_the_collector_follows_a_key_that_is_rotated_in_its_file(start, upstream, redis, tmp_path):
    config = streaming(upstream, redis.url)
    config["audit"] |= {"key": "${file:key}", "previous_keys": [KEY]}
    (tmp_path / "key").write_text(KEY)
    sidecar, newer = start(config), "another-made-up-audit-key-of-some-length"

    def signed_heads():
        return [
            each.read_text()
            for each in (tmp_path / "fleet").glob("*.head")
            if Key(newer).id in each.read_text()
        ]

    with collector(tmp_path) as running:
        eventually(lambda: lines_in(tmp_path / "fleet"))
        sidecar.reload(lambda: (tmp_path / "key").write_text(newer))
        eventually(lambda: call(sidecar) or signed_heads())
        running.terminate()
        assert running.wait(TIMEOUT) == 0
    assert verdict(tmp_path, "--log", "fleet")["ok"]

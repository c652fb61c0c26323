import http.client
import itertools
import json
import resource
import shutil
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.programs import eventually
from tests.support.sdks import OPENAI
from tests.support.sidecar import CHAT, base_configuration, command, prompt

REFUND = "/crm/orders/7/refund"


def configuration(url):
    return base_configuration(url, tools={"crm.refund": {"sensitive": ["pin", "id"]}})


def audit(sidecar, *arguments):
    return command("audit", *arguments, "--config", sidecar.file, cwd="/")


def test_a_record_says_what_happened_and_why(sidecar, upstream):
    upstream.replies("13800138000", calls=[("stock", {"sku": "A"}), ("wipe", {})])
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {
        "X-Sidegate-User": "张三",
        "X-Sidegate-Session": "s1",
        "traceparent": f"00-{trace}-{'1' * 16}-01",
    }
    record = sidecar.record(sidecar.post(CHAT, prompt(tools=OPENAI.tools("stock", "wipe")), headers))
    expected = {"version": 1, "agent": "support", "user": "张三", "session": "s1", "trace_id": trace}
    expected |= {"kind": "model", "name": "small", "upstream": "openai", "outcome": "ok", "status": 200}
    assert record.items() >= (expected | {"tools_offered": ["stock"], "masked": {"phone": 1}}).items()
    assert [each["allow"] for each in record["proposals"]] == [True, False]

    shown = audit(sidecar, "show", record["request_id"]).stdout
    assert "is not granted the tool 'wipe'" in shown
    assert "11 in, 4 out" in shown
    assert json.loads(audit(sidecar, "show", record["request_id"], "--json").stdout) == [record]
    assert "1 hidden, 1 removed, 1 masked" in audit(sidecar, "list").stdout
    assert json.loads(audit(sidecar, "list", "--json", "--limit", 1).stdout) == [record]
    assert audit(sidecar, "show", "req_none").returncode == 1


def test_a_tools_record_is_written_before_the_call_is_sent(sidecar, upstream):
    seen = []
    upstream.responds(lambda exchange: (seen.extend(sidecar.records("first-sending")), exchange.send()))
    sidecar.post(REFUND, {"note": "first-sending"})
    assert [each["event"] for each in seen] == ["sending"]
    assert [each["event"] for each in sidecar.records("first-sending")] == ["sending", "call"]


def test_no_detected_value_sensitive_argument_or_message_text_is_written_down(sidecar, upstream):
    phone, card = "13800138000", 4539000177283068
    upstream.replies(f"canary {phone}", calls=[("crm_refund", {"pin": "canary", "card": card}), (phone, {})])
    headers = {"X-Sidegate-User": phone, "X-Sidegate-Session": phone, "X-Sidegate-Context": phone}
    said = {"messages": [{"role": "user", "content": "canary"}], "tools": OPENAI.tools(phone)}
    responses = [
        sidecar.post(CHAT, prompt(**said), headers),
        sidecar.post(CHAT, prompt(stream=True, **said), headers),
        sidecar.post(CHAT, prompt(model=phone)),
        sidecar.post("/crm/orders/canary/refund?pin=canary", {"to": [phone], "card": card}, headers),
        sidecar.post("/crm/orders/canary/refund", b'{"pin": "canary",'),
        sidecar.get(f"/crm/orders/{phone}"),
        sidecar.get(f"/crm/unmatched/{phone}"),
        sidecar.get("/crm/orders/canary/refund"),
        sidecar.post("/crm/orders/canary/refund", headers={"X-Sidegate-Key": "sg-stale"}),
        sidecar.post("/crm/orders/7/refund?card[pin]=canary"),
    ]
    assert [sidecar.record(each)["status"] for each in responses] == [
        200,
        200,
        403,
        200,
        400,
        200,
        403,
        403,
        401,
        200,
    ]
    written = sidecar.everything_written()
    assert [each for each in ("canary", phone, str(card)) if each in written] == []


def test_a_callers_text_cannot_drive_the_terminal(sidecar, upstream):
    record = sidecar.record(sidecar.post(REFUND, {"note": "\x9b2J\u202e"}))
    assert "\\x9b2J\\u202e" in audit(sidecar, "show", record["request_id"]).stdout


@pytest.fixture(scope="module")
def intact(shared_upstream, module_sidecar):
    """Returns a sidecar that has ended, and left three records."""
    shared_upstream.reset()
    sidecar = module_sidecar(configuration(shared_upstream.url))
    for _ in range(2):  # The first record is that of the revision.
        sidecar.post(CHAT, prompt(user="ida"))
    sidecar.finish()
    assert audit(sidecar, "verify").stdout == "The log is intact: 3 records in 1 chain.\n"
    return sidecar


@pytest.mark.parametrize(
    ("tamper", "finding"),
    [
        (lambda a, b, c: [a, b.replace("ida", "bob"), c], "record 2 was edited"),
        (lambda a, b, c: [a, c], "record 3 follows 1"),
        (lambda a, b, c: [a, b], "records 3 to 3 were removed"),
        (lambda a, b, c: [a, c, b], "removed or reordered"),
    ],
    ids=["edited", "removed", "last removed", "reordered"],
)
def test_verify_names_what_was_done_to_the_log(intact, tmp_path, tamper, finding):
    shutil.copytree(intact.folder, tmp_path, dirs_exist_ok=True)
    copy = SimpleNamespace(file=tmp_path / "sidegate.yaml")
    (segment,) = tmp_path.glob(".sidegate/audit/*.jsonl")
    segment.write_text("".join(tamper(*segment.read_text().splitlines(keepends=True))))
    done = audit(copy, "verify")
    assert (done.returncode, finding in done.stdout) == (1, True)
    assert json.loads(audit(copy, "verify", "--json").stdout)["ok"] is False


def test_after_kill_9_under_load_every_call_that_reached_a_tool_has_its_record(start, upstream):
    config, numbers = base_configuration(upstream.url, audit={"segment_size": "64KiB"}), itertools.count()

    def load(sidecar):
        with suppress(OSError, http.client.HTTPException):
            while True:
                sidecar.post(REFUND, {"number": next(numbers)})

    for round_number in range(1, 4):
        sidecar = start(config)
        callers = [threading.Thread(target=load, args=[sidecar]) for _ in range(16)]
        for caller in callers:
            caller.start()
        eventually(lambda enough=300 * round_number: len(upstream.received) > enough)
        sidecar.process.kill()
        sidecar.process.wait()
        for caller in callers:
            caller.join()
        assert audit(sidecar, "verify").returncode == 0

    sidecar = start(config)
    assert sidecar.post(REFUND, {"number": "last"}).status == 200
    calls = json.loads(audit(sidecar, "list", "--json").stdout)
    recorded = [each["policy"]["input"]["action"]["arguments"]["number"] for each in calls]
    assert {each.json["number"] for each in upstream.received} <= set(recorded)
    assert len(recorded) == len(set(recorded))
    assert "intact" in (report := audit(sidecar, "verify").stdout)
    assert report.endswith(" in 1 chain.\n")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit, which only Linux has")
@pytest.mark.parametrize("first", [CHAT, REFUND])
def test_a_full_disk_refuses_calls_until_there_is_room_again(start, upstream, first):
    sidecar = start(configuration(upstream.url))
    for _ in range(5):
        sidecar.post(CHAT, prompt())
    (segment,) = sidecar.audit_dir.glob("*.jsonl")
    full = (segment.stat().st_size + 100, resource.RLIM_INFINITY)
    unlimited = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, full)

    assert sidecar.post(first, prompt()).code == "AUDIT_UNAVAILABLE"
    upstream.reset()
    assert {sidecar.post(path, prompt()).code for path in (CHAT, REFUND)} == {"AUDIT_UNAVAILABLE"}
    assert (upstream.received, sidecar.admin("/readyz").status) == ([], 503)

    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, unlimited)
    eventually(lambda: sidecar.admin("/readyz").status == 200)
    assert sidecar.post(REFUND).status == 200
    assert audit(sidecar, "verify").returncode == 0
    assert len(json.loads(audit(sidecar, "list", "--json").stdout)) == 9

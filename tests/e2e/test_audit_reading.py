"""Searching, tracing, reporting, exporting and archiving what a real sidecar recorded."""

import csv
import io
import json
import os
import pty
import subprocess
import time
from types import SimpleNamespace

import pytest

from tests.support import endpoints
from tests.support.programs import SIDEGATE, eventually
from tests.support.sdks import OPENAI
from tests.support.sidecar import CHAT, base_configuration, command, merged, prompt

AMOUNT = {"type": "object", "properties": {"id": {"type": "string"}, "amount": {"type": "number"}}}
TOOLS = OPENAI.tools("crm_refund", "crm_export")
FORMULA = "=1+1;@SUM(A1)"


def configuration(url, **sections):
    config = base_configuration(
        url,
        admin={"token": endpoints.ADMIN["Authorization"].removeprefix("Bearer ")},
        audit={"text": True},
        approvals={"wait": "0s"},
        agents={
            "new": {"key": "sg-new-key", "mode": "observe", "models": ["small"], "tools": ["crm.refund"]}
        },
        tools={"crm.refund": {"requires_confirmation": True, "parameters": AMOUNT}},
    )
    return merged(config, sections)


def by(user, **more):
    return {"X-Sidegate-User": user} | {f"X-Sidegate-{name}": value for name, value in more.items()}


def audit(sidecar, *arguments):
    done = command("audit", *arguments, cwd=sidecar.folder)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def ids(sidecar, shared_upstream):
    """Returns the request ids of a day's traffic."""
    upstream, responses = shared_upstream, {}
    ann, question = (
        by("ann", Tenant="acme", Session="s1"),
        [{"role": "user", "content": "Refund 7.\n\x1b[2J"}],
    )
    upstream.replies(calls=[("crm_refund", {"id": "7", "amount": 5})])
    responses["asked"] = sidecar.post(CHAT, prompt(tools=TOOLS, messages=question), ann)
    responses["held"] = sidecar.post("/crm/orders/7/refund", {"amount": 5}, ann)
    approval = responses["held"].json["data"]["approval_id"]
    upstream.sends(b'{"state": "refunded"}')
    endpoints.decide(sidecar, approval, reason="Fine.")
    responses["ran"] = sidecar.post("/crm/orders/7/refund", {"amount": 5}, ann)
    turn = responses["asked"].json["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "refunded"}
    upstream.replies("It is refunded.")
    responses["final"] = sidecar.post(CHAT, prompt(tools=TOOLS, messages=[*question, turn, result]), ann)

    upstream.replies(calls=[("crm_refund", {"id": "8", "amount": "much"})])
    responses["misproposed"] = sidecar.post(CHAT, prompt(tools=TOOLS), by("bob"))
    responses["invalid"] = sidecar.post("/crm/orders/8/refund", {"amount": "much"}, by("bob"))
    responses["denied"] = sidecar.get("/crm/export", by(FORMULA, Session="007"))
    responses["denied_again"] = sidecar.get("/crm/export", by("bob"))
    upstream.sends(b"[]")
    responses["empty"] = sidecar.get("/crm/orders/1", by("13800138000"))
    upstream.sends(status=500)
    responses["failed"] = sidecar.get("/crm/orders/2", by("13900139000"))
    upstream.replies(calls=[("crm_export", {})])
    responses["observed"] = sidecar.post(CHAT, prompt(tools=TOOLS), by("eve", Key="sg-new-key"))
    recorded = {name: sidecar.record(each)["request_id"] for name, each in responses.items()}
    return SimpleNamespace(**recorded, approval=approval)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--user ann --tenant acme --session s1 --since 1h", "asked held ran final"),
        ("--tool crm.refund --agent support", "asked held ran misproposed invalid"),
        ("--model small --limit 2", "misproposed observed"),
        ("--outcome held", "held"),
        ("--outcome observed", "observed"),
        ("--code INVALID_ARGUMENTS", "misproposed invalid"),
        ("--code TOOL_DENIED --user bob", "denied_again"),
        ("--until 1h", ""),
    ],
)
def test_filters(sidecar, ids, flags, expected):
    found = json.loads(audit(sidecar, "list", "--json", *flags.split()).stdout)
    assert [each["request_id"] for each in found] == [getattr(ids, name) for name in expected.split()]


def test_a_masked_user_is_found_by_the_real_id(sidecar, ids):
    done = audit(sidecar, "list", "--user", "13800138000")
    assert (ids.empty in done.stdout, ids.failed in done.stdout) == (True, False)
    assert "*******8000, which may match others" in done.stderr


def test_each_id_of_a_trace_gives_the_whole_chain(sidecar, ids):
    first, *others = (
        json.loads(audit(sidecar, "show", each, "--json", "--trace").stdout)
        for each in (ids.asked, ids.approval, ids.final)
    )
    assert others == [first, first]
    assert (first["request_id"], first["user"], first["session"]) == (ids.asked, "ann", "s1")
    assert [(each["step"], each["verdict"]) for each in first["steps"] if each["step"] != "execution"] == [
        *[("prompt", ""), ("offered", "hidden"), ("model", "ok"), ("proposal", "allowed")],
        *[("approval", "requested"), ("approval", "approved"), ("model", "ok"), ("answer", "")],
    ]
    runs = [(each["request_id"], each["verdict"]) for each in first["steps"] if each["step"] == "execution"]
    assert (runs[0], (ids.ran, "ok") in runs) == ((ids.held, "held"), True)


def test_show_prints_the_chain_as_text(sidecar, ids):
    shown = audit(sidecar, "show", ids.ran).stdout
    parts = [
        "| Refund 7.",
        "| \\x1b[2J",
        "hidden crm.export",
        '"amount": 5',
        "approved by",
        "| It is refunded.",
    ]
    places = [shown.index(each) for each in parts]
    assert places == sorted(places)
    own = json.loads(audit(sidecar, "show", ids.final, "--json").stdout)
    assert [each["request_id"] for each in own] == [ids.final]


def test_what_was_only_observed_is_not_reported_as_done(sidecar, ids):
    shown = audit(sidecar, "show", ids.observed).stdout
    assert ("2 tools, would hide 1" in shown, "crm.export [would remove]" in shown) == (True, True)
    assert audit(sidecar, "list", "--agent", "new").stdout.endswith("  would hide, would remove\n")


def test_the_report_names_the_tools_that_go_wrong(sidecar, ids):
    found = json.loads(audit(sidecar, "report", "--json").stdout)
    faults = {
        name: [(each["tool"], each["count"], each["of"], each["example"]) for each in found[name]]
        for name in ("failing", "empty")
    }
    assert faults == {
        "failing": [("crm.get_order", 1, 2, ids.failed)],
        "empty": [("crm.get_order", 1, 2, ids.empty)],
    }
    assert [(each["tool"], each["count"]) for each in found["invalid"]] == [("crm.refund", 2)]
    assert [(each["code"], each["count"], each["enforced"]) for each in found["refusals"]] == [
        ("INVALID_ARGUMENTS", 2, True),
        ("TOOL_DENIED", 2, True),
        ("TOOL_NOT_GRANTED", 1, False),
    ]
    printed = audit(sidecar, "report").stdout
    assert ("50.0%" in printed, "TOOL_NOT_GRANTED (would refuse)" in printed) == (True, True)


def test_an_export_has_each_call_and_no_formula(sidecar, ids, tmp_path):
    lines = audit(sidecar, "export").stdout.splitlines()
    assert list(map(json.loads, lines)) == json.loads(audit(sidecar, "list", "--json").stdout)
    audit(sidecar, "export", "--bom", "--output", file := tmp_path / "calls.csv")
    assert (file.read_bytes()[:7], file.stat().st_mode & 0o777) == (b"\xef\xbb\xbftime", 0o600)
    rows = {each["request_id"]: each for each in csv.DictReader(io.StringIO(file.read_text("utf-8-sig")))}
    assert len(rows) == len(lines)
    assert (rows[ids.denied]["user"], rows[ids.denied]["session"]) == ("'=1+1;'@SUM(A1)", "'007")
    assert (rows[ids.asked]["prompt"], rows[ids.asked]["input_tokens"]) == ("Refund 7.\\n\\x1b[2J", "11")


def test_a_terminal_gets_a_progress_bar(sidecar, ids):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:  # noqa: PTH123
        run = [SIDEGATE, "audit", "export"]
        subprocess.run(run, cwd=sidecar.folder, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
        os.set_blocking(ours, False)
        assert b"Exporting [" in eventually(lambda: screen.read(4096))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--outcome", "denied"], "'denied' is not an outcome; those are: ok,"),
        (["list", "--user", ""], "--user is empty"),
        (["report", "--since", "yesterday"], "'yesterday' is not a day"),
        (["list", "--since", "1h", "--until", "2h"], "--since must be before --until"),
        (["export", "--output", "sidegate.yaml"], "sidegate.yaml exists"),
        (["archive", "--log", "."], "there is no audit log in ."),
    ],
)
def test_bad_input_gets_a_clear_error(sidecar, arguments, message):
    done = command("audit", *arguments, cwd=sidecar.folder)
    assert (done.returncode, done.stdout, message in done.stderr) == (1, "", True)


def test_a_sidecar_compresses_old_segments_and_the_log_still_reads_and_verifies(start, upstream):
    settings = {"segment_size": "2KiB", "text": False}
    sidecar = start(configuration(upstream.url, audit=settings))
    upstream.replies("Hello.")
    asked = [sidecar.record(sidecar.post(CHAT, prompt()))["request_id"] for _ in range(6)]
    sidecar.finish()
    expired, *old, _ = sorted(sidecar.audit_dir.glob("*.jsonl"))
    for path in (expired, *old):
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    sidecar = start(configuration(upstream.url, audit=settings))
    eventually(lambda: not any(path.exists() for path in (expired, *old)))
    sidecar.finish()
    assert len(list(sidecar.audit_dir.glob("*.jsonl.gz"))) == len(old) + 1 > 1
    assert "not recorded; `audit.text: true` records it" in audit(sidecar, "show", asked[0]).stdout

    os.utime(f"{expired}.gz", (time.time() - 181 * 86400,) * 2)
    sidecar = start(configuration(upstream.url, audit=settings, agents={"support": {"models": ["big"]}}))
    eventually(lambda: not list(sidecar.audit_dir.glob(f"{expired.name}*")))
    assert "The log is intact" in audit(sidecar, "verify").stdout
    events = audit(sidecar, "list", "--event", "revision", "--event", "expired").stdout
    assert ('agents.support.models: ["small*"] -> ["big"]' in events, "through_seq: " in events) == (
        True,
        True,
    )

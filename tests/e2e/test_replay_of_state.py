"""`policy replay`, `policy explain` and the shadow, with rules about earlier calls."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest
import yaml

from tests.support import sequences
from tests.support.endpoints import at_once
from tests.support.programs import ROOT, eventually, program
from tests.support.sidecar import Sidecar, command, merged

STEPS = [step for seed in (1, 2, 3) for step in sequences.seeded(seed, 30, is_replayable=True)]
PHONES = ("13800138000", "13899998000")


def refund(user, amount, **members):
    return {"tool": "crm.refund", "arguments": {"amount": amount}, "user": user} | members


def credit(user, amount, **members):
    return refund(user, amount, tool="crm.credit", **members)


SCENES = {
    "cap": [refund("ida", each) for each in (499, 499, 1, 1)],
    "masked note": [refund("bo", 0, arguments={"amount": 300, "note": f"Call {PHONES[0]}"})] * 2,
    "masked amount": [refund("cy", each) for each in (int(PHONES[0]), 100, 600)],
    "masked user": [refund(each, 300) for each in PHONES],
    "approval": [credit("di", each) for each in (499, 499, 1, 502)],
    "masked result": [
        {"tool": "crm.look", "user": "ed", "result": {"account": PHONES[0]}},
        {"tool": "crm.pay", "user": "ed", "arguments": {"account": "A"}},
    ],
}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    program("opa")
    folder = tmp_path_factory.mktemp("rules")
    (folder / "own.rego").write_text(sequences.RULES)
    return str(folder)


@pytest.fixture(scope="module")
def before(shared_upstream, tmp_path_factory):
    """Returns the log of two sidecars that knew nothing of earlier calls."""
    upstream, folder = shared_upstream, tmp_path_factory.mktemp("before")
    config = sequences.plain_configuration(upstream.url)
    sidecars = [Sidecar(folder, config), Sidecar(folder, config)]
    try:
        records = {"seeded": sequences.make(sidecars, upstream, STEPS)}
        records |= {name: sequences.make(sidecars, upstream, steps) for name, steps in SCENES.items()}
        upstream.responds(lambda each: (time.sleep(0.2), each.send()))
        responses = at_once(
            12, lambda: sidecars[0].post("/crm/refund", {"amount": 100}, {"X-Sidegate-User": "fay"})
        )
        records["together"] = list(map(sidecars[0].record, responses))
    finally:
        for each in sidecars:
            each.finish()
    return SimpleNamespace(folder=folder, config=config, records=records)


@pytest.fixture(scope="module")
def enforced(shared_upstream, tmp_path_factory, rules):
    """Returns the log of a sidecar that had the rules."""
    config = sequences.configuration(shared_upstream.url, dir=rules)
    sidecar = Sidecar(tmp_path_factory.mktemp("enforced"), config)
    approvals = [credit("di", 400), credit("di", 200, approved=False), credit("di", 300, approved=True)]
    try:
        records = {"seeded": sequences.make([sidecar], shared_upstream, STEPS)}
        records["approval"] = sequences.make([sidecar], shared_upstream, approvals)
        records["approval"] += sequences.make([sidecar], shared_upstream, [credit("di", 1, approved=False)])
    finally:
        sidecar.finish()
    return SimpleNamespace(folder=sidecar.folder, config=config, records=records)


def replay(log, candidate, tmp_path, *flags):
    """Returns the report, in which `changes` has the change and its reasons for each request."""
    (tmp_path / "next.yaml").write_text(yaml.safe_dump(candidate))
    flags = ("--against", tmp_path / "next.yaml", "--json", "--examples", 1000, *flags)
    done = command("policy", "replay", *flags, cwd=log.folder)
    report = json.loads(done.stdout or pytest.fail(done.stderr))
    changes = {
        x["request_id"]: (each["change"], each["why"]) for each in report["groups"] for x in each["examples"]
    }
    return SimpleNamespace(
        **report, of=lambda name: [changes.get(x["request_id"]) for x in log.records[name]]
    )


@pytest.fixture(scope="module")
def proposed(before, enforced, tmp_path_factory):
    return replay(before, enforced.config, tmp_path_factory.mktemp("proposed"))


OVER = ("refused", ["OVER_CAP"])


def test_a_replay_refuses_what_a_sidecar_with_the_candidate_refuses(proposed, enforced):
    real = map(sequences.decision_in, enforced.records["seeded"])
    expected = [("refused", each["codes"]) if each["verdict"] == "refused" else None for each in real]
    assert proposed.of("seeded") == expected
    assert len({code for each in filter(None, expected) for code in each[1]}) == 6


def test_a_refused_call_takes_no_room_and_calls_in_flight_do(proposed, before):
    assert proposed.of("cap") == [None, OVER, None, OVER]
    examples = {x["request_id"]: x for each in proposed.groups for x in each["examples"]}
    assert examples[before.records["cap"][3]["request_id"]]["totals"] == {"refunded": 501}
    assert proposed.of("masked note") == [None, OVER]
    assert sorted(proposed.of("together"), key=bool) == [None] * 5 + [OVER] * 7
    assert ["start empty there" in each for each in proposed.notes] == [True]


def test_what_the_log_cannot_tell_is_said_and_not_guessed(proposed):
    def unjudged(why):
        return "unjudged", [why]

    amount = "an amount of the total 'refunded' was masked or not recorded"
    first, second, third = proposed.of("masked amount")
    assert (first[0], amount in first[1], second, third) == ("unjudged", True, unjudged(amount), OVER)
    assert proposed.of("masked user") == [None, unjudged("the user of the total 'refunded' is masked")]
    never_asked = unjudged("it is not known whether an earlier call would have been approved")
    assert proposed.of("approval") == [None, ("held", []), never_asked, ("held", [])]
    change, why = proposed.of("masked result")[1]
    assert (change, "a result that 'crm.look' remembers was masked or not recorded" in why) == (
        "unjudged",
        True,
    )


def test_a_total_that_names_a_masked_user_is_not_taken_to_miss_them(before, enforced, tmp_path):
    only = {"totals": {"refunded": {"only": {"user": PHONES[0]}, "per": ["agent"]}}}
    report = replay(before, merged(enforced.config, only), tmp_path)
    assert report.of("masked user")[0] == (
        "unjudged",
        ["the total 'refunded' selects by a user that is masked"],
    )
    assert not any(report.of("cap"))


def test_calls_before_the_period_count_and_are_not_reported(before, enforced, tmp_path):
    report = replay(before, enforced.config, tmp_path, "--since", before.records["cap"][2]["time"])
    assert (report.of("cap"), any(report.of("seeded"))) == ([None, None, None, OVER], False)


def test_a_window_that_starts_before_what_is_left_of_the_log_is_not_judged(before, enforced, tmp_path):
    shutil.copytree(before.folder / ".sidegate/audit", tmp_path / "log")
    for segment in (tmp_path / "log").glob("*.jsonl"):
        segment.write_text("".join(segment.read_text().splitlines(keepends=True)[5:]))
    report = replay(before, enforced.config, tmp_path, "--log", tmp_path / "log")
    assert report.of("cap")[0] == ("unjudged", ["some earlier calls are not known"])
    assert report.of("masked amount")[2] == OVER
    assert "The log lacks calls from before" in report.notes[0]


def test_a_log_of_the_rules_replays_under_other_rules(enforced, tmp_path):
    (tmp_path / "rules").mkdir()
    stricter = 'deny contains {"code": "OVER_CAP"} if input.context.totals.credited > 700\n'
    (tmp_path / "rules/own.rego").write_text(f"{sequences.RULES}\n{stricter}")
    candidate = merged(enforced.config, {"policy": {"dir": str(tmp_path / "rules")}})
    report = replay(enforced, candidate, tmp_path)
    # The rejected call takes no room, and the approved one, which has two records, counts once.
    assert (report.of("approval"), report.changed, report.totals["unjudged"]) == ([None] * 3 + [OVER], 1, 0)
    assert len(report.notes) == 1


def test_a_remembered_result_is_recorded_for_a_replay(enforced):
    looks = [x for x in enforced.records["seeded"] if x["name"] == "crm.look" and x["outcome"] == "ok"]
    assert looks
    assert [x["remembered_result"] for x in looks] == [
        {"paths": ["account"], "result": x["result"]} for x in looks
    ]


def test_a_log_that_lacks_some_calls_is_noticed(enforced, tmp_path):
    shutil.copytree(enforced.folder / ".sidegate/audit", tmp_path / "log")
    (segment,) = (tmp_path / "log").glob("*.jsonl")
    lines, first = (
        segment.read_text().splitlines(keepends=True),
        enforced.records["approval"][0]["request_id"],
    )
    segment.write_text("".join(each for each in lines if first not in each))
    report = replay(enforced, enforced.config, tmp_path, "--log", tmp_path / "log")
    assert "saw a larger total than this log adds up to" in report.notes[-1]


@pytest.mark.parametrize("release", ["0.1.0", "ec5791c"])
def test_a_released_log_replays_with_a_total(release, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/kept" / release, tmp_path / "kept")
    (tmp_path / "rules").mkdir()
    rule = 'deny contains {"code": "OVER_CAP"} if input.context.totals.closed > 2'
    (tmp_path / "rules/own.rego").write_text(f"package sidegate\n\n{rule}\n")
    candidate = yaml.safe_load((folder / "sidegate.yaml").read_text()) | {
        "policy": {"dir": "rules", "timeout": "20s"},
        "totals": {"closed": {"only": {"tool": "crm.close"}, "per": ["user"]}},
    }
    (group,) = replay(SimpleNamespace(folder=folder), candidate, tmp_path).groups
    assert (group["change"], [x["arguments"] for x in group["examples"]]) == ("refused", [{"id": "订单7"}])


def test_a_suggestion_leaves_a_prefixed_name_under_its_tools_total(enforced, start, upstream, tmp_path):
    config = merged(enforced.config, {"mode": "observe"})
    names = ("mcp__crm__refund", "calendar")
    sequences.make([start(config)], upstream, [refund("ida", 1, tool=x, stage="propose") for x in names])
    suggested = yaml.safe_load(command("policy", "suggest", cwd=tmp_path).stdout)
    assert suggested["agents"]["support"]["tools"] == sorted(names)
    assert (suggested["tools"].keys() - config["tools"].keys(), suggested["totals"]) == (
        {"calendar"},
        config["totals"],
    )


def explain(log, *flags):
    done = command("policy", "explain", *flags, cwd=log.folder)
    return done.stdout or pytest.fail(done.stderr)


def recorded_with(enforced, code, *, is_proposal=False):
    return next(
        each
        for each in enforced.records["seeded"]
        if code in sequences.decision_in(each)["codes"] and bool(each.get("proposals")) == is_proposal
        if code != "NOT_LOOKED_UP" or "result" in str(each["policy"]["input"]["context"]["history"])
    )


def test_explain_shows_what_a_decision_saw_of_earlier_calls(enforced):
    held = explain(enforced, enforced.records["approval"][1]["request_id"])
    assert "credited: 600" in held
    assert "MUCH_CREDIT: Over 500 a day." in held
    paid = explain(enforced, recorded_with(enforced, "NOT_LOOKED_UP")["request_id"])
    assert 'crm.look  ok  arguments: {"order":"7"}  result: {"account":' in paid.replace('": ', '":')
    assert "It may differ" not in held + paid
    mailed = explain(enforced, recorded_with(enforced, "DATA_LABEL_REFUSED")["request_id"])
    assert "data_labels: hr" in mailed
    assert "'hr' came from the result of " in mailed


def test_explain_gives_a_proposal_its_own_total(enforced):
    record = recorded_with(enforced, "OVER_CAP", is_proposal=True)
    model, proposal = json.loads(explain(enforced, record["request_id"], "--json"))["decisions"]
    assert ("totals" in model, proposal["totals"]) == (False, record["proposals"][0]["totals"])
    assert (proposal["now"]["verdict"], proposal["now"]["doubts"]) == ("refused", [])


def test_explain_does_not_guess_a_total_that_was_not_recorded(before, enforced):
    (file := before.folder / "next.yaml").write_text(yaml.safe_dump(enforced.config))
    request_id = before.records["cap"][1]["request_id"]
    (decision,) = json.loads(explain(before, request_id, "--json", "--config", file))["decisions"]
    assert decision["now"]["doubts"] == ["some earlier calls are not known"]


def test_explain_counts_a_described_call_and_takes_a_label(enforced):
    printed = explain(enforced, "--tool", "crm.refund", "--arguments", '{"amount": 501}')
    assert all(each in printed for each in ("crm.refund: refused", "refunded: 501", "as a first call"))
    assert "DATA_LABEL_REFUSED" in explain(enforced, "--tool", "crm.mail", "--data-label", "hr")


def test_a_shadow_counts_a_new_total_and_follows_a_new_label(enforced, start, upstream, tmp_path):
    (tmp_path / "next.yaml").write_text(yaml.safe_dump(enforced.config))
    sidecar = start(sequences.plain_configuration(upstream.url) | {"policy": {"shadow": "next.yaml"}})
    eventually(lambda: "Shadowing with" in sidecar.log)
    steps = [
        *SCENES["cap"],
        *({"tool": each, "user": "ida"} for each in ("crm.mail", "crm.salary", "crm.mail")),
    ]
    ids = [each["request_id"] for each in sequences.make([sidecar], upstream, steps)]
    eventually(lambda: sidecar.metric("sidegate_shadow_calls_total") == len(steps))
    events = eventually(lambda: len(x := sidecar.records('"event":"shadow"')) == 3 and x)
    assert [(ids.index(each["request_id"]), *each["changes"][0]["why"]) for each in events] == [
        (1, "OVER_CAP"),
        (3, "OVER_CAP"),
        (6, "DATA_LABEL_REFUSED"),
    ]


def test_a_shadow_sees_the_totals_and_the_history_of_the_live_rules(enforced, start, upstream, tmp_path):
    candidate = merged(enforced.config, {"tools": {"crm.pay": {"requires_confirmation": True}}})
    (tmp_path / "next.yaml").write_text(yaml.safe_dump(candidate))
    sidecar = start(merged(enforced.config, {"policy": {"shadow": "next.yaml"}}))
    eventually(lambda: "Shadowing with" in sidecar.log)
    look = {"tool": "crm.look", "user": "ida", "result": {"account": "A"}}
    pays = [{"tool": "crm.pay", "user": "ida", "arguments": {"account": each}} for each in "BA"]
    sequences.make([sidecar], upstream, steps := [*SCENES["cap"], look, *pays])
    eventually(lambda: sidecar.metric("sidegate_shadow_calls_total") == len(steps))
    assert [sidecar.metric("sidegate_shadow_calls_total", change=each) for each in ("none", "held")] == [6, 1]

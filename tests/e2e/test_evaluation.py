"""`sidegate eval`, and recordings."""

import itertools
import json
import re
import sys

import pytest
import yaml

from tests.support import endpoints, runs
from tests.support.endpoints import ENDPOINTS
from tests.support.programs import ROOT
from tests.support.runs import CLOSE, GET, REFUND, calls, script
from tests.support.sdks import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from tests.support.sidecar import CHAT, FREE_PORTS, command, merged, prompt, routed_configuration

PHONE = "13800138000"
SIGNED = ("agent_finish", {"answer": "Refunded.", "output": {"order": {"state": "refunded"}}})


@pytest.fixture
def evaluate(tmp_path, upstream):
    (tmp_path / "sidegate.yaml").write_text(
        json.dumps(runs.runner_configuration(upstream.url, runs.agent("desk")))
    )

    def run(cases, *flags, **options):
        (tmp_path / "cases.yaml").write_text(cases if isinstance(cases, str) else yaml.safe_dump(cases))
        return command("eval", "cases.yaml", *flags, cwd=tmp_path, **options)

    return run


def test_cases_are_scored_recorded_and_replayed_against_an_earlier_result(evaluate, upstream, tmp_path):
    cases = [
        {
            "input": "Refund.",
            "tools": ["crm_get", "crm.refund"],
            "output": {"order.state": "refunded"},
            "approve": True,
        },
        {"input": "Ask.", "replies": ["A17"], "tools": ["crm.get"], "answer": "Shipped"},
        {"input": "Close.", "tools": ["crm.get"]},
        {"input": "Hang.", "timeout": "2s"},
    ]
    ask = ("agent_ask", {"question": "Which?"})
    script(
        upstream,
        GET,
        REFUND,
        SIGNED,
        ask,
        GET,
        "Shipped.",
        CLOSE,
        "Closed.",
        GET,
        lambda e: e.hang(),
        tools={"get": {"phone": PHONE}},
    )
    suite = {"agent": "desk", "user": "ann", "cases": cases}
    live = evaluate(suite, "--record", "tape.jsonl", "--out", "before.json")
    assert (live.returncode, calls(upstream)) == (1, ["get", "refund", "get", "close", "get"]), live.stderr
    assert "it called [crm.close], not [crm.get]" in live.stdout
    before = json.loads((tmp_path / "before.json").read_text())
    *counted, estimated = (each["tokens"] for each in before["cases"])
    assert counted == [45, 45, 30]
    assert before["summary"] == {
        "completion_rate": 0.5,
        "mean_tool_calls": 1.25,
        "mean_tokens": (120 + estimated) / 4,
        "timeout_share": 0.25,
    }
    assert PHONE not in (tmp_path / "tape.jsonl").read_text()

    upstream.reset()
    replay = ("--replay", "tape.jsonl", "--against", "before.json", "--json")
    again = evaluate(suite, *replay)
    outcomes = [(each["completed"], each["changed_requests"]) for each in json.loads(again.stdout)["cases"]]
    assert (again.returncode, outcomes) == (0, [(True, 0), (True, 0), (False, 0), (False, 0)])
    assert json.loads(again.stdout)["summary"]["timeout_share"] == 0.25
    cases[0]["approve"], cases[1]["answer"], cases[2]["tools"] = False, "Lost", ["crm.close"]
    worse = evaluate(suite, *replay)
    result = json.loads(worse.stdout)
    assert (worse.returncode, result["regressed"], result["fixed"]) == (1, ["Ask."], ["Close."])
    assert (result["cases"][0]["changed_requests"], upstream.received) == (1, [])


def test_a_products_own_loop_is_scored_and_replayed(evaluate, upstream, tmp_path):
    (tmp_path / "app.py").write_text(
        "import json, os, urllib.request\n"
        "def post(url, body): return json.load(urllib.request.urlopen(url, json.dumps(body).encode()))\n"
        "order = post(os.environ['OPENAI_BASE_URL'].replace('openai', 'crm/get'), {'id': input()})\n"
        "said = post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', {'model': 'gpt', 'messages': []})\n"
        "print(json.dumps({'order': order, 'said': said['choices'][0]['message']['content']}))\n"
    )
    script(upstream, "好。", tools={"get": lambda exchange: exchange.json})
    suite = {
        "agent": "desk",
        "cases": [{"input": "A17", "tools": ["crm.get"], "output": {"order.id": "A17", "said": "好。"}}],
    }
    for flag in ("--record", "--replay"):
        done = evaluate(suite, flag, "tape.jsonl", "--json", "--", sys.executable, "app.py")
        assert list(json.loads(done.stdout)["summary"].values()) == [1, 1, 15, 0], done.stdout
    assert len(upstream.received) == 2


def test_the_documented_examples_work(evaluate, upstream, tmp_path):
    (config, flow, _), (cases,) = (
        re.findall(r"```yaml\n(.*?)```", (ROOT / f"docs/guides/{each}.md").read_text(), re.DOTALL)
        for each in ("runner", "evaluation")
    )
    config = re.sub(r"https://api.openai.com|http://crm.internal", upstream.url, config)
    keys = {"OPENAI_API_KEY": "made-up", "SIDEGATE_ADMIN_TOKEN": "made-up"}
    (tmp_path / "sidegate.yaml").write_text(config)
    script(
        upstream,
        ("crm_get_order", {"id": "A17"}),
        REFUND,
        ("agent_finish", {"answer": "Done.", "output": {"refunded": True}}),
    )
    assert evaluate(cases, "--record", "tape.jsonl", env=keys).returncode == 0
    assert evaluate(cases, "--replay", "tape.jsonl").returncode == 0
    (tmp_path / "sidegate.yaml").write_text(config + flow)
    script(
        upstream,
        ("agent_finish", {"answer": "", "output": {"id": "A17"}}),
        "Done.",
        tools={"A17": {"state": "new"}},
    )
    assert evaluate(cases.replace("output: {refunded: true}", "replies: [yes]"), env=keys).returncode == 0
    assert calls(upstream) == ["A17", "refund"] * 2


@pytest.mark.parametrize(
    ("cases", "flags", "words"),
    [
        ("cases:\n  - input: Hi\n    tool: [a]\n", (), "cases.yaml:3"),
        ("agent: support\ncases: [{input: Hi}]", (), "has no `run` section"),
        ("cases: [{input: Hi}]", ("--record", "sidegate.yaml"), "not a line of a recording"),
        ("cases: [{input: Hi}]", ("--out", "sidegate.yaml"), "not a result"),
        ("agent: desk\ncases: [{input: Hi}]", ("--out", "results/x.json"), "its folder is missing"),
        ("agent: desk\ncases: [{input: Hi}]", ("--agent", "support"), "each names another"),
    ],
)
def test_bad_input_is_named_and_nothing_is_overwritten(evaluate, tmp_path, cases, flags, words):
    before, done = (tmp_path / "sidegate.yaml").read_text(), evaluate(cases, *flags)
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr
    assert (tmp_path / "sidegate.yaml").read_text() == before


def test_every_api_and_endpoint_is_recorded_redacted_and_replayed_with_no_upstream(start, upstream, tmp_path):
    tools = {
        "get": {
            "permission": "read_only",
            "sensitive": ["pin"],
            "result_fields": {"salary": {"action": "hide"}},
        }
    }
    config = merged(routed_configuration(upstream.url), endpoints.tools_configuration(upstream.url, tools))

    def traffic(flag):
        sidecar, outputs = start(config, flags=(*FREE_PORTS, flag, "tape.jsonl")), []
        upstream.replies("Call 138001", "38000, key made-up-openai-key.")
        for sdk in (OPENAI, RESPONSES, ANTHROPIC, GEMINI):
            client = sdk.client(sidecar.url)
            outputs += [
                sdk.output_in(sdk.send(client, sdk.question("Hi"), stream=each)).text[:17]
                for each in (False, True)
            ]
        upstream.replies(calls=[("crm_get", {"pin": 48291355})])
        for sdk, each in itertools.product((OPENAI, ANTHROPIC, GEMINI), (False, True)):
            sdk.send(sdk.client(sidecar.url), sdk.question("Log in"), stream=each)
        for name, endpoint in ENDPOINTS.items():
            endpoints.serve(
                upstream,
                lambda _, respond, name=name: respond(
                    {"door": name, "salary": "lavish", "said": "tiger-lily", "tel": PHONE}
                ),
                as_events=endpoint.as_events,
            )
            outputs.append(endpoint.call(sidecar, "get", {"id": name, "pin": "tiger-lily"}, {}).data["door"])
        return sidecar, outputs

    sidecar, live = traffic("--record")
    sidecar.finish()
    assert live == ["Call *******8000,"] * 8 + list(ENDPOINTS)
    assert not re.search("138001|4829|made-up-openai|lavish|tiger", (tmp_path / "tape.jsonl").read_text())
    upstream.reset()
    sidecar, replayed = traffic("--replay")
    assert (replayed, "differs" in sidecar.log) == (live, False)
    assert sidecar.post("/crm/get", {"id": "another"}).reasons == ["NOT_RECORDED"]
    assert str(tmp_path) not in re.search(r"(?s)audit log.*default agent", sidecar.log)[0]
    assert sidecar.post(CHAT, prompt(model="small-2")).reasons == ["NOT_RECORDED"]
    assert (sidecar.post(CHAT, prompt(model="large")).status, upstream.received) == (403, [])

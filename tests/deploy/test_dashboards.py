"""The dashboards and the alerts, in a real Prometheus that scrapes the demo."""

import json
import math
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress
from itertools import takewhile

import pytest
import yaml

from tests.support.cluster import CHART
from tests.support.programs import SIDEGATE, eventually, free_port, program
from tests.support.sidecar import CHAT, FREE_PORTS, base_configuration, prompt

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(CHART.glob("dashboards/*.json"))}
RULES_FILE = CHART / "alerts/rules.yaml"
RULES = yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
GRAFANAS_OWN = {"$__rate_interval": "1m", "$__range": "5m", "$agent": ".*"}


@pytest.fixture(scope="module")
def query(tmp_path_factory, module_sidecar, shared_classifiers):
    # The demo has no classifier and no MCP server, so an idle sidecar with both supplies those series.
    guardrails = {"safety": shared_classifiers.webhook()}
    upstreams = {"notes": {"kind": "mcp", "url": f"{shared_classifiers.url}/mcp"}}
    guarded = module_sidecar(
        base_configuration(shared_classifiers.url, guardrails=guardrails, upstreams=upstreams)
    )
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"

    def ask(expression):
        expression = re.sub(r"\$\w+", lambda variable: GRAFANAS_OWN[variable[0]], expression)
        with urllib.request.urlopen(
            f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        ) as got:
            return [float(each["value"][1]) for each in json.load(got)["data"]["result"]]

    with ExitStack() as stack:

        def run(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **options))
            stack.callback(process.terminate)
            return process

        demo = run(SIDEGATE, "demo", *FREE_PORTS, stdout=subprocess.PIPE)
        said = "".join(takewhile(lambda line: "apply at once" not in line, demo.stdout))
        data, admin = (
            re.search(r"Sidegate, on (\S+)\.", said)[1],
            re.search(r"console is at http://(\S+)/", said)[1],
        )
        targets = [admin, guarded.admin_address]
        job = {"job_name": "sidegate", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
        (folder / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = ["--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        run(program("prometheus"), *flags, stderr=subprocess.DEVNULL)

        def has_seen_a_change():
            """The demo's scenes were over before the first scrape, and a quantile needs a rate."""
            with suppress(OSError):
                if ask("sum(up)") == [len(targets)]:
                    urllib.request.urlopen(
                        data + CHAT, json.dumps(prompt(model="gpt-4o", stream=True)).encode()
                    ).read()
                    return any(ask("rate(sidegate_time_to_first_token_seconds_count[1m])"))
            return False

        eventually(has_seen_a_change, 60)
        yield ask


@pytest.mark.parametrize("name", ["sidegate-cost", "sidegate-security", "sidegate-traffic"])
def test_every_query_of_a_dashboard_returns_a_number(query, name):
    expressions = [target["expr"] for panel in BOARDS[name]["panels"] for target in panel["targets"]]
    (choices,) = (each["query"] for each in BOARDS[name]["templating"]["list"] if each["type"] == "query")
    expressions.append(
        "count by ({1}) ({0})".format(*re.fullmatch(r"label_values\((\w+), (\w+)\)", choices).groups())
    )
    assert len(expressions) > 9
    assert [each for each in expressions if not any(map(math.isfinite, query(each)))] == []


@pytest.mark.parametrize(
    ("title", "truth"),
    [
        ("Calls", "sum(sidegate_requests_total)"),
        ("Spend", "sum(sidegate_cost_total)"),
        ("Denied", 'sum(sidegate_refusals_total{code="DENIED"})'),
        ("Failed", 'sum(sidegate_requests_total{outcome="failed"}) / sum(sidegate_requests_total)'),
        ("Refused", 'sum(sidegate_requests_total{outcome="refused"}) / sum(sidegate_requests_total)'),
        ("Values masked in answers", "sum(sidegate_redactions_total)"),
    ],
)
def test_a_total_counts_what_a_new_pod_did_before_its_first_scrape(query, title, truth):
    (panel,) = (each for board in BOARDS.values() for each in board["panels"] if each["title"] == title)
    assert query(f"({panel['targets'][0]['expr']}) / ({truth})") == [pytest.approx(1)]


def test_the_alerts_read_series_that_exist(query):
    selectors = {each for rule in RULES for each in re.findall(r"sidegate_\w+|up\{.*?\}", rule["expr"])}
    assert len(selectors) > 9
    assert [each for each in selectors if not query(each)] == []


def test_the_alerts_fire_when_they_should():
    cases = CHART.parent / "tests/deploy/alerts.yaml"
    done = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = [each for test in yaml.safe_load(cases.read_text())["tests"] for each in test["alert_rule_test"]]
    assert {each["alertname"] for each in checks if each.get("exp_alerts")} == {
        rule["alert"] for rule in RULES
    }

"""`sidegate run`, with products that were not written for it."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from proxy.audit.log import reader
from tests.support.model_responses import Reply
from tests.support.programs import SIDEGATE
from tests.support.sdks import APIS
from tests.support.sidecar import FREE_PORTS, base_configuration, command, routed_configuration
from tests.support.upstream import TIMEOUT

each_api = pytest.mark.parametrize("api", APIS, ids=repr)
PRODUCTS = Path(__file__).with_name("products")
KEYS = {"OPENAI_API_KEY": "made-up-openai-key", "ANTHROPIC_API_KEY": "made-up-anthropic-key"}


def run(folder, *child, env=None, flags=()):
    return command("run", *FREE_PORTS, *flags, "--", *child, cwd=folder, env=env)


def product(api):
    return PRODUCTS / f"{api.name}_product.py"


def a_model_and_a_service(exchange):
    if exchange.target.startswith("/api/"):
        exchange.send(b'{"driver": "13800138000"}')
    elif b"13800138000" in exchange.body:
        exchange.reply(Reply(["Call the driver on 138", "0013", "8000."]))
    else:
        exchange.reply(Reply(["Looking."], [("get_order", {"id": "7"}), ("export_customers", {})]))


def calls_in(folder):
    return [(each["name"], each["outcome"]) for each in reader.calls(folder / ".sidegate/audit")]


@each_api
def test_a_product_runs_unchanged_with_no_configuration_file(upstream, tmp_path, api):
    upstream.responds(a_model_and_a_service)
    urls = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "ANTHROPIC_BASE_URL": upstream.url}
    done = run(tmp_path, sys.executable, product(api), env=KEYS | urls | {"CRM_URL": f"{upstream.url}/api"})

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "Looking.\n" + "Call the driver on *******8000.\n" * 2
    assert calls_in(tmp_path) == [("small", "ok"), ("small", "ok"), ("large", "ok")]
    assert upstream.received[0].headers["Authorization"] == f"Bearer made-up-{api.name}-key"


@each_api
def test_a_product_and_its_rest_tools_run_unchanged_under_a_configuration(upstream, tmp_path, api):
    upstream.responds(a_model_and_a_service)
    config = base_configuration(
        upstream.url,
        upstreams={"crm": {"env": "CRM_URL"}},
        agents={"support": {"key": None}},
        tools={"crm.get_order": {"aliases": ["get_order"]}, "crm.export": {"aliases": ["export_customers"]}},
    )
    (tmp_path / "product.yaml").write_text(yaml.safe_dump(config))
    done = run(tmp_path, sys.executable, product(api), flags=["--config", "product.yaml"])

    assert done.returncode == 0, done.stderr
    assert "The call to export_customers was not made" in done.stdout
    assert done.stdout.endswith("Call the driver on *******8000.\nPermission denied.\n")
    assert calls_in(tmp_path) == [
        ("small", "ok"),
        ("crm.get_order", "ok"),
        ("small", "ok"),
        ("large", "refused"),
    ]
    first, order, _ = upstream.received
    assert b"export_customers" not in first.body
    assert (order.target, order.headers["Authorization"]) == ("/api/orders/7", "Bearer made-up-crm-token")


@pytest.mark.parametrize(
    ("framework", "models"),
    [
        ("langchain", ["openai:small", "anthropic:small", "openai:claude", "openai:flash", "anthropic:qwen"]),
        ("agents", ["small", "qwen", "claude", "flash"]),
    ],
    ids=["LangChain", "OpenAI Agents SDK"],
)
def test_a_framework_completes_a_tool_loop_on_any_provider(strict_upstream, tmp_path, framework, models):
    strict_upstream.responds(a_model_and_a_service)
    config = routed_configuration(
        strict_upstream.url,
        upstreams={"crm": {"env": "CRM_URL"}},
        tools={"crm.get_order": {"aliases": ["get_order"]}, "crm.export": {"aliases": ["export_customers"]}},
    )
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    no_telemetry = {
        "LANGSMITH_TRACING": "false",
        "LANGCHAIN_TRACING_V2": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    done = run(tmp_path, sys.executable, PRODUCTS / f"{framework}_product.py", *models, env=no_telemetry)

    assert done.returncode == 0, done.stderr
    assert done.stdout == "Call the driver on *******8000.\n" * 2 * len(models)
    loops = [[model.rpartition(":")[2], "crm.get_order", model.rpartition(":")[2]] * 2 for model in models]
    assert calls_in(tmp_path) == [(name, "ok") for loop in loops for name in loop]


def test_the_gemini_sdk_runs_unchanged_with_no_configuration_file(upstream, tmp_path):
    upstream.replies("13800138000")
    script = (
        "from google import genai; client = genai.Client();"
        "print(client.models.generate_content(model='m', contents='Hi').text)"
    )
    env = {"GOOGLE_GEMINI_BASE_URL": upstream.url, "GEMINI_API_KEY": "made-up-gemini-key"}
    assert run(tmp_path, sys.executable, "-c", script, env=env).stdout == "*******8000\n"
    assert upstream.only.headers["x-goog-api-key"] == "made-up-gemini-key"


def test_the_command_gets_base_urls_and_no_secret(upstream, tmp_path):
    config = base_configuration(
        upstream.url,
        admin={"token": "${ADMIN_TOKEN}"},
        upstreams={
            "openai": {"api_key": "${OPENAI_API_KEY}"},
            "crm": {"env": "CRM_URL", "auth": {"token": "${CRM_TOKEN}"}},
        },
        agents={"second": {"key": "${SECOND_KEY}", "models": ["*"]}},
    )
    (tmp_path / "sidegate.yaml").write_text(yaml.safe_dump(config))
    secrets = KEYS | {"ADMIN_TOKEN": "made-up-1", "CRM_TOKEN": "made-up-2", "SECOND_KEY": "sg-made-up-3"}
    others = {"COPY": KEYS["OPENAI_API_KEY"], "KEPT": "yes", "HTTP_PROXY": upstream.url}
    script = "import json, os; print(json.dumps(dict(os.environ)))"
    done = run(tmp_path, sys.executable, "-c", script, env=secrets | others)

    child = json.loads(done.stdout)
    origin = child["CRM_URL"].removesuffix("/crm")
    assert "made-up" not in done.stdout
    assert (child["OPENAI_BASE_URL"], child["ANTHROPIC_BASE_URL"]) == (
        f"{origin}/openai",
        f"{origin}/anthropic",
    )
    assert (child["OPENAI_API_KEY"], child["KEPT"]) == ("sg-support-key", "yes")
    assert "127.0.0.1" in child["NO_PROXY"]


@pytest.mark.parametrize(
    ("child", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["no-such-thing"], 127)],
)
def test_the_exit_status_is_the_commands(tmp_path, child, status):
    assert run(tmp_path, *child).returncode == status


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_is_forwarded_and_the_sidecar_serves_until_the_command_ends(upstream, tmp_path, number):
    (tmp_path / "sidegate.yaml").write_text(
        yaml.safe_dump(base_configuration(upstream.url, upstreams={"crm": {"env": "CRM_URL"}}))
    )
    script = f"""
import os, signal, requests
signal.pthread_sigmask(signal.SIG_BLOCK, [{number.value}])
print("ready", flush=True)
signal.sigwait([{number.value}])
print(requests.get(os.environ["CRM_URL"] + "/orders/7").status_code)
"""
    arguments = [SIDEGATE, "run", *FREE_PORTS, "--", sys.executable, "-c", script]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert (process.stdout.read(), process.wait(TIMEOUT)) == (b"200\n", 0)

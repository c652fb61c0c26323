"""The other proxies: how each is installed, and how it is set up to do its best."""

import json
import os
import shutil
import subprocess
import sys

from tests.support.programs import ROOT, eventually, free_port, is_listening

HOME = ROOT / ".tools/peers"
LITELLM_PINS = ROOT / "requirements/litellm.txt"
PORTKEY_VERSION = "1.15.2"
PROVIDER_KEY = "made-up-provider-key"
LITELLM_KEY = "sk-made-up-master-key"

_NGINX = """
user {user}; daemon off; master_process off; pid proxy.pid; events {{}}
http {{
  access_log off; keepalive_requests 100000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream model {{ server {upstream}; keepalive 256; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}
"""
# Portkey has no setting for its host, and would listen on every interface.
_LOOPBACK = """
const {prototype} = require("net").Server, {listen} = prototype;
prototype.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", rest.at(-1)); };
"""
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


def litellm_version():
    return LITELLM_PINS.read_text().split("\nlitellm==")[1].split()[0]


def install():
    if not shutil.which("npm"):
        sys.exit("Portkey needs Node.js: put node and npm on PATH")
    litellm, portkey = HOME / "litellm", HOME / "portkey"
    pip = [litellm / "bin/pip", "install", "--quiet", "--no-deps", "--requirement", LITELLM_PINS]
    _once(litellm, LITELLM_PINS.read_text(), [sys.executable, "-m", "venv", litellm], pip)
    npm = ["npm", "install", "--prefix", portkey, "--ignore-scripts", "--no-audit", "--no-fund"]
    _once(portkey, PORTKEY_VERSION, [*npm, f"@portkey-ai/gateway@{PORTKEY_VERSION}"])


def _once(folder, pins, *commands):
    ready = folder / "ready"
    if ready.exists() and ready.read_text() == pins:
        return
    print(f"Installing {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for command in commands:
        subprocess.run(command, check=True, stdout=sys.stderr)
    ready.write_text(pins)


class Peers:
    """Starts the other proxies. A method that starts one returns its URL and its process id."""

    def __init__(self, folder, stack, core, upstream):
        self._folder, self._stack, self._core, self._upstream = folder, stack, core, upstream

    def _start(self, port, *command, **environment):
        log = self._folder / f"{port}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["taskset", "-c", *map(str, (self._core, *command))],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder), **environment},
                stdout=output,
                stderr=output,
            )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        eventually(lambda: is_listening(port) or process.poll() is not None, seconds=300)
        if process.poll() is not None:
            sys.exit(f"{command[0]} ended:\n{log.read_text()[-2000:]}")
        return f"http://127.0.0.1:{port}", process.pid

    def nginx(self):
        port, user = free_port(), f"{self._folder.owner()} {self._folder.group()}"
        text = _NGINX.format(user=user, port=port, upstream=self._upstream.removeprefix("http://"))
        (self._folder / "proxy.conf").write_text(text)
        return self._start(port, "nginx", "-p", self._folder, "-c", "proxy.conf", "-e", "stderr")

    def portkey(self):
        port, script = free_port(), HOME / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
        (self._folder / "loopback.cjs").write_text(_LOOPBACK)
        command = ["node", "--require", "./loopback.cjs", script, f"--port={port}", "--headless"]
        return self._start(port, *command, NODE_ENV="production")

    def portkey_headers(self):
        return {
            "Authorization": f"Bearer {PROVIDER_KEY}",
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": f"{self._upstream}/plain",
        }

    def litellm(self):
        port = free_port()
        target = {
            "model": "openai/gpt-4o-mini",
            "api_base": f"{self._upstream}/plain",
            "api_key": PROVIDER_KEY,
        }
        config = {
            "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": target}],
            "litellm_settings": {"telemetry": False, "num_retries": 0},
            "router_settings": {"routing_strategy": "simple-shuffle", "disable_cooldowns": True},
            "general_settings": {"master_key": LITELLM_KEY, "disable_spend_logs": True},
        }
        (self._folder / "litellm.yaml").write_text(json.dumps(config))
        command = [HOME / "litellm/bin/litellm", "--config", "litellm.yaml", "--run_granian"]
        command += ["--host", "127.0.0.1", "--port", port]
        local = {f"LITELLM_LOCAL_{each}": "True" for each in _LITELLM_DOWNLOADS}
        return self._start(port, *command, LITELLM_MODE="PRODUCTION", LITELLM_LOG="ERROR", **local)

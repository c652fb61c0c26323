"""An agent that Sidegate runs, and a model that follows a script."""

import json

from tests.support import endpoints
from tests.support.model_responses import Reply
from tests.support.sidecar import merged, routed_configuration

RUN = "/agent/v1/run"
ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
GET, REFUND, CLOSE = ((f"crm_{name}", {"id": "A17"}) for name in ("get", "refund", "close"))


def agent(name, **run):
    grants = {
        "models": ["gpt", "claude", "flash", "qwen"],
        "tools": ["crm.*", "memory.*"],
        "deny_tools": ["crm.wipe"],
    }
    return {name: {"key": f"sg-{name}", "trust_user": True, "run": {"model": "gpt"} | run} | grants}


def runner_configuration(url, agents, **sections):
    tools = {
        "get": {"permission": "read_only", "parameters": ORDER},
        "refund": {"requires_confirmation": True, "parameters": ORDER},
        "close": {"parameters": ORDER | {"additionalProperties": True}},
        "wipe": {},
        "web": {"permission": "read_only", "untrusted": True},
    }
    config = merged(routed_configuration(url), endpoints.tools_configuration(url, {}))
    config["tools"] = {
        f"crm.{name}": {"upstream": "crm", "request": f"POST /{name}"} | each for name, each in tools.items()
    }
    del config["upstreams"]["files"]
    prices = {name: {"price": {"input": 1, "output": 2}} for name in config["models"]}
    return merged(config, merged({"agents": agents, "models": prices, "memory": {"enabled": True}}, sections))


def script(upstream, *turns, tools=None):
    """Scripts the model's turns.

    A turn is a text, a call or a list of calls, and the last is repeated. `tools` gives a path its result.
    """
    left = list(turns)

    @upstream.responds
    def respond(exchange):
        if exchange.format is None:
            result = (tools or {}).get(exchange.target.rpartition("/")[2], {"done": True})
            if callable(result):
                result = result(exchange)
            return result is None or exchange.send(json.dumps(result).encode())
        turn = left.pop(0) if left[1:] else left[0]
        turn = turn(exchange) if callable(turn) else turn
        if turn is None:
            return None
        calls = [turn] if isinstance(turn, tuple) else turn
        return exchange.reply(Reply([turn]) if isinstance(turn, str) else Reply(calls=calls))


def prompts(upstream):
    return [each.json for each in upstream.received if each.format]


def calls(upstream):
    return [each.target.rpartition("/")[2] for each in upstream.received if not each.format]


class Product:
    def __init__(self, sidecar, name="desk", user=None, **members):
        self.sidecar, self.headers = sidecar, {"X-Sidegate-Key": f"sg-{name}"}
        self.who = {
            "product_code": name,
            "tenant_id": "acme",
            "user_id": user or endpoints.someone(),
        } | members

    def post(self, path, headers=None, **members):
        return self.sidecar.post(path, self.who | members, self.headers | (headers or {}))

    def run(self, message="Settle order A17.", **members):
        return _run_in(self.post(RUN, message=message, **members))

    def resume(self, run, **members):
        return _run_in(self.post(f"{RUN}s/{run['turn_id']}/resume", **members))

    def cancel(self, run):
        return _run_in(self.post(f"{RUN}s/{run['turn_id']}/cancel"))

    def read(self, turn_id):
        named = {"X-Sidegate-User": self.who["user_id"], "X-Sidegate-Tenant": self.who["tenant_id"]}
        return self.sidecar.get(f"{RUN}s/{turn_id}", self.headers | named)


def _run_in(response):
    assert response.status == 200, response.body
    return response.json


def ending(run):
    return run["status"], run["reason"] and run["reason"]["code"]


def steps(run):
    return [
        (each.get("name", each["kind"]), each["error"]["code"] if "error" in each else each["status"])
        for each in run["steps"]
    ]

"""The configuration's schema takes what the loader takes, and flags the usual typos."""

import json
import re

import jsonschema_rs
import pytest
import yaml

from proxy.config import json_schema, loader
from proxy.config.document import ConfigError
from tests.support.programs import ROOT
from tests.support.sidecar import command

SCHEMA = json.loads(json_schema.FILE.read_text())
VALIDATOR = jsonschema_rs.validator_for(SCHEMA, ignore_unknown_formats=False, validate_formats=True)
STARTER = (ROOT / "proxy/config/starter.yaml").read_text()
BASE = 'upstreams: {main: {kind: openai, url: "http://127.0.0.1:1"}}\nagents: {a: {key: sg-made-up}}\n'
ENVIRONMENT = {"N": "5", "ON": "true", "MODE": "observe", "TIME": "5s", "AUTH": "bearer"}


def as_an_editor_reads(text):
    """Parses YAML as an editor does. An editor reads YAML 1.2, which has no dates."""
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def faults(text):
    return [
        f"{each.instance_path}: {each.message}" for each in VALIDATOR.iter_errors(as_an_editor_reads(text))
    ]


def beside_the_base(text):
    keys = yaml.safe_load(text)
    return "".join(line for line in BASE.splitlines(True) if line.split(":")[0] not in keys) + text


def load(text, folder):
    return loader.load(loader.Source(folder / "sidegate.yaml", ENVIRONMENT, content=text.encode()))


def test_the_committed_file_is_current_and_is_what_the_command_prints(tmp_path):
    printed = command("schema", "config", cwd=tmp_path).stdout
    is_current = printed == json_schema.generate()
    assert is_current, "run `python -m proxy.config.json_schema`"


def test_no_description_has_a_link_to_the_docs_which_an_editor_could_not_follow():
    assert re.findall(r"\]\([^)]*\.md[^)]*\)", json_schema.generate()) == []


def test_every_key_has_a_description_and_every_description_a_key():
    sections = json_schema.sections_of(json.loads(json_schema.generate()))
    described = json_schema.descriptions()
    keys = {f"{name}.{key}" for name, section in sections.items() for key in section["properties"]}
    assert keys == {f"{name}.{key}" for name, texts in described.items() for key in texts}


def test_each_default_that_an_editor_offers_is_valid():
    members = [
        each
        for section in json_schema.sections_of(SCHEMA).values()
        for each in section["properties"].values()
    ]
    for member in [each for each in members if "default" in each]:
        assert jsonschema_rs.is_valid(member | {"definitions": SCHEMA["definitions"]}, member["default"]), (
            member
        )
    assert SCHEMA["definitions"]["Retry"]["properties"]["delay"]["default"] == "200ms"
    assert SCHEMA["definitions"]["Approvals"]["properties"]["expires"]["default"] == "30m"


def test_every_example_fits():
    examples = {
        "starter": STARTER,
        "starter, all switched on": re.sub(r"(?m)^( *)# (?= *(?:- {)?[\w.-]+:)", r"\1", STARTER),
        "demo": (ROOT / "proxy/apps/demo/sidegate.yaml").read_text(),
    }
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for position, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
            if not (yaml.safe_load(text) or {}).keys().isdisjoint(SCHEMA["properties"]):
                examples[f"{page.name}, example {position + 1}"] = text
    assert len(examples) > 15
    assert {name: faults(text) for name, text in examples.items() if faults(text)} == {}


@pytest.mark.parametrize(
    "text",
    [
        "drain: 1.5 MIN\nlisten: 7000\nadmin: {listen: '[::1]:7001'}",
        "bounds: {body: 10MB, event: 4096, calls: '12'}",
        "approvals: {wait: 0}\nidempotency: {duplicate_window: 0s}",
        "limits: [{per: agent, requests: 100/5m}, {per: [user], tokens: 9 / s, only: {model: gpt-*}}]",
        "mode: ${MODE}\ndrain: ${TIME}\nlisten: 127.0.0.1:700${N}",
        "audit:\n  text: ${ON}\nbounds:\n  calls: ${N}",
        "limits:\n  - per: ${PER:-agent}\n    requests: ${N}/min",
        "budgets: [{daily: '${N}', monthly: 0.5}]",
        "admin:\npolicy:\n  dir:\njwt:\nroles:\n  plain:\nlimits:\nmode:\ntools:\n  clock:",
        "users: {7: {tenant: 12}}\nadmin: {token: 12345678901234567890}\nscreening: {phrases: 'off'}",
        "redaction: {to_caller: {phone: mask, card: block}, to_upstream: [email], tool_results: []}",
        "tools: {a: {version: 2, result_fields: {x: hide, y.z: {action: mask}}}}",
        "tools: {a: {parameters: {type: object, properties: {anything: {const: null}}}}}",
        "upstreams: {a: {kind: http, url: 'http://a', auth: {type: '${AUTH}', token: x}}}",
        "upstreams: {a: {kind: http, url: 'http://a', breaker: {error_rate: 80%}}}",
        "upstreams: {a: {kind: openai, url: 'http://a', api_version: 2024-10-21}}",
        "upstreams: {a: {kind: mcp, command: [serve, 3], environment: {DEBUG: true}}}",
    ],
)
def test_what_the_loader_takes_fits(text, tmp_path):
    load(text := beside_the_base(text), tmp_path)
    assert faults(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "limts: []",
        "admin: {tokn: }",
        "agents: {a: {modles: [x]}}",
        "agents: {a: {models: x}}",
        "upstreams: {a: {url: 'http://a'}}",
        "upstreams: {a: {kind: http, url: 'http://a', auth: {type: basic, token: x}}}",
        "limits: [{per: agnt, requests: 1/s}]",
        "limits: [{requests: 60}]",
        "limits: [{requests: 60/fortnight}]",
        "tools: {a: {result_fields: {x: {action: hide, reveal: [b]}}}}",
        "tools: {a: {result_fields: {x: erase}}}",
        "redaction: {to_caller: phone}",
        "mode: watch",
        "drain: 30",
        "drain: soon",
        "bounds: {body: 1TB}",
        "bounds: {calls: 0}",
        "audit: {text: maybe}",
    ],
)
def test_what_the_loader_refuses_is_flagged(text, tmp_path):
    with pytest.raises(ConfigError):
        load(text := beside_the_base(text), tmp_path)
    assert faults(text)

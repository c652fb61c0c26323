import re

import pytest

from proxy.config import loader
from proxy.config.document import ConfigError

GOOD = """\
upstreams:
  openai: {kind: openai, url: "https://models.example/v1/", api_key: "${KEY}"}
  crm: {kind: http, url: "http://crm.example"}
agents:
  客服: {models: ["gpt-*"]}
"""
SECRET = "sk-canary-0123456789"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_text(content, **environ):
        loader.DEFAULT_FILE.write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load(loader.Source(loader.DEFAULT_FILE, {"KEY": SECRET} | environ))

    return load_text


@pytest.mark.parametrize(
    "saved",
    [GOOD.encode("utf-8-sig"), GOOD.encode("utf-16"), GOOD.replace("\n", "\r\n"), f"---\n{GOOD}limits:\n\n"],
    ids=["byte-order mark", "UTF-16", "CRLF", "empty key"],
)
def test_a_file_as_people_save_it_gives_the_same_configuration(load, saved):
    assert load(saved).config == load(GOOD).config


def test_the_default_runaway_guard_needs_somebody_who_can_approve(load):
    additions = ["", "admin: {token: made-up}", "runaway: {failures: 3}"]
    loaded = [load(GOOD + each) for each in additions]
    assert [each.config.runaway_of(each.config.agents["客服"]).failures for each in loaded] == [0, 8, 3]
    assert ["nobody can approve" in "".join(each.warnings) for each in loaded] == [False, False, True]


def test_names_stay_text_and_variables_fill_in_any_value(load):
    text = GOOD + "listen: ${PORT}\ndrain: ${DRAIN:-2m}\nusers: {007: {tenant: no}}\n"
    config = load(text, PORT="8080", KEY="a: #b\n").config
    assert (str(config.listen), config.drain, config.users["007"].tenant) == ("127.0.0.1:8080", 120, "no")
    assert config.upstreams["openai"].api_key.get_secret_value() == "a: #b"


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("limit: []", "6: limit: unknown key; did you mean `limits`?"),
        ("redaction: {to_upstream: [emails]}", "6: redaction.to_upstream: there is no kind 'emails'"),
        ("redaction: {to_upstream: [name]}", "it needs `redaction.analyzer`"),
        ("redaction: {to_upstream: email}", "write a list, such as [phone, email], or an action for each"),
        ("redaction: {to_caller: {phone: replace}}", "nothing comes back in which to restore it"),
        ("redaction: {key: sk-canary}", "6: redaction.key: use at least 32"),
        ("redaction: {kinds: {staff: {}}}", "give it `patterns` or `words`"),
        ("redaction: {kinds: {staff: {patterns: ['(?<=a)canary']}}}", "no lookaround"),
        ("redaction: {kinds: {staff: {patterns: ['a*']}}}", "it matches an empty text"),
        ('redaction: {kinds: {staff: {patterns: ["\\bEMP"]}}}', "put the pattern in single quotes"),
        ("screening: {sensitive: [cards]}", "6: screening.sensitive: there is no kind 'cards'"),
        ("  b: {tool: []}", "6: agents.b.tool: unknown key; did you mean `tools`?"),
        ("  b: {models: gpt-4o}", "6: agents.b.models: write a list"),
        ("  b:\n    models: [*]", 'put a value that starts with * in quotes: "*"'),
        ("  b:\n\tmodels: []", "7: invalid YAML: found character '\\t' that cannot start any token; indent"),
        ("  b: {level: root}", "6: agents.b.level: should be 'read_only', 'execution' or 'admin'"),
        (f"  b: {{key: {SECRET}}}", "6: agents.b.key: an agent's key is sg-"),
        (f"  b: {{key:{SECRET}}}", "6: agents.b.(this key): unknown key"),
        ("  b: {level:read_only}", "a space between a key and its value"),
        ("  b: {level：read_only}", "an ASCII colon"),
        ("drain:\u00a05s\nlimits: []", "a no-break space"),
        ("limit:", "6: limit: unknown key"),
        ("limits: [{per: user}]", "6: limits[0]: give `requests`, `tokens` or `concurrent`"),
        ("limits: [{per: tool, tokens: 5/s}]", "a tool uses no tokens"),
        ("limits: [{per: model, only: {access: write}, concurrent: 1}]", "both a model and a tool"),
        ("limits: [{requests: 1/s, tokens: 5/s, burst: 2}]", "it is the size of one bucket"),
        ("limits: [{requests: 1/s, unless: {}}]", "name something here"),
        ("limits: [{requests: 1/s, only: {tools: a}}]", "did you mean `tool`?"),
        ("budgets: [{per: user}]", "give `daily`, `monthly` or both"),
        ("budgets: [{daily: $20}]", "without a currency"),
        ("budgets: [{per: user, only: {agent: a}, daily: 1}]", "add agent to `per`"),
        ("  b: {budget: {daily: 1, downgrade: {at: 80, to: m}}}", "such as 0.8 or 80%"),
        ("spend: {time_zone: UTC+8}", "such as UTC or Asia/Shanghai"),
        (f"state: {{redis: 'redis://:{SECRET}/x@host'}}", "6: state.redis: write redis://"),
        ("state: {redis: 'redis+sentinel://a,b'}", "redis+sentinel://host,host/master-name"),
        ("state: {redis: 'redis://a', tls: {ca_file: ca.pem}}", "until `state.redis` starts with rediss"),
        (f"  b: {{key: {SECRET}", "invalid YAML"),
        ("  b: {key: sg-1}\n  c: {key: sg-1}", "7: agents.c.key: this key is also that of agents.b"),
        ("  b: {require_jwt: true}", "add a `jwt` section"),
        ("  客服: {}", "6: agents.客服: already set on line 5"),
        ("default_agent: nobody", "6: default_agent: there is no agent 'nobody'; choose from: 客服"),
        ("admin:\n  token: ${MISSING}", "7: admin.token: the environment variable MISSING is not set"),
        ("admin: {listen: 7070}", "this address is also that of listen"),
        ("drain: 30", "6: drain: write a duration above zero with its unit"),
        ("limits:\n  - {requests: 60}", "7: limits[0].requests: write a whole number and a period"),
        ("limits: [{per: [model, tool], requests: 1/s}]", "write two limits"),
        ("policy: {dir: a, opa: 'http://opa.example'}", "set only one of"),
        ("tools:\n  a.b: {}\n  c: {aliases: [a_b]}", "8: tools.c: its name, that name with underscores, or"),
        ("tools:\n  a: {upstream: openai, request: GET /a}", "name one of the upstreams of kind `http`"),
        ("tools:\n  a.b: {upstream: crm}", "give both `upstream` and `request`"),
        ("tools:\n  a.b: {upstream: crm, statement: SELECT 1}", "this needs an `upstream` of kind `sql`"),
        ("tools:\n  a.b: {parameters: {id: {type: string}}}", "with `type: object` and `properties`"),
        (
            "tools:\n  a.b:\n    parameters:\n      properties: {a: {type: text}}",
            "9: tools.a.b.parameters.properties.a.type: not a valid",
        ),
        ("tools:\n  a.b: {returns: {pattern: '(?=a)'}}", "look-around and back-references are not supported"),
        (
            "tools:\n  a.b: {parameters: {properties: {a: {}}}, bind: {b: user}}",
            "add 'b' to the `properties`",
        ),
        (
            "tools:\n  a.b: {upstream: crm, request: GET /a, headers: {Host: h}}",
            "cannot be put in this header",
        ),
        ("tools:\n  a.b: {parameters: {properties: {a: {maximun: 5}}}}", "did you mean `maximum`?"),
        ("tools:\n  a.b: {parameters: {type: object, requried: [a]}}", "did you mean `required`?"),
        ("tools:\n  a.b: {cache: 1m}", "only a tool with `permission: read_only`"),
        ("tools:\n  a.b: {approvers: {roles: [boss]}}", "set `admin.audience`"),
        ("tools: {a.b: {}, a.b@1: {}, a.b@2: {}, a.b@3: {}}", "at most 3 versions"),
        (
            "admin: {audience: a}\njwt: {issuer: i, audience: a, jwks_url: 'http://a.example'}",
            "use another than",
        ),
        ("tools:\n  a: {upstream: crm, request: /a}", "7: tools.a.request: write a method and a path"),
        (
            "tools:\n  a: {upstream: crm, request: 'GET /{x}'}\n  b: {upstream: crm, request: 'GET /{y}/'}",
            "8: tools.b.request: this method and path is also that of tools.a",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_the_line_and_the_fix_but_no_secret(load, addition, message):
    with pytest.raises(ConfigError, match=r"^sidegate\.yaml:.*" + re.escape(message)) as caught:
        load(GOOD + addition)
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("crm:", "mcp:", "these are reserved"),
        ("http://crm", f"http://user:{SECRET}@crm", "no query and no credentials"),
        ("http://crm.example", "crm.example", "starts with http://"),
        ("http://crm.example", "http://localhost:7070/crm", "Sidegate's own address"),
        ("kind: http,", f"kind: http, auth: {{type: {SECRET}}},", "set `type` to bearer"),
        ("kind: http,", "kind: http, auth: {type: bearer, tokn: x},", "did you mean `token`?"),
    ],
)
def test_an_upstream_that_cannot_work_is_an_error(load, old, new, message):
    with pytest.raises(ConfigError, match=r"sidegate\.yaml:3: .*" + re.escape(message)) as caught:
        load(GOOD.replace(old, new))
    assert "canary" not in str(caught.value)


def test_another_encoding_is_named_as_the_cause(load):
    with pytest.raises(ConfigError, match=r"sidegate\.yaml:5: this is not UTF-8"):
        load(GOOD.encode("gbk"))


def test_likely_typos_are_warnings(load):
    warnings = load(GOOD + "  idle:\nroles: {operator: }\nusers: {u1: {roles: [opreator]}}").warnings
    assert [warning.split(": ")[1] for warning in warnings] == ["agents.idle", "users.u1.roles", "users"]


@pytest.mark.parametrize(
    ("routes", "warning"),
    [
        ("[{when: {agent: suport}}]", "routes.0: never matches: its `agent`"),
        ("[{when: {tenant: acme}}]", "routes.0: never matches: a tenant counts only"),
        ("[{when: {min_prompt_tokens: 9, max_prompt_tokens: 8}}]", "routes.0: never matches: `min_prompt"),
        ("[{max_tokens: 9}, {when: {task: faq}}]", "routes.1: never matches: an earlier rule"),
        ("[{when: {task: faq}}, {when: {task: [faq]}}]", "routes.1: never matches: an earlier rule"),
        ("[{split: {gpt-4o: 9, large: 1}, when: {agent: 客服}}]", "agent '客服' is not granted 'large'"),
    ],
)
def test_a_route_that_cannot_serve_its_calls_is_a_warning(load, routes, warning):
    start = GOOD + "  writer: {models: [large]}\nroutes: "
    [given] = load(start + routes).warnings
    assert warning in given.replace("[", ".").replace("]", "")
    assert load(start + "[{when: {agent: writer}, model: large}, {when: {api: embed}}, {}]").warnings == []


def test_without_a_file_the_providers_are_mounted_for_one_agent():
    config = loader.load(loader.Source(None, {"OPENAI_API_KEY": SECRET}, agent="demo")).config
    assert {name: each.url for name, each in config.upstreams.items()} == {
        "openai": "https://api.openai.com/v1",
        "anthropic": "https://api.anthropic.com",
        "gemini": "https://generativelanguage.googleapis.com",
    }
    assert (config.default_agent, config.agents["demo"].models, config.secrets()) == ("demo", ["*"], [SECRET])


def test_a_base_url_that_already_points_at_the_sidecar_is_not_followed():
    config = loader.load(loader.Source(None, {"OPENAI_BASE_URL": "http://127.0.0.1:7070/openai"})).config
    assert config.upstreams["openai"].url == "https://api.openai.com/v1"


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ("sensitive: [pasword], parameters: {properties: {password: {}}}", "did you mean `password`?"),
        ("parameters: {properties: {id: {}}, required: [idd]}", "did you mean `id`?"),
        ("parameters: {properties: {a: {enum: [x, y], default: z}}}", "its default would be refused"),
        ("requires_confirmation: true", "nobody can approve"),
    ],
)
def test_a_probable_typo_in_a_tool_is_warned_of(load, settings, warning):
    (given,) = load(f"{GOOD}tools:\n  crm.a: {{{settings}}}").warnings
    assert warning in given

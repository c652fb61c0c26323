"""A typo in a protective key is an error that names its fix, or a warning where it only refuses more.

The typos that protect all the same are in `tests/e2e/test_name_typos.py`.
"""

import re
import typing

import pytest
import yaml
from pydantic import SecretStr

from proxy.config import loader, overlay
from proxy.config.document import ConfigError
from proxy.config.schema import Config
from proxy.config.section import Section
from proxy.config.validation import denials, name_rules
from proxy.detection import sensitive
from proxy.tools.secret_members import marks_in
from tests.support.sidecar import merged

BASE = yaml.safe_load("""
admin: {token: made-up}
upstreams:
  openai: {kind: openai, url: "http://models.example"}
  crm: {kind: http, url: "http://crm.example"}
  files: {kind: mcp, url: "http://files.example"}
roles: {default: {level: execution}, intern: {}, clerk: {}}
agents: {support: {models: ["*"], tools: ["*"], trust_user: true}}
tools:
  crm.refund: {upstream: crm, request: "POST /{tenant_id}/refund"}
  crm.delete: {upstream: crm, request: POST /delete}
  files.remove: {upstream: files}
""")

# Keys that take text and have no entry in `name_rules.all_rules()`, by why they need none.
CHECKED_BY_THEIR_TYPE_OR_AGAINST_A_LIST = """
    Price.per_image
    Config.default_agent Config.upstreams Config.models Config.agents Config.tools Config.schemas
    Config.totals Pins.exempt Config.public_url Upstream.public_url
    State.namespace Policy.opa Jwt.jwks_url HeaderAuth.name HmacAuth.header HmacAuth.timestamp_header
    Upstream.url Upstream.env Upstream.barred Upstream.api_version Model.upstream Model.id Model.fallback
    Deployment.upstream Deployment.id CallerAuth.keys_from
    AwsAuth.region AwsAuth.service AzureAuth.scope QueryAuth.name
    Profile.like Profile.tool_name_characters Profile.tool_name_first_characters
    When.findings Route.name Route.model Route.split Route.fallback Role.reveal Downgrade.to Analyzer.url
    Redaction.to_caller Redaction.tool_results Redaction.to_upstream Redaction.tool_arguments Redaction.kinds
    Screening.sensitive Search.collections FlowStep.id FlowStep.tool FlowStep.next FlowStep.otherwise
    FlowStep.output RunDowngrade.to Run.model Agent.default_model Agent.simple_model Tool.aliases Tool.version
    Tool.parameters Tool.returns Tool.upstream Tool.context Webhook.url Memory.shared Knowledge.embedding
    Knowledge.url Spend.time_zone Tool.data_labels Tool.refuse_labels Upstream.refuse_labels
    FlowStep.delegate Knowledge.collections Collection.data_labels Agent.delegates_to
    Config.guardrails Guardrail.upstream Guardrail.model Guardrail.url Guardrail.agents Guardrail.refuse
"""
SECRETS = """
    OAuthClientAuth.client_secret OAuthExchangeAuth.client_secret UserAuth.client_secret
    BrowserSignIn.client_secret
    Admin.token Agent.key Jwt.secret State.redis State.sentinel_password Stream.redis Stream.sentinel_password
    Audit.key Audit.previous_keys Policy.token BearerAuth.token BasicAuth.password HeaderAuth.value
    HmacAuth.secret Upstream.api_key Redaction.key Webhook.secret Guardrail.secret
    AwsAuth.access_key_id AwsAuth.secret_access_key AwsAuth.session_token QueryAuth.value State.key
"""
A_TYPO_LEAVES_THE_VALUE_MASKED = "AllowList.values AllowList.patterns"
PROTECT_NOTHING = """
    OAuthClientAuth.token_url OAuthExchangeAuth.token_url OAuthClientAuth.scope OAuthExchangeAuth.scope
    OAuthClientAuth.client_id OAuthExchangeAuth.client_id OAuthClientAuth.key_id OAuthExchangeAuth.key_id
    OAuthClientAuth.audience OAuthExchangeAuth.audience OAuthClientAuth.resource OAuthExchangeAuth.resource
    OAuthClientAuth.parameters OAuthExchangeAuth.parameters
    UserAuth.issuer UserAuth.authorization_url UserAuth.token_url UserAuth.revocation_url UserAuth.client_id
    UserAuth.scope UserAuth.resource UserAuth.authorization_parameters BrowserSignIn.client_id
    BrowserSignIn.scope
    Jwt.scope Agent.client_ids
    BasicAuth.username Upstream.command Upstream.environment Upstream.wsdl FlowStep.model FlowStep.arguments
    FlowStep.branch FlowStep.cases FlowStep.confirm FlowStep.answer Run.instructions Run.constraints
    Publish.exchange Publish.routing_key Publish.stream Tool.description Tool.query Tool.headers Tool.body
    FlowStep.message Run.description Tool.brackets Tool.statement Tool.operation
"""


def types_in(annotation):
    yield annotation
    if typing.get_origin(annotation) is not typing.Literal:
        for argument in typing.get_args(annotation):
            yield from types_in(argument)


def text_keys(section):
    for key, field in section.model_fields.items():
        for each in types_in(field.annotation):
            if each in (str, SecretStr):
                yield f"{section.__name__}.{key}"
            elif isinstance(each, type) and issubclass(each, Section):
                yield from text_keys(each)


def test_every_key_that_takes_text_is_classed():
    """If a typo in your new key would weaken a protection, give it a rule. Otherwise list it above."""
    ruled = [f"{section.__name__}.{key}" for section, keys in name_rules.all_rules().items() for key in keys]
    lists = (
        CHECKED_BY_THEIR_TYPE_OR_AGAINST_A_LIST,
        SECRETS,
        A_TYPO_LEAVES_THE_VALUE_MASKED,
        PROTECT_NOTHING,
    )
    classed, keys = [*ruled, *" ".join(lists).split()], set(text_keys(Config))
    assert not keys - set(classed), "Give each of these keys an entry in NAME_RULES, or list it in this file."
    assert sorted(classed) == sorted(keys)


@pytest.fixture
def load(tmp_path):
    def load_with(change, name=None):
        """Loads a configuration with this change, which is YAML in which `NAME` stands for the name."""
        given = yaml.load(change, yaml.SafeLoader)
        text = yaml.safe_dump(merged(BASE, given), allow_unicode=True, sort_keys=False)
        text = text.replace("NAME", yaml.safe_dump(name, default_style='"', width=999).strip())
        return loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=text.encode()))

    return load_with


def limit(dimension, key="only"):
    return f"limits: [{{requests: 1/s, {key}: {{{dimension}: NAME}}}}]"


def route(condition):
    return f"routes: [{{max_tokens: 9, when: {{{condition}: NAME}}}}]"


WITHOUT_SPACES = [
    "agents: {support: {deny_tools: [NAME]}}",
    "tools: {crm.refund: {sensitive: [NAME]}}",
    "tools: {crm.refund: {bind: {NAME: tenant}}}",
    "tools: {crm.refund: {context: [NAME]}}",
    "tools: {crm.refund: {aliases: [NAME]}}",
    "tools: {NAME: {outbound: true}}",
    "models: {m: {upstream: openai, drop: [NAME]}}",
    "redaction: {to_upstream: [NAME]}",
    "redaction: {analyzer: {url: 'http://a.example', entities: {NAME: name}}}",
    "upstreams: {crm: {barred: [NAME]}}",
    "screening: {sensitive: [NAME]}",
    "users: {ada: {roles: [NAME]}}",
    "routes: [{model: m, when: {findings: [card], task: NAME}}]\nmodels: {m: {upstream: openai}}",
    *map(limit, ("agent", "model", "tool", "upstream")),
    *map(route, ("agent", "model", "tenant")),
]
WITH_SPACES = [
    "tools: {crm.refund: {result_fields: {NAME: hide}}}",
    "roles: {NAME: {}}",
    "users: {NAME: {roles: [intern]}}",
    "jwt: {issuer: i, audience: a, jwks_url: 'http://a.example', tenant_claim: NAME}",
    "budgets: [{per: tenant, daily: 1, only: {tenant: NAME}}]",
    *map(limit, ("tenant", "user", "session")),
    limit("user", "unless"),
    *map(route, ("task", "intent")),
]
SEVERAL = [f"{{0}}{mark}{{1}}" for mark in (", ", ",", "; ", "，", "、", "；", "\n")]
ONE = [
    "“{0}”",
    "‘{0}’",
    "「{0}」",
    "'{0}'",
    "`{0}`",
    " {0}",
    "{0} ",
    "{0}\u3000",
    "{0}\u200b",
    "[{0}]",
    "- {0}",
]


@pytest.mark.parametrize("change", WITHOUT_SPACES + WITH_SPACES)
def test_a_typo_that_would_protect_nothing_is_an_error(load, change):
    names = ("card", "phone") if re.search("to_upstream|barred|screening", change) else ("intern", "clerk")
    load(change, "guest" if change.startswith("roles") else names[0])
    for typo in [*SEVERAL, *ONE, *["{0} {1}"] * (change in WITHOUT_SPACES)]:
        with pytest.raises(ConfigError, match=r"sidegate\.yaml:\d+: "):
            load(change, typo.format(*names))


@pytest.mark.parametrize(
    "change",
    [
        "agents: {support: {tools: [NAME]}}",
        "agents: {support: {models: [NAME]}}",
        "agents: {support: {roles: [NAME]}}",
        "tools: {crm.refund: {roles: [NAME]}}",
        "tools: {crm.refund: {result_fields: {a: {action: hide, reveal_to: [NAME]}}}}",
        "audit: {readers: [NAME]}",
        "audit: {claims: [NAME]}",
    ],
)
def test_a_typo_that_only_refuses_more_is_a_warning(load, change):
    assert load(change, "intern").warnings == []
    for typo in ("intern, clerk", "intern clerk", "'intern'", "intern "):
        assert load(change, typo).warnings, typo


DENY = "agents: {support: {deny_tools: [NAME]}}"
ARGUMENT = "tools: {crm.refund: {parameters: {properties: {a: %s}}}}"
RETURNED = "tools: {crm.refund: {result_fields: {NAME: hide}, returns: {properties: {salary: {}}}}}"
WORDS = "redaction: {kinds: {project: {words: [NAME]}}}"
PATTERNS = "redaction: {kinds: {staff: {patterns: [NAME]}}}"


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (DENY, "crm.refund, crm.delete", "deny_tools[0]: a comma or a semicolon does not separate names"),
        (DENY, "crm.refund crm.delete", "deny_tools[0]: a space does not separate names; write each as"),
        (DENY, "crm.refund|crm.delete", "a bar does not separate"),
        (DENY, "crm。refund", "write it in ASCII"),
        (DENY, "ｃｒｍ.refund", "write it in ASCII"),
        *(
            (DENY, each, "only * is special")
            for each in ("crm\\..*", "^crm", "crm.", "crm.refund()", "crm.?")
        ),
        ("agents: {support: {deny_tools: NAME}}", "crm.refund", "write a list"),
        ("agents: {support: {tools: ['*', NAME]}}", "!crm.refund", "put the name in `deny_tools`"),
        (WITH_SPACES[0], "“salary”", "a quotation mark is part of it"),
        (WITH_SPACES[0], "salary, bonus", "write each as an entry of its own"),
        (WITH_SPACES[0], "员工。工资", "an ASCII dot"),
        *((WITH_SPACES[0], each, "does not separate names") for each in ("salary/bonus", "salary & bonus")),
        *((WITH_SPACES[0], each, "are part of it") for each in ("<salary>", "工资：", "salary\u200d")),
        (WITH_SPACES[0], "staff.0.salary", "leave the position out"),
        (WITHOUT_SPACES[1], "pin/puk", "does not separate names"),
        (ARGUMENT % "{NAME: true}", "write_only", "did you mean `writeOnly`?"),
        ("tools: {crm.refund: {sensitive: [NAME]}}", "user.password", "write its last part alone"),
        ("tools: {crm.refund: {bind: {NAME: tenant}}}", "tenantId", "the argument is spelt `tenant_id`"),
        ("tools: {crm.refund: {untrusted: }}", None, "untrusted: with nothing after it, this would be off"),
        ("users: {ada: {roles: [NAME]}}", "Intern", "the role is spelt `intern`"),
        ("users: {ada: {tenant: NAME}}", "acme ", "starts or ends with a space"),
        (WITHOUT_SPACES[8], "person", "Presidio spells it `PERSON`"),
        *((WORDS, each, "only as a whole") for each in ("Apollo, Zeus", "阿波罗、宙斯", "Apollo\nZeus")),
        (WORDS, "“Apollo”", "curly quotes"),
        (PATTERNS, "“EMP-\\d+”", "curly quotes"),
        (PATTERNS, "EMP-\\d+\n", "a line break"),
        (PATTERNS, 'r"EMP-\\d+"', "Python's r"),
        (PATTERNS, "EMP-\\d｛6｝", "full-width bracket"),
    ],
)
def test_the_error_names_the_cause_and_the_fix(load, change, name, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(change, name)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        *((DENY, each) for each in ("CRM.refund", "crm_refund", "crm.*", "*.drop_*", "remove", "web_search")),
        *((DENY, each) for each in ("files.write", "files.resource:a://b?c=[d]", "crm.passthrough", "json")),
        (DENY + "\ntools: {files.remove: {remote_name: NAME}}", "remove all"),
        ("users: {NAME: {tenant: 'Acme, Inc.'}}", "auth0|5f7c"),
        ("users: {NAME: {}}", "张\u3000三👩\u200d💻"),
        ("roles: {NAME: {}}\ntools: {crm.refund: {roles: [NAME]}}", "CN=Domain Admins,OU=Groups,DC=corp"),
        ("tools: {crm.refund: {roles: [NAME]}}", "Domain Admins"),
        (limit("tenant"), "Acme Corp"),
        *((RETURNED, each) for each in ("工资（元）", "Salary", "dc:title", "2024.salary", "bonus")),
        *((ARGUMENT % "{format: NAME}", each) for each in ("email", "int64", "idn-hostname", "Password")),
        ("redaction: {to_upstream: [phone]}\nagents: {support: {redaction: {NAME: []}}}", "to_upstream"),
        ("tools: {crm.refund: {sensitive: [NAME], parameters: {properties: {NAME: {}}}}}", "card.number"),
        *((WORDS, each) for each in ("Acme, Inc.", "Project Apollo", "10,000 Maniacs")),
    ],
)
def test_an_odd_name_that_is_meant_loads_without_a_warning(load, change, name):
    assert load(change, name).warnings == []


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("crm.refnud", "crm.refund"),
        ("refund", "crm.refund"),
        ("crm-refund", "crm.refund"),
        ("mcp__crm__delete", "crm.delete"),
        ("crn.del*", "crm.delete"),
        ("files.remov", "files.remove"),
        ("crm", "crm.*"),
    ],
)
def test_a_denial_that_matches_nothing_suggests_the_nearest_name(load, name, nearest):
    (warning,) = load(DENY, name).warnings
    assert f"deny_tools[0]: {name!r} matches no known tool; the nearest is `{nearest}`" in warning


@pytest.mark.parametrize("typo", ["files.wirte", "files_wirte", "files.write:"])
def test_a_denial_on_an_mcp_server_is_checked_against_its_list(load, typo):
    others = "files.READ, files_read, files.remove, files_a_b-330fe17ba7, 'files.prompt:a'"
    config = load(f"agents: {{support: {{deny_tools: [NAME, {others}]}}}}", typo).config
    (warning,) = denials.unlisted(config, "files", ["read", "write"])
    assert re.search(rf"'{typo}'.*the nearest is 'files\.write'", warning)


def test_a_secret_whose_name_or_mark_is_spelt_another_way_is_hidden():
    marked = marks_in({"properties": {"word": {"format": "Password"}}}, {}).with_secret(["maidenName"])
    hidden = sensitive.for_record({"maiden_name": "Byron", "word": "sesame", "name": "Ada"}, *marked)
    assert hidden == {"maiden_name": "[redacted]", "word": "[redacted]", "name": "Ada"}


@pytest.mark.parametrize(
    ("change", "name", "message"),
    [
        (limit("agent"), "suport", "the nearest is `support`"),
        (limit("model") + "\nmodels: {smart: {upstream: openai, id: NAME}}", "gpt-9", "its name, `smart`"),
        ("tools: {crm.refund: {roles: [NAME]}}", "Clerk", "did you mean `clerk`?"),
        (WITH_SPACES[0], "salary bonus", "each word is taken for a field"),
        (RETURNED, "salery", "did you mean `salary`?"),
        (RETURNED, "data.salary", "without Sidegate's envelope"),
        (ARGUMENT % "{format: NAME}", "emial", "did you mean `email`?"),
        (
            "redaction: {to_upstream: [phone]}\nagents: {support: {redaction: {NAME: []}}}",
            "to_caller",
            "`to_upstream` does not hold for this agent",
        ),
    ],
)
def test_a_name_that_is_probably_wrong_is_a_warning(load, change, name, message):
    (warning,) = load(change, name).warnings
    assert message in warning


def test_a_tool_that_an_earlier_release_registered_with_a_typo_is_disabled(load):
    stored = overlay.Change("crm.staff", {"result_fields": {"salary, bonus": {"action": "hide"}}}, "")
    config, (warning,) = overlay.apply(load("{}").config, [stored])
    assert (config.tools["crm.staff"].enabled, "does not separate names" in warning) == (False, True)

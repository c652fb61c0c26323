"""Which totals a call counts toward, and the keys with which nothing would be counted or remembered."""

import pytest
import yaml

from adapters import json_text
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.identity.caller import User
from proxy.policy.inputs import Action
from proxy.policy.totals import InvalidAmount, Totals, as_input
from proxy.tools.catalog import Catalog
from tests.support.sidecar import merged

BASE = yaml.safe_load("""
upstreams: {crm: {kind: http, url: "http://crm.example"}}
agents: {support: {tools: ["crm.*"]}}
tools:
  crm.refund:
    upstream: crm
    request: POST /refund
    aliases: [refund]
    parameters:
      type: object
      properties:
        amount: {type: number}
        fee: {type: number, default: 2.5}
        items: {type: array, items: {type: object, properties: {price: {}}}}
    returns: {type: object, properties: {id: {}}}
  crm.note: {upstream: crm, request: POST /note, parameters: {type: object, properties: {text: {}}}}
""")


@pytest.fixture
def load(tmp_path):
    def load_with(change):
        text = yaml.safe_dump(merged(BASE, yaml.safe_load(change)))
        return loader.load(loader.Source(tmp_path / "sidegate.yaml", {}, content=text.encode())).config

    return load_with


def charges(config, tool, arguments="{}", user=None, session=None, stage="execute"):
    catalog = Catalog(config, {})
    action = Action.of_tool(catalog.named(tool), stage, json_text.parse_object(arguments.encode()))
    return Totals(config.totals, catalog).charges("support", user or User(), session, action)


@pytest.mark.parametrize(
    ("path", "tool", "arguments", "seen"),
    [
        ("amount", "crm.refund", '{"amount": "19.90"}', 19.9),
        ("amount", "refund", '{"amount": 1e2}', 100),
        ("amount", "crm_refund", '{"amount": 1e-30}', 1e-18),
        ("amount", "crm.refund", '{"amount": 500.000000000000000001}', 500.00000000000006),
        ("amount", "crm.note", "{}", 0),
        ("fee", "crm.refund", "{}", 2.5),
        ("items.price", "crm.refund", '{"items": [{"price": 0.1}, {"price": 0.2}]}', 0.3),
        ("items.price", "crm.refund", '{"items": [{"price": 900}, {"price": -800}]}', None),
        ("items.price", "crm.refund", '{"items": [{"price": 1}, {}]}', None),
        ("amount", "crm.refund", "{}", None),
        ("amount", "crm.refund", '{"amount": "１００"}', None),
        ("amount", "crm.refund", '{"amount": "1,000"}', None),
    ],
)
def test_the_amount_of_a_call(load, path, tool, arguments, seen):
    config = load(f"totals: {{spent: {{only: {{tool: 'crm.*'}}, sum: {path}}}}}")
    if seen is None:
        with pytest.raises(InvalidAmount, match=path):
            charges(config, tool, arguments)
    else:
        found = charges(config, tool, arguments)
        assert as_input(found, [each.amount for each in found]) == {"spent": seen}


@pytest.mark.parametrize(
    ("tool", "stage", "seconds"),
    [("crm.note", "propose", 600), ("crm.note", "execute", 86400), ("run_by_the_product", "propose", 86400)],
)
def test_only_a_proposal_whose_execution_would_be_seen_expires_early(load, tool, stage, seconds):
    (charge,) = charges(load("totals: {calls: {}}"), tool, stage=stage)
    assert charge.expiry_at(0) == seconds * 1000


def test_a_user_is_counted_within_a_trusted_tenant_and_across_sessions(load):
    config = load("totals: {calls: {per: [user]}}")
    callers = [
        (User("ida"), "a"),
        (User("ida", tenant="claimed"), "b"),
        (User("ida", tenant="acme", trusted_tenant="acme"), "a"),
        (User("bo"), "a"),
    ]
    counters = [
        charges(config, "crm.note", user=user, session=session)[0].counter for user, session in callers
    ]
    assert [counters.index(each) for each in counters] == [0, 0, 2, 3]
    assert charges(config, "crm.note", stage="offer") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("totals: {t: {only: {tool: crm.refnud}}}", "did you mean `crm.refund`"),
        ("totals: {t: {only: {tool: crm.refund}, sum: amuont}}", "amount"),
        ("totals: {t: {only: {tool: crm.refund}, sum: items.prize}}", "price"),
        ("totals: {t: {per: [model], sum: amount}}", "no arguments"),
        ("totals: {t: {window: 401d}}", "400d"),
        ("tools: {crm.refund: {remember: {arguments: [amuont]}}}", "amount"),
        ("tools: {crm.refund: {remember: {result: [di]}}}", "`returns` has"),
        ("tools: {crm.refund: {remember: {}}}", "give `arguments`"),
        ("tools: {own: {remember: {arguments: [a]}}}", "only a tool with an `upstream`"),
        ("{policy: {history: false}, tools: {crm.note: {remember: {arguments: [text]}}}}", "policy.history"),
    ],
)
def test_a_key_that_would_do_nothing_is_an_error(load, change, message):
    with pytest.raises(ConfigError, match=message):
        load(change)

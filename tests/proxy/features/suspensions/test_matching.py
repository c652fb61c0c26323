"""The names under which a suspension finds its callers, tools and models."""

import pytest

from proxy.config.schema import Config
from proxy.core.caller import Caller
from proxy.features.suspensions.matching import Matcher, Model, caller_names
from proxy.features.suspensions.suspension import Suspension, Target
from proxy.identity.caller import ClientContext, User
from proxy.identity.issued_key import IssuedKey
from proxy.tools.catalog import Catalog

CONFIG = Config.model_validate(
    {
        "upstreams": {
            "east": {"kind": "openai", "url": "http://127.0.0.1:1"},
            "west": {"kind": "openai", "url": "http://127.0.0.1:2"},
            "files": {"kind": "mcp", "url": "http://127.0.0.1:3"},
        },
        "models": {
            "pool": {"deployments": [{"upstream": "east", "id": "e-1"}, {"upstream": "west", "id": "w-1"}]}
        },
        "tools": {
            "crm.refund": {"aliases": ["give_back"], "version": "1"},
            "crm.refund@2": {},
            "erase": {"upstream": "files", "remote_name": "rm"},
            "wipe": {"upstream": "files", "remote_name": "rm"},
        },
    }
)
CATALOG = Catalog(CONFIG, {"files": {"read": {}}})
ANN = Caller("support", User("Ann", "acme"), ClientContext(session="one"))


def stops(caller=ANN, models=(), tools=(), expires_at=None, **target):
    matcher = Matcher(
        [Suspension("sus", Target(**target), "", "", 0, expires_at)], CONFIG, CATALOG, lambda: 50
    )
    return matcher.find(caller_names(caller), models, list(map(CATALOG.named, tools))) is not None


@pytest.mark.parametrize(
    ("suspended", "stopped", "spared"),
    [
        (
            "crm.refund",
            "crm_refund give_back crm.refund@2 crm_refund__v2 CRM.Refund mcp__sidegate__crm_refund",
            "refund crm.refunds",
        ),
        ("crm.refund@2", "crm.refund@2 crm_refund__v2", "crm.refund crm.refund@1"),
        ("crm.refund@1", "crm.refund give_back", "crm.refund@2"),
        ("files.read", "files_read read mcp__files__read mcp_files_read", "files.write"),
        ("erase", "files.rm rm wipe", "files.read"),
        ("files.*", "files.anything read erase", "crm.refund"),
        ("stock", "stock mcp__shop__stock", "check_stock"),
    ],
)
def test_a_tool_is_found_under_each_of_its_names(suspended, stopped, spared):
    found = [each for each in f"{stopped} {spared}".split() if stops(tools=[each], tool=suspended)]
    assert found == stopped.split()


@pytest.mark.parametrize(
    ("suspended", "model", "is_stopped"),
    [
        ("pool", Model("w-1", "w-1", "west"), True),
        ("pool", Model("w-1", "w-1", "east"), False),
        ("e-1", Model("pool", "e-1", "east"), True),
        ("e-1", Model("pool", "w-1", "west"), False),
        ("Flash", Model("models/flash", "models/flash", "east"), True),
        ("gpt-4*", Model("smart", "gpt-4o", "east"), True),
        ("gpt-4", Model("gpt-4o", "gpt-4o", "east"), False),
    ],
)
def test_a_model_is_found_by_its_name_its_id_or_its_deployment(suspended, model, is_stopped):
    assert stops(models=[model], model=suspended) == is_stopped


def test_every_member_must_match():
    whole = {"agent": "support", "user": "ann", "tenant": "acme", "session": "one", "tool": "stock"}
    assert stops(tools=["stock"], **whole)
    assert [each for each in whole if stops(tools=["stock"], **whole | {each: "another"})] == []
    assert not stops(**whole)
    assert not stops(tools=["stock"], expires_at=50, **whole)


def test_an_agent_takes_along_what_it_delegated_but_not_its_delegator():
    middle = IssuedKey("b", "research", delegator="support")
    last = IssuedKey("c", "search", delegator="research", parent=middle)
    research, search = (Caller(key.agent, User(), ClientContext(issued_key=key)) for key in (middle, last))
    assert [stops(search, agent=each) for each in ("support", "research", "search")] == [True] * 3
    assert not stops(research, agent="search")

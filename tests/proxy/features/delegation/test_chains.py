"""No chain of delegations gains a grant or outspends its root.

Random chains pass the whole pipeline, with the stock policy and the real stores. What is expected of them is
worked out from what each agent may do on its own, and from what the provider has served.
DELEGATION_SEEDS=50 tries that many seeds.
"""

import asyncio
import os
import random
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase

import pytest
import yaml

from adapters import json_text
from proxy.apps import subrequests
from proxy.config.loader import Source
from proxy.config.sections.identity import LEVELS
from proxy.core.inbound import Principal, Subrequest, UsageTotals
from proxy.features.quotas import chains, key_budgets
from proxy.identity.caller import ClientContext
from proxy.identity.delegation import MAX_DEPTH
from proxy.policy.agent_input import AgentInputs
from proxy.server.sidecar import Sidecar
from tests.support.redis_servers import Redis

pytestmark = pytest.mark.anyio
AGENTS = ("ann", "bob", "cat", "dan", "eve", "fay")
TOOLS = {f"{area}.{verb}": level for area in ("crm", "hr") for verb, level in zip("abc", LEVELS, strict=True)}
MODELS = ("big-1", "big-2", "small-1")
TOOL_PATTERNS = ("*", "*", "crm.*", "hr.*", "*.a", "*.b", *TOOLS)
MODEL_PATTERNS = ("*", "*", "big-*", "*-1", *MODELS)
SEEDS = range(1, 1 + int(os.environ.get("DELEGATION_SEEDS", "1")))
COST = Decimal("0.004")
"""The cost of each call, in which the mock writes the four tokens that the call may."""


@dataclass(eq=False)
class Link:
    """A root agent or a delegated key, with the terms that were asked for and the links above it."""

    principal: Principal
    terms: dict
    above: tuple["Link", ...] = ()

    @property
    def path(self):
        return (*self.above, self)


def random_grants(chance):
    return {
        "models": chance.sample(MODEL_PATTERNS, 2),
        "tools": chance.sample(TOOL_PATTERNS, 4),
        "deny_tools": chance.sample(TOOL_PATTERNS[4:], chance.randrange(2)),
        "level": chance.choices(LEVELS, (1, 3, 5))[0],
    }


def random_terms(chance):
    return {name: each for name, each in random_grants(chance).items() if chance.random() < 0.3}


def random_amount(chance, most_calls):
    return str(COST * chance.randrange(1, most_calls) + COST / 4 * chance.randrange(4))


@asynccontextmanager
async def serving(folder, url, agents, **sections):
    config = {
        "upstreams": {"openai": {"kind": "openai", "url": f"{url}/v1"}, "api": {"kind": "http", "url": url}},
        "models": {name: {"upstream": "openai", "price": {"input": 0, "output": 1000}} for name in MODELS},
        "tools": {
            name: {"upstream": "api", "request": f"POST /{name}", "permission": level}
            for name, level in TOOLS.items()
        },
        "agents": {
            name: each | {"key": f"sg-{name}-key", "delegates_to": list(AGENTS)}
            for name, each in agents.items()
        },
        "idempotency": {"duplicate_window": "0s"},
    }
    (file := folder / "sidegate.yaml").write_text(yaml.safe_dump(config | sections))
    async with Sidecar(Source(file, {}), is_serving=False) as sidecar:
        yield sidecar.host


def root(agent):
    return Link(
        Principal(agent, "ida", None, ClientContext(f"sg-{agent}-key", user="ida"), UsageTotals()), {}
    )


async def grown(host, chance, roots, count, make_terms):
    """Returns the roots, with `count` keys that were each delegated by a random earlier link."""
    links = list(roots)
    for _ in range(count):
        parent = chance.choice([each for each in links[-8:] if len(each.above) < MAX_DEPTH] or roots)
        terms = {"agent": chance.choice(AGENTS)} | make_terms()
        links.append(Link(await subrequests.delegate(host, parent.principal, terms), terms, parent.path))
    return links


async def ask(host, link, model, text="Hi"):
    body = {"model": model, "max_tokens": 4, "messages": [{"role": "user", "content": text}]}
    return await subrequests.ask_model(host, link.principal, "/chat/completions", body)


async def reached_by(host, link):
    """Returns the models and the tools whose upstream serves this link."""
    calls = (Subrequest(link.principal, "POST", f"/tools/{each}", json_text.dump({})) for each in TOOLS)
    replies = [await ask(host, link, each) for each in MODELS]
    replies += [await subrequests.send(host, each) for each in calls]
    assert {each.error.code for each in replies if each.error} <= {"DENIED"}
    return {name for name, reply in zip([*MODELS, *TOOLS], replies, strict=True) if reply.error is None}


def left_by(terms):
    def matches(name, member, default):
        return any(fnmatchcase(name, each) for each in terms.get(member, default))

    level = LEVELS.index(terms.get("level", "admin"))
    return {each for each in MODELS if matches(each, "models", ["*"])} | {
        name
        for name, needed in TOOLS.items()
        if matches(name, "tools", ["*"])
        and not matches(name, "deny_tools", [])
        and LEVELS.index(needed) <= level
    }


async def check_grants(folder, upstream, seed):
    chance = random.Random(seed)
    async with serving(folder, upstream.url, {name: random_grants(chance) for name in AGENTS}) as host:
        roots = [root(each) for each in AGENTS]
        alone = {each.principal.agent: await reached_by(host, each) for each in roots}
        links, kept = await grown(host, chance, roots, 30, lambda: random_terms(chance)), 0
        for link in links[len(roots) :]:
            shared = set.intersection(*(alone[x.principal.agent] & left_by(x.terms) for x in link.path))
            reached = await reached_by(host, link)
            assert reached <= shared, "a chain has gained a grant"
            assert reached == shared
            kept += len(reached)
        assert kept


async def check_spend(folder, upstream, seed, **sections):
    chance = random.Random(seed)
    budgets = {name: random_amount(chance, 40) for name in AGENTS}
    agents = {name: {"models": ["*"], "budget": {"daily": each}} for name, each in budgets.items()}

    def terms():
        amount = random_amount(chance, 12)
        return chance.choice([{}, {"budget": amount}, {"budget": {"daily": amount}}, {"budget": 1000}])

    async with serving(folder, upstream.url, agents, **sections) as host:
        links = await grown(host, chance, [root(each) for each in AGENTS[:3]], 16, terms)
        for _ in range(4):
            callers = chance.choices(range(len(links)), k=24)
            replies = await asyncio.gather(*(ask(host, links[x], "big-1", str(x)) for x in callers))
            assert {x.error.code for x in replies if x.error} <= {"BUDGET_EXHAUSTED", "RATE_LIMITED"}
        served = [links[int(each.json["messages"][0]["content"])] for each in upstream.received]
        assert any(each.above for each in served)
        keys = [each for each in links if each.above]
        listed = await host.plan.accounts.spent_by([each.principal.context.issued_key for each in keys])
        for link in links:
            left = dict(amounts_left(link, served, budgets))
            assert min(left.values()) >= 0, f"a chain has outspent {min(left, key=left.get)}"
        assert [Decimal(each["total"]) for each in listed] == [spent_below(each, served) for each in keys]
        for link in links:  # A budget must refuse exactly when it has no room for one more call.
            has_room = all(amount >= COST for _, amount in amounts_left(link, served, budgets))
            assert ((await ask(host, link, "big-1")).error is None) == has_room
            served += [link] * has_room


def spent_below(key, served):
    return COST * sum(key in each.path for each in served)


def amounts_left(link, served, budgets):
    """Yields what is left of each budget above a link, given the links that the provider has served."""
    for each in link.path:
        agent, budget = each.principal.agent, each.terms.get("budget")
        calls = sum(any(x.principal.agent == agent for x in call.path) for call in served)
        yield f"the agent {agent}", Decimal(budgets[agent]) - calls * COST
        if budget:
            most = Decimal(budget["daily"] if isinstance(budget, dict) else budget)
            yield f"the key {each.principal.context.issued_key.id}", most - spent_below(each, served)


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_chain_gains_a_grant(tmp_path, upstream, seed):
    await check_grants(tmp_path, upstream, seed)


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_chain_outspends_what_is_above_it(tmp_path, upstream, seed):
    await check_spend(tmp_path, upstream, seed)


async def test_no_chain_outspends_what_is_above_it_in_redis(tmp_path, upstream):
    with Redis() as server:
        await check_spend(tmp_path, upstream, 3, state={"redis": server.url, "timeout": "20s"})


@pytest.mark.parametrize("lost", ["agent", "key"])
async def test_a_broken_intersection_is_found(tmp_path, upstream, monkeypatch, lost):
    def of(self, agent, key, whole=AgentInputs.of):
        given = whole(self, agent, key)
        return given | {"restrictions": [x for x in given.get("restrictions", []) if x["source"] != lost]}

    monkeypatch.setattr(AgentInputs, "of", of)
    with pytest.raises(AssertionError, match="gained a grant"):
        await check_grants(tmp_path, upstream, 1)


async def test_a_charge_that_misses_the_delegators_is_found(tmp_path, upstream, monkeypatch):
    def quota_of(key, day, who, of_agent, whole=chains.quota_of):
        quota = whole(key, day, who, of_agent)
        payer = of_agent(who).scope.payer
        own = (*payer.accounts, *(each for each in quota.scope.payer.accounts if key.id[:4] in each))
        return replace(quota, scope=replace(quota.scope, payer=payer._replace(accounts=own)))

    monkeypatch.setattr(chains, "quota_of", quota_of)
    with Redis() as server, pytest.raises(AssertionError, match="outspent the agent"):
        await check_spend(tmp_path, upstream, 1, state={"redis": server.url, "timeout": "20s"})


async def test_a_reservation_that_misses_the_keys_budgets_is_found(tmp_path, upstream, monkeypatch):
    monkeypatch.setattr(chains, "_accounts_of", lambda *x: key_budgets.accounts_of(*x)._replace(budgets=()))
    with pytest.raises(AssertionError, match="outspent the key"):
        await check_spend(tmp_path, upstream, 1)

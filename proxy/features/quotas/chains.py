"""Works out the counters of a call that is made with an issued key, which may have been delegated."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from cachetools import LRUCache, cached

from proxy.config.selectors import Who
from proxy.features.quotas import key_budgets
from proxy.features.quotas.reservations import MONEY, QuotaCounter
from proxy.features.quotas.rules import BillingScope, Quota, strictest
from proxy.identity.issued_key import IssuedKey

_accounts_of = cached(LRUCache(2048), key=lambda key, day: (key.id, day))(key_budgets.accounts_of)


def quota_of(key: IssuedKey, day: str, who: Who, of_agent: Callable[[Who], Quota]) -> Quota:
    """Returns the counters of each agent in the key's chain, and the budget of each key in it.

    A counter that several of them share is passed once, and the report has the call under its own agent.
    """
    quotas = [of_agent((agent, *who[1:])) for agent in dict.fromkeys(reversed(key.chain))]
    keys = [_accounts_of(each, day) for each in key.lineage()]
    budgets = _once_each(
        [*(each for quota in quotas for each in quota.scope.budgets), *(c for k in keys for c in k.budgets)]
    )
    accounts = [each for quota in quotas for each in quota.scope.payer.accounts]
    accounts += [each for of_key in keys for each in of_key.accounts]
    payer = quotas[0].scope.payer._replace(accounts=tuple(dict.fromkeys(accounts)))
    return replace(
        quotas[0],
        requests=_once_each(each for quota in quotas for each in quota.requests),
        sending=_once_each(each for quota in quotas for each in quota.sending),
        spending=_once_each(c for quota in quotas for c in quota.spending if c.measure != MONEY) + budgets,
        scope=BillingScope(payer, budgets),
    )


def _once_each(counters: Iterable[QuotaCounter]) -> tuple[QuotaCounter, ...]:
    by_key: dict[str, list[QuotaCounter]] = {}
    for counter in counters:
        by_key.setdefault(counter.key, []).append(counter)
    return tuple(strictest(same) if len(same) > 1 else same[0] for same in by_key.values())

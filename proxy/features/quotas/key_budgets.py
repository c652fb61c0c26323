"""The budgets of issued keys, and the accounts in which a key's spend is counted."""

import time
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ValidationError, model_validator

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.config.section import Money
from proxy.config.validation.advice import problems_in
from proxy.features.quotas.calendar import UNTIL, month_of
from proxy.features.quotas.config import Allowance
from proxy.features.quotas.reservations import MONEY, QuotaCounter
from proxy.features.quotas.rules import budget_counters
from proxy.identity.issued_key import IssuedKey

_KEPT_AFTER_EXPIRY = 30 * 86400.0
"""The seconds for which the spend of an operator's key can be listed after the key has expired."""
_NEVER = "9999-01-01"
_LATEST_DATE = 2.0**37
_MOST_PLACES = 30


def _of_bounded_size(amount: Decimal) -> Decimal:
    """Refuses an exponent such as that of 1e-999999999, whose exact value would take minutes to work out."""
    if abs(int(amount.as_tuple().exponent)) > _MOST_PLACES:
        raise ValueError(f"write at most {_MOST_PLACES} decimal places")
    return amount


Amount = Annotated[Money, AfterValidator(_of_bounded_size)]


class KeyBudget(Allowance):
    """The budget of a key. It has an agent's keys, and `total` for the whole life of the key."""

    total: Amount | None = None
    daily: Amount | None = None
    monthly: Amount | None = None

    @model_validator(mode="after")
    def _has_an_amount(self) -> Self:
        if self.total is None and self.daily is None and self.monthly is None:
            raise ValueError("give an amount, or any of `total`, `daily` and `monthly`")
        return self


def checked(given: Any, config: Config) -> JsonObject:
    """Returns a requested budget in the form in which it is stored. A bare amount is a `total`."""
    try:
        budget = KeyBudget.model_validate(given if isinstance(given, dict) else {"total": given})
    except ValidationError as error:
        at, message = problems_in(error, KeyBudget)[0]
        place = ".".join(["budget", *map(str, at if isinstance(given, dict) else ())])
        raise Malformed(f"`{place}`: {message}") from None
    if budget.downgrade and budget.downgrade.to not in config.models:
        raise Malformed("`budget.downgrade.to` must name a model under `models`")
    return budget.model_dump(mode="json", exclude_none=True)


class KeyAccounts(NamedTuple):
    """The accounts to which a key's calls are charged, and the budgets that they must fit."""

    accounts: tuple[str, ...]
    budgets: tuple[QuotaCounter, ...]


def accounts_of(key: IssuedKey, day: str) -> KeyAccounts:
    """Returns the key's own accounts, without those of the keys above it."""
    life = _life_counter(key)
    if key.budget is None:
        return KeyAccounts((life.key,), ())
    budget = KeyBudget.model_validate(key.budget)
    whose, by_period = f" of the key {key.id}", budget.daily is not None or budget.monthly is not None
    counters = budget_counters(budget, whose, key.id, day, total=(life.table, budget.total))
    return KeyAccounts((life.key, key.id) if by_period else (life.key,), tuple(counters))


def reported(key: IssuedKey, day: str) -> Iterator[tuple[str, QuotaCounter]]:
    """Yields the counters that say what a key has spent: in its life, and in each period of its budget."""
    yield "total", _life_counter(key)
    for name, period in (("daily", day), ("monthly", month_of(day))):
        if name in (key.budget or ()):
            yield name, QuotaCounter(MONEY, period, f"{period}:{key.id}", 0, "")


def _life_counter(key: IssuedKey) -> QuotaCounter:
    """Returns the account of the key's whole life. Its period names the day after which it may be deleted."""
    ends = (key.expires_at or _LATEST_DATE) + (0 if key.delegator else _KEPT_AFTER_EXPIRY)
    period = UNTIL + (time.strftime("%Y-%m-%d", time.gmtime(ends)) if ends < _LATEST_DATE else _NEVER)
    return QuotaCounter(MONEY, period, f"{period}:{key.id}", 0, "")

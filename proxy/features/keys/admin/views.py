"""An issued key as the admin API shows it."""

from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.admin_support.api import GenerationView
from proxy.clock import timestamp
from proxy.core.issued_keys import IssuedKeys
from proxy.features.keys.store.base import StoredKey
from proxy.identity.issued_key import IssuedKey
from proxy.identity.key_terms import GRANTS

STATES = ("active", "expired", "revoked", "orphaned")


class Found(NamedTuple):
    """A key with its row, which a key that has just been issued does not need."""

    key: IssuedKey
    row: StoredKey | None


def state_of(keys: IssuedKeys, key: IssuedKey) -> str:
    refusal = keys.refusal_of(key)
    return refusal.reasons[0]["code"].removeprefix("KEY_").lower() if refusal else "active"


def terms_of(key: IssuedKey) -> JsonObject:
    """Returns what was asked for when the key was issued."""
    return {
        "agent": key.agent,
        "name": key.name,
        "user": key.user,
        "tenant": key.tenant,
        "expires_at": _time(key.expires_at),
        "budget": key.budget,
    } | {name: key.grants.get(name) for name in GRANTS}


async def described(generation: GenerationView, found: list[Found]) -> list[JsonObject]:
    with_budget = [key for key, row in found if key.budget and row]
    amounts = await generation.plan.accounts.spent_by(with_budget) if with_budget else []
    spent = dict(zip(with_budget, amounts, strict=True))
    return [
        {"id": key.id, "state": state_of(generation.plan.keys, key)}
        | terms_of(key)
        | {
            "spent": spent.get(key),
            "parent": key.parent and key.parent.id,
            "chain": key.chain,
            "created_at": _time(key.created_at),
            "created_by": key.created_by,
            "last_used_at": _time(row and row.last_used_at),
            "revoked_at": _time(row and row.revoked_at),
            "revoked_by": row and row.revoked_by,
        }
        for key, row in found
    ]


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)

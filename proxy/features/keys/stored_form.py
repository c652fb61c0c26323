"""Turns an issued key into what the store keeps of it, and back."""

from adapters import json_text
from proxy.core.keys import short_digest
from proxy.features.keys.store.base import LISTED_FOR, NEVER, StoredKey
from proxy.identity.issued_key import IssuedKey

_DELEGATED_KEPT_FOR = 300.0
"""The seconds for which a delegated key stays after its expiry, so that its holder is told why it fails."""
_MEMBERS = [name for name in IssuedKey.__slots__ if name not in ("id", "parent")]


def stored(key: IssuedKey) -> StoredKey:
    body = {name: getattr(key, name) for name in _MEMBERS} | {"parent": key.parent and key.parent.id}
    if key.delegator:
        root = list(key.lineage())[-1]
        # Whoever holds an operator's key may be one of many that share the agent.
        pool, kept_for = key.chain[0], _DELEGATED_KEPT_FOR
        owner = short_digest(pool, key.tenant, key.user) if root.delegator else short_digest(pool, root.id)
    else:
        pool, owner, kept_for = "", short_digest(key.tenant), LISTED_FOR
    kept_until = NEVER if key.expires_at is None else key.expires_at + kept_for
    return StoredKey(key.id, json_text.dump(body).decode(), pool, owner, kept_until)


def parent_id_of(row: StoredKey) -> str | None:
    parent_id: str | None = json_text.parse_own(row.body.encode())["parent"]
    return parent_id


def restored(row: StoredKey, parent: IssuedKey | None) -> IssuedKey:
    body = json_text.parse_own(row.body.encode())
    return IssuedKey(row.id, parent=parent, **{name: body[name] for name in _MEMBERS if name in body})

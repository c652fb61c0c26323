"""Turns an issued key into what the store keeps of it, and back."""

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.keys import short_digest
from proxy.features.keys.store.base import LISTED_FOR, NEVER, StoredKey
from proxy.identity.issued_key import IssuedKey
from proxy.storage.encryption.cipher import Cipher

_DELEGATED_KEPT_FOR = 300.0
"""The seconds for which a delegated key stays after its expiry, so that its holder is told why it fails."""
_MEMBERS = [name for name in IssuedKey.__slots__ if name not in ("id", "parent")]


async def row_of(key: IssuedKey, cipher: Cipher) -> StoredKey:
    """Returns the key's row. It is encrypted if it holds a user's claims or what a session has seen."""
    members = {name: getattr(key, name) for name in _MEMBERS} | {"parent": key.parent and key.parent.id}
    body = json_text.dump(members).decode()
    if (key.claims or key.delegation) and cipher.has_key:
        await cipher.prepare()
        body = cipher.encrypt_text(body.encode(), f"key {key.id}")
    if key.delegator:
        root, pool, kept_for = list(key.lineage())[-1], key.chain[0], _DELEGATED_KEPT_FOR
        # Whoever holds an operator's key may name any number of users, and must not crowd out other holders.
        owner = short_digest(pool, key.tenant, key.user) if root.delegator else short_digest(pool, root.id)
    else:
        pool, owner, kept_for = "", short_digest(key.tenant), LISTED_FOR
    return StoredKey(
        key.id, body, pool, owner, NEVER if key.expires_at is None else key.expires_at + kept_for
    )


def members_in(row: StoredKey, cipher: Cipher) -> JsonObject:
    """Returns the stored members, among which `parent` is an id. Raises KeyUnavailable."""
    is_plain = row.body.startswith("{")
    body = row.body.encode() if is_plain else cipher.decrypt_text(row.body, f"key {row.id}")
    members: JsonObject = json_text.parse_own(body)
    return members


def key_of(row: StoredKey, members: JsonObject, parent: IssuedKey | None) -> IssuedKey:
    return IssuedKey(row.id, parent=parent, **{name: members[name] for name in _MEMBERS if name in members})

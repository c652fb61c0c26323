"""Keeps the values behind the placeholders of a conversation that the provider stores.

They are kept encrypted, and only for a user with an id, since anonymous users are not one person.
"""

import base64
import hmac
from collections.abc import Sequence
from contextlib import suppress

from adapters import json_text
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.keys import stored_conversation_key
from proxy.detection.vault import Vault
from proxy.errors import ProxyError
from proxy.features.redaction.detectors import Detectors
from proxy.features.redaction.editors import filled_vault, vault_of
from proxy.storage.encryption import aead
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import RETENTION

MAX_VALUES = 256
"""The most values that are kept for one conversation. Those that were seen last stay."""
_LONGEST = 8192


async def keep(flow: Flow, store: HashStore, stored_ids: Sequence[str]) -> None:
    caller = flow.caller
    if not (stored_ids and caller.user.id and (vault := filled_vault(flow))):
        return
    kept = [(name, *each) for name, each in vault.values.items() if len(each[0]) <= _LONGEST]
    box = aead.encrypt(_key(caller, vault), json_text.dump(kept[-MAX_VALUES:]))
    fields = {_field(caller): base64.b64encode(box).decode()}
    with suppress(ProxyError):  # The next turn then shows placeholders, which leaks nothing.
        await store.add(
            dict.fromkeys(map(stored_conversation_key, stored_ids), fields), RETENTION, caller.agent
        )


async def recall(flow: Flow, detectors: Detectors, store: HashStore, stored_ids: Sequence[str]) -> None:
    """Puts the values of these conversations into the request's vault, and adds them to its facts."""
    caller, name, boxes = flow.caller, _field(flow.caller), []
    with suppress(ProxyError):
        found = await store.read(list(map(stored_conversation_key, stored_ids))) if caller.user.id else []
        boxes = [base64.b64decode(fields[name]) for fields in found if name in fields]
    if not boxes:
        return
    vault = await vault_of(flow, detectors)
    key, recalled = _key(caller, vault), {}
    for box in boxes:
        if kept := aead.decrypt(key, box):  # Otherwise the key has changed.
            for placeholder, value, kind in json_text.parse(kept):
                vault.values[placeholder], recalled[value] = (value, kind), kind
    flow.facts.values = recalled | dict(flow.facts.values)


def _key(caller: Caller, vault: Vault) -> bytes:
    return hmac.digest(vault.key, b"\0" + caller.digest.encode(), "sha256")


def _field(caller: Caller) -> str:
    """Returns the caller's field name. Each turn overwrites the field, so the hash does not grow."""
    return f"values:{caller.digest[:16]}"

"""The values behind the placeholders of a conversation that the provider stores.

They are kept encrypted, and only for a user with an id: anonymous users are not one person.
"""

import base64
import hmac
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from adapters import json_text
from proxy.call import Call, ModelExchange
from proxy.detection.vault import Vault
from proxy.stages.caller import caller_digest
from proxy.stages.data.editors import vault_of
from proxy.storage.hash_store import HashFields

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_VALUES = 256
"""For one conversation. Those that were seen last stay."""
_LONGEST = 8192
_NONCE = 12


def _cipher(call: Call, vault: Vault) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # It weighs several megabytes.

    return AESGCM(hmac.digest(vault.key, b"\0" + caller_digest(call).encode(), "sha256"))


def _field(call: Call) -> str:
    """Each turn overwrites it, so a conversation's trail does not grow."""
    return f"values:{caller_digest(call)[:16]}"


def sealed(call: Call) -> HashFields:
    if not (call.user.id and call.vault and call.vault.values):
        return {}
    kept = [(name, *each) for name, each in call.vault.values.items() if len(each[0]) <= _LONGEST]
    nonce = os.urandom(_NONCE)
    box = _cipher(call, call.vault).encrypt(nonce, json_text.dump(kept[-MAX_VALUES:]), None)
    return {_field(call): base64.b64encode(nonce + box).decode()}


async def recall(call: Call, model: ModelExchange, trails: list[HashFields]) -> None:
    boxes = [base64.b64decode(trail[_field(call)]) for trail in trails if _field(call) in trail]
    if not (boxes and call.user.id):
        return
    from cryptography.exceptions import InvalidTag

    vault = await vault_of(call)
    cipher, recalled = _cipher(call, vault), {}
    for box in boxes:
        with suppress(InvalidTag):  # The key has changed.
            for name, value, kind in json_text.parse(cipher.decrypt(box[:_NONCE], box[_NONCE:], None)):
                vault.values[name], recalled[value] = (value, kind), kind
    model.values = recalled | dict(model.values)

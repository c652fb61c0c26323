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
from proxy.redaction.vault import Vault
from proxy.stages.caller import caller_digest
from proxy.stages.data.editors import vault_of
from proxy.state.trails import Trail

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MAX_VALUES = 256
"""For one conversation. Those that were seen last stay."""
_LONGEST = 8192
_FIELD = "value:"
_NONCE = 12


def _cipher(call: Call, vault: Vault) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # It weighs several megabytes.

    return AESGCM(hmac.digest(vault.key, b"\0" + caller_digest(call).encode(), "sha256"))


def sealed(call: Call) -> Trail:
    if not (call.user.id and call.vault and call.vault.values):
        return {}
    cipher, trail = _cipher(call, call.vault), {}
    for name, (value, kind) in list(call.vault.values.items())[-MAX_VALUES:]:
        if len(value) <= _LONGEST:
            nonce = os.urandom(_NONCE)
            box = nonce + cipher.encrypt(nonce, json_text.dump([value, kind]), name.encode())
            trail[_FIELD + name] = base64.b64encode(box).decode()
    return trail


async def recall(call: Call, model: ModelExchange, trails: list[Trail]) -> None:
    boxes = {field: box for trail in trails for field, box in trail.items() if field.startswith(_FIELD)}
    if not (boxes and call.user.id):
        return
    from cryptography.exceptions import InvalidTag

    vault = await vault_of(call)
    cipher, recalled = _cipher(call, vault), {}
    for field, text in boxes.items():
        name, box = field.removeprefix(_FIELD), base64.b64decode(text)
        with suppress(InvalidTag):  # It is another user's, or the key has changed.
            value, kind = json_text.parse(cipher.decrypt(box[:_NONCE], box[_NONCE:], name.encode()))
            vault.values[name], recalled[value] = (value, kind), kind
    model.values = recalled | dict(model.values)

"""Encrypts the originals of signed texts that were masked, so that only the same caller can return them."""

import base64
import hmac
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from adapters import json_text
from adapters.formats import signed_text
from adapters.json_text import JsonObject
from proxy.call import Call, ModelExchange
from proxy.stages.caller import caller_digest

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_SEAL_PREFIX = signed_text.SEAL_PREFIX.encode()
_SHORTEST_PROVIDER_KEY = 24
"""A shorter one, such as the `EMPTY` that local servers take, could be guessed."""


async def encrypted(call: Call, originals: JsonObject) -> str:
    cipher = await _cipher(call)
    return base64.b64encode(cipher.encrypt(json_text.dump(originals), None)).decode()


async def restore(call: Call, model: ModelExchange) -> bool:
    """Opens the seals in the request's history, and returns whether there was one."""
    if _SEAL_PREFIX not in model.source:
        return False
    return model.format.unseal(model.body, partial(_decrypted, await _cipher(call)), model.dropped)


def _decrypted(cipher: "AESSIV", seal: str) -> JsonObject | None:
    from cryptography.exceptions import InvalidTag

    with suppress(InvalidTag, ValueError):
        originals: JsonObject = json_text.parse_own(cipher.decrypt(base64.b64decode(seal), None))
        return originals
    return None


async def _cipher(call: Call) -> "AESSIV":
    """Without `redaction.key` it rests on the provider's key, which replicas share and the product lacks."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # It weighs several megabytes.

    provider_key = call.upstream.settings.api_key
    if provider_key and len(provider_key) < _SHORTEST_PROVIDER_KEY:
        provider_key = None
    secret = await call.protection.secret(provider_key)
    return AESSIV(hmac.digest(secret, f"seal {caller_digest(call)}".encode(), "sha512"))

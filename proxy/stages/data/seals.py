"""Keeps the originals of what was masked and must go back unchanged, for one caller and one upstream."""

import base64
import hmac
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from adapters import json_text
from adapters.formats import signed_text
from adapters.json_text import JsonObject
from proxy.call import Call, ModelExchange
from proxy.refusals import Refusal
from proxy.routing.reasoning import Scope
from proxy.stages.caller import reasoning_scope
from proxy.stages.data.trails import digest

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_SEAL_PREFIX = signed_text.SEAL_PREFIX.encode()
_OF_A_HOSTED_CALL = b"_tool_use"
_INPUT_KEPT_FOR = 86400.0
_LARGEST_STORED_INPUT = 64 * 1024
_INPUTS_SOUGHT = 64
"""Only the last hosted calls of a history can be still to run."""
_SHORTEST_PROVIDER_KEY = 24
"""A shorter one, such as the `EMPTY` that local servers take, could be guessed."""


async def encrypted(call: Call, originals: JsonObject) -> str:
    cipher = await _cipher(call)
    return base64.b64encode(cipher.encrypt(json_text.dump(originals), None)).decode()


def remember_input(call: Call, call_id: str, original: JsonObject) -> None:
    """A hosted call has no signature to carry a seal, so its input is kept in memory and in the store."""
    call.runtime.reasoning.remember_input(_scope(call), call_id, original)
    if len(json_text.dump(original)) <= _LARGEST_STORED_INPUT:
        call.writes += (call.runtime.stores.background.spawn(_store_input(call, call_id, original)),)


async def _store_input(call: Call, call_id: str, original: JsonObject) -> None:
    trail = {"input": await encrypted(call, original)}
    await call.runtime.trails.add({_input_key(_scope(call), call_id): trail}, _INPUT_KEPT_FOR)


async def _restore_inputs(call: Call, model: ModelExchange) -> bool:
    """The store has what was masked before a restart, or by another replica."""
    scope, unknown = _scope(call), []

    def remembered(call_id: str) -> JsonObject | None:
        if (original := call.runtime.reasoning.input_of(scope, call_id)) is None:
            unknown.append(call_id)
        return original

    changed, stored = model.format.restore_inputs(model.body, remembered), {}
    if ids := unknown[-_INPUTS_SOUGHT:]:
        with suppress(Refusal):  # Most inputs were never masked, so an outage must not stop the call.
            trails = await call.runtime.trails.read([_input_key(scope, each) for each in ids])
            stored = {each: trail["input"] for each, trail in zip(ids, trails, strict=True) if trail}
    if stored:
        cipher = await _cipher(call)
        originals = {each: _decrypted(cipher, seal) for each, seal in stored.items()}
        changed |= model.format.restore_inputs(model.body, originals.get)
    return changed


def _input_key(scope: Scope, call_id: str) -> str:
    return f"input:{digest(*scope, call_id)}"


async def restore(call: Call, model: ModelExchange) -> bool:
    """Puts the originals back into the request's history, and returns whether there was one."""
    changed = False
    if model.request.history.calls and _OF_A_HOSTED_CALL in model.source:
        changed = await _restore_inputs(call, model)
    if _SEAL_PREFIX in model.source:
        changed |= model.format.unseal(model.body, partial(_decrypted, await _cipher(call)), model.dropped)
    return changed


def _scope(call: Call) -> Scope:
    return reasoning_scope(call, call.upstream.name)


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
    return AESSIV(hmac.digest(secret, f"seal {_scope(call)}".encode(), "sha512"))

"""Keeps what must go back to an upstream unchanged, encrypted for that upstream and one caller.

That is the originals of what was masked, and the reasoning of a translated answer.
"""

import base64
import hmac
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from adapters import json_text
from adapters.formats import signed_text
from adapters.json_text import JsonObject
from adapters.translation.neutral import Conversation, ToolCall
from proxy.call import Call, ModelExchange
from proxy.errors import ProxyError
from proxy.routing.reasoning import Scope, key_of
from proxy.stages.caller import reasoning_scope
from proxy.stages.data.trails import digest
from proxy.storage.hash_store import REASONING, reasoning_prefix

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_SEAL_PREFIX = signed_text.SEAL_PREFIX.encode()
_OF_A_HOSTED_CALL = b"_tool_use"
_KEPT_FOR = 86400.0
_LARGEST_STORED_INPUT = 64 * 1024
_INPUTS_SOUGHT = 64
"""Only the last hosted calls of a history can be still to run."""
_LARGEST_STORED_REASONING = 256 * 1024
_CALLS_SOUGHT = 256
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
    await call.runtime.trails.add({_input_key(_scope(call), call_id): trail}, _KEPT_FOR, call.agent)


async def _restore_inputs(call: Call, model: ModelExchange) -> bool:
    """The store has what was masked before a restart, or by another replica."""
    scope, unknown = _scope(call), []

    def remembered(call_id: str) -> JsonObject | None:
        if (original := call.runtime.reasoning.input_of(scope, call_id)) is None:
            unknown.append(call_id)
        return original

    changed = model.format.restore_inputs(model.body, remembered)
    keys = [_input_key(scope, each) for each in unknown[-_INPUTS_SOUGHT:]]
    if originals := await _read_sealed(call, keys, "input"):
        changed |= model.format.restore_inputs(
            model.body, lambda each: originals.get(_input_key(scope, each))
        )
    return changed


def remember_reasoning(call: Call, calls: list[ToolCall], reasoning: Any) -> None:
    """Keeps a translated answer's reasoning in memory and in the store, if the answer calls tools."""
    if reasoning and calls:
        size = call.runtime.reasoning.remember(_scope(call), calls, reasoning)
        if size <= _LARGEST_STORED_REASONING:
            call.writes += (call.runtime.stores.background.spawn(_store_reasoning(call, calls, reasoning)),)


async def _store_reasoning(call: Call, calls: list[ToolCall], reasoning: Any) -> None:
    """Stores the reasoning once, and under each call the key of that trail."""
    scope, seal = _scope(call), await encrypted(call, {"reasoning": reasoning})
    home = reasoning_prefix(scope.caller) + digest(seal)
    trails = {_call_key(key_of(scope, each)): {"home": home} for each in calls[-_CALLS_SOUGHT:]}
    await call.runtime.trails.add(trails | {home: {"seal": seal}}, _KEPT_FOR, call.agent)


async def recall_reasoning(call: Call, conversation: Conversation) -> None:
    """Brings into memory the history's reasoning that came before a restart, or through another replica."""
    if call.runtime.trails.is_surely_empty:
        return
    memory, scope = call.runtime.reasoning, _scope(call)
    calls = [each for turn in conversation.turns for each in turn.every(ToolCall)][-_CALLS_SOUGHT:]
    unknown = {_call_key(key): each for each in calls if not memory.has(scope, key := key_of(scope, each))}
    calls_by_home: dict[str, list[ToolCall]] = {}
    for name, home in (await _read(call, list(unknown), "home")).items():
        calls_by_home.setdefault(home, []).append(unknown[name])
    for home, found in (await _read_sealed(call, list(calls_by_home), "seal")).items():
        memory.remember(scope, calls_by_home[home], found["reasoning"])


def _call_key(key: bytes) -> str:
    return f"{REASONING}:{key[:16].hex()}"


async def _read(call: Call, keys: list[str], field: str) -> dict[str, str]:
    """Returns the field of each trail that has it. Most calls have none, so an outage must not stop them."""
    with suppress(ProxyError):
        trails = await call.runtime.trails.read(keys) if keys else []
        return {key: trail[field] for key, trail in zip(keys, trails, strict=True) if field in trail}
    return {}


async def _read_sealed(call: Call, keys: list[str], field: str) -> dict[str, JsonObject]:
    """As `_read`, for a field that holds a seal. It leaves out a seal that cannot be opened."""
    if seals := await _read(call, keys, field):
        with suppress(ProxyError):  # The cipher may rest on the store's secret.
            cipher = await _cipher(call)
            return {
                key: found for key, seal in seals.items() if (found := _decrypted(cipher, seal)) is not None
            }
    return {}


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

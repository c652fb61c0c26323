"""Says how far a rotation of keys has come, and finishes it."""

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.storage.base import Storage
from proxy.storage.encryption.survey import PLAIN, Survey


async def status(storage: Storage) -> JsonObject:
    """Returns each key that this sidecar, a stored value or another sidecar has, and whether it can go."""
    # The sidecars come first, since one that stops using a key meanwhile may have stored a value under it.
    others, cipher = await storage.keys_of_others(), storage.cipher
    await storage.survey(survey := Survey(cipher))
    sources, keys = cipher.key_ids, []
    for key_id in dict.fromkeys([*sources, *survey.found, *(each[0] for each in others)]):
        if key_id != PLAIN:
            is_first, users = key_id == cipher.encrypting_key_id, sum(each[0] == key_id for each in others)
            keys.append(
                {
                    "id": key_id,
                    "source": sources.get(key_id),
                    "encrypts": is_first,
                    "values": survey.found[key_id],
                    "others_encrypting": users,
                    "others_lacking": sum(key_id not in each for each in others),
                    "removable": not (is_first or survey.found[key_id] or users),
                }
            )
    return {"keys": keys, "unencrypted": survey.found[PLAIN]}


async def require_shared_key(storage: Storage) -> None:
    """Raises ProxyError if there is no key, or if some sidecar could not read what the first key encrypts."""
    if not storage.cipher.has_key:
        raise ProxyError("BAD_REQUEST", "A fleet has no key until `state.key` is set.", status=409)
    first = storage.cipher.encrypting_key_id
    if lacking := sum(first not in each for each in await storage.keys_of_others()):
        message = (
            f"Nothing is changed, since {lacking} of the fleet's other sidecars could not decrypt the key "
            f"{first}'s values. Add that key to every sidecar's `state.key` first."
        )
        raise ProxyError("BAD_REQUEST", message, status=409)


async def reencrypt(storage: Storage) -> int:
    """Encrypts every value that it can read under the first key, and returns how many it has changed."""
    await storage.survey(survey := Survey(storage.cipher, reencrypts=True))
    return survey.reencrypted

"""Takes a survey through one store's keys in Redis. It scans all of Redis, so it is for commands."""

import asyncio
from functools import partial

from proxy.storage.encryption.envelope import HEAD
from proxy.storage.encryption.survey import Survey
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.scripts import Script, lua_of
from proxy.storage.spec import Store, StoreSpec

_SCRIPT = Script(lua_of(__file__))
_KEYS_AT_ONCE = 100
_REPLACED_AT_ONCE = 4
"""The number of values that are replaced together. Calls need the other connections."""


async def survey_keys(survey: Survey, store: Store, spec: StoreSpec, connection: RedisConnection) -> None:
    """Shows the survey each value in the store's `encrypted_keys`, and replaces those that it wants."""

    async def replace(key: str, field: str) -> None:
        stored = await connection.run(_SCRIPT, "read", field, keys=[key])
        if stored and (
            new := survey.replacement(stored, partial(store.context_of_plain, {"key": key}, field))
        ):
            is_replaced = await connection.run(_SCRIPT, "replace", field, stored, new, keys=[key])
            survey.reencrypted += bool(is_replaced)

    fields = sorted({each.split(".")[1] for file in spec.files for each in file.encrypted})
    for pattern in spec.encrypted_keys:
        keys, start = await connection.scan(pattern), 0
        while batch := keys[start : start + _KEYS_AT_ONCE]:
            rows = await connection.run(_SCRIPT, "heads", HEAD, *fields, keys=batch)
            start += len(rows)
            wanted = [
                (key, field)
                for key, heads in zip(batch, rows, strict=False)
                for field, head in zip(fields, heads, strict=False)
                if survey.wants(head, partial(store.context_of_plain, {"key": key}, field))
            ]
            for first in range(0, len(wanted), _REPLACED_AT_ONCE):
                await asyncio.gather(*(replace(*each) for each in wanted[first : first + _REPLACED_AT_ONCE]))

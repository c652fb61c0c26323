"""Moves the issued keys in `keys.db` to Redis."""

from proxy.features.keys.store.base import StoredKey
from proxy.features.keys.store.redis import merge_command
from proxy.storage.redis.moving.mover import FileMover, Transfer

_MOVED_AT_ONCE = 200


class KeyMover(FileMover):
    """Adds each key and each revocation that Redis lacks."""

    async def copy(self, transfer: Transfer) -> None:
        async for rows in transfer.pages("SELECT * FROM keys WHERE kept_until > ?1", _MOVED_AT_ONCE):
            keys = [StoredKey(*(row[name] for name in StoredKey._fields)) for row in rows]
            await transfer.send(merge_command(keys))

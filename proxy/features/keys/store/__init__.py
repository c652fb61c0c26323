"""The store of issued keys. It holds the hash of each key, and never the key."""

from proxy.features.keys.store.base import KeyStore
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    KeyStore,
    sqlite="proxy.features.keys.store.sqlite:SqliteKeys",
    redis="proxy.features.keys.store.redis:RedisKeys",
    files=[
        StateFile(
            "keys.db", "keys", mover="proxy.features.keys.store.moving:KeyMover", encrypted=["keys.body"]
        )
    ],
    encrypted_keys=["key:*"],
)

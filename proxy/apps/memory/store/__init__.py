"""The store of what products remember of their sessions and users."""

from proxy.apps.memory.store.base import Memories
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    Memories,
    sqlite="proxy.apps.memory.store.sqlite:SqliteMemories",
    redis="proxy.apps.memory.store.redis:RedisMemories",
    files=[
        # Moving can delete a value in Redis, and that would keep the runs of its owner from being moved.
        StateFile(
            "memory.db", "memories", mover="proxy.apps.memory.store.moving:MemoryMover", is_moved_last=True
        ),
    ],
)

"""The store of each session's history."""

from proxy.features.history.store.base import HistoryStore
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    HistoryStore,
    sqlite="proxy.features.history.store.sqlite:SqliteHistoryStore",
    redis="proxy.features.history.store.redis:RedisHistoryStore",
    files=[StateFile("history.db", "entries", mover="proxy.features.history.store.moving:HistoryMover")],
)

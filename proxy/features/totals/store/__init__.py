"""The store of running totals."""

from proxy.features.totals.store.base import TotalStore
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    TotalStore,
    sqlite="proxy.features.totals.store.sqlite:SqliteTotalStore",
    redis="proxy.features.totals.store.redis:RedisTotalStore",
    files=[StateFile("totals.db", "fields", mover="proxy.features.totals.store.moving:TotalMover")],
)

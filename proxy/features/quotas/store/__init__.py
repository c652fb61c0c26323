"""The store of what is counted across calls: limits, budgets, sessions and spend."""

from proxy.features.quotas.store.base import QuotaStore
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    QuotaStore,
    sqlite="proxy.features.quotas.store.sqlite.store:SqliteQuotaStore",
    redis="proxy.features.quotas.store.redis.store:RedisQuotaStore",
    files=[
        StateFile("spend.db", "accounts", mover="proxy.features.quotas.store.redis.moving:SpendMover"),
        StateFile("buckets.db", "buckets"),
    ],
)

"""The store of suspensions. A sidecar with Redis keeps its file too, for a start while Redis is down."""

from proxy.features.suspensions.store.base import SuspensionStore
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    SuspensionStore,
    sqlite="proxy.features.suspensions.store.sqlite:SqliteSuspensions",
    redis="proxy.features.suspensions.store.redis:RedisSuspensions",
    files=[StateFile("suspensions.db", "active", is_used_with_redis=True)],
    startup_keys=["suspensions"],
)

"""What is learnt about tools at run time: those registered or retired, and those that MCP servers list."""

from proxy.registry.base import Registry
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    Registry,
    sqlite="proxy.registry.sqlite:SqliteRegistry",
    redis="proxy.registry.redis:RedisRegistry",
    files=[StateFile("registry.db", "tools", is_used_with_redis=True)],
    startup_keys=["tools"],
)

"""Stores the tools that are known only at run time: those registered, retired or listed by MCP servers."""

from proxy.registry.base import Registry
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    Registry,
    sqlite="proxy.registry.sqlite:SqliteRegistry",
    redis="proxy.registry.redis:RedisRegistry",
    files=[StateFile("registry.db", "tools", is_used_with_redis=True)],
    startup_keys=["tools"],
)

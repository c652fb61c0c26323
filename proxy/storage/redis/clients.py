"""Wraps redis-py's clients for a single server, Sentinel and Cluster, set up never to repeat a command."""

import random
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from proxy.config import redis_url
from proxy.config.sections.state import State

MAX_CONNECTIONS = 32


class Client:
    """A client for the configured Redis.

    It connects, and asks where the master or slot is, when first used.
    """

    def __init__(self, settings: State) -> None:
        assert settings.redis is not None
        url = redis_url.parse(settings.redis.get_secret_value())
        hosts = random.sample(url.hosts, len(url.hosts))  # A host that hangs must not always come first.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "driver_info": None}
        if url.is_tls:
            tls = settings.tls
            files = {"ssl_ca_certs": tls.ca_file, "ssl_certfile": tls.cert_file, "ssl_keyfile": tls.key_file}
            options |= {"ssl": True} | {key: str(path) for key, path in files.items() if path}
        own: dict[str, Any] = options | {
            "username": url.user,
            "password": url.password,
            "max_connections": 2 * MAX_CONNECTIONS,
            "socket_timeout": None,  # RedisConnection has one deadline for all that a command takes.
            "socket_connect_timeout": settings.timeout,
        }
        self._sentinels: list[Redis] = []
        self._redis: Any
        if url.topology == "cluster":
            nodes = [ClusterNode(*each) for each in hosts]
            self._redis = RedisCluster(startup_nodes=nodes, require_full_coverage=False, **own)
        elif url.topology == "sentinel":
            timeout, password = settings.timeout / len(hosts), settings.sentinel_password
            options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
            options |= {"password": password and password.get_secret_value()}
            sentinel = Sentinel(hosts, sentinel_kwargs=options)
            self._redis, self._sentinels = (
                sentinel.master_for(url.service, db=url.db, **own),
                sentinel.sentinels,
            )
        else:
            self._redis = Redis(host=hosts[0][0], port=hosts[0][1], db=url.db, **own)

    async def send(self, *command: object) -> Any:
        return await self._redis.execute_command(*command)

    async def send_to_server_of(self, key: str, *command: object) -> Any:
        """Sends a command that names no key to the server that holds `key`."""
        if not isinstance(self._redis, RedisCluster):
            return await self.send(*command)
        cluster: Any = await self._redis.initialize()
        return await cluster.execute_command(*command, target_nodes=cluster.get_node_from_key(key))

    async def close(self) -> None:
        for each in (self._redis, *self._sentinels):
            await each.aclose()

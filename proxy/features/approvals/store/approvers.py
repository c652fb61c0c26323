"""Finds out whether an admin can decide approvals. In a fleet, the admin may sign in at another sidecar."""

import time
from contextlib import suppress

from proxy.config.approvers import has_admin
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.storage.ttl_store import Item, TtlStore

ANNOUNCED_FOR = 300.0
"""The seconds for which a sidecar's admin counts after its last announcement. This outlasts a restart."""
_RENEWED_AFTER = 10.0


class Approvers:
    """This sidecar's view of whether its fleet has an admin."""

    def __init__(self) -> None:
        self.decides_everything = False
        """Whether this process decides each approval itself, as `sidegate eval` does."""
        self._is_announced = False
        self._renew_at = 0.0

    def has_admin(self, config: Config) -> bool:
        """Whether an admin can sign in, here or at another sidecar."""
        return self._is_announced or has_admin(config)

    async def sync(self, config: Config, ttl_store: TtlStore) -> None:
        """Tells the fleet that this sidecar has an admin, or else learns whether another has one.

        During an outage, what was last learnt stays.
        """
        if config.state.redis is None:
            return
        with suppress(ProxyError):
            if not has_admin(config):
                self._is_announced = await ttl_store.get("approver", "admin", "") is not None
            elif time.monotonic() >= self._renew_at:
                await ttl_store.put("approver", "admin", "", Item(b"", time.time() + ANNOUNCED_FOR))
                self._renew_at = time.monotonic() + _RENEWED_AFTER

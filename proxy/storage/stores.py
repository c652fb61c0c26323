"""The old names, until the request path has been rewritten."""

from collections.abc import Awaitable, Callable
from typing import Any

from proxy.apps.memory.store.base import Memories
from proxy.apps.runner.store.base import Runs
from proxy.features.approvals.store.base import Ledger
from proxy.features.quotas.store.base import QuotaStore
from proxy.registry.base import Registry
from proxy.storage.base import Storage
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import OwnershipStore
from proxy.storage.ttl_store import TtlStore
from proxy.tools.catalog import Listings


class Stores(Storage):
    meter: QuotaStore
    ledger: Ledger
    shelf: TtlStore
    owners: OwnershipStore
    registry: Registry
    trails: HashStore
    memories: Memories
    runs: Runs
    listings: Listings
    recall_listing: Callable[[str], Awaitable[None]]
    note_listing: Callable[[str, Any], Awaitable[bool]]

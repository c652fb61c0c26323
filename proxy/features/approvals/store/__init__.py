"""The ledger, which stores the calls that wait for approval and those with an idempotency key."""

from proxy.features.approvals.store.base import Ledger
from proxy.features.approvals.store.contents import PARTS
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    Ledger,
    sqlite="proxy.features.approvals.store.sqlite:SqliteLedger",
    redis="proxy.features.approvals.store.redis:RedisLedger",
    files=[
        StateFile(
            "ledger.db",
            "entries",
            mover="proxy.features.approvals.store.moving:LedgerMover",
            encrypted=[f"entries.{part}" for part in PARTS],
        )
    ],
    encrypted_keys=["entry:*"],
    startup_keys=["thing:approver:"],
)

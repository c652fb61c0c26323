"""Checks the stores while the sidecar runs, and audits what they have lost."""

from proxy.features.approvals.store.base import timestamp
from proxy.runtime import Runtime


async def check_stores(runtime: Runtime) -> None:
    stores = runtime.stores
    while stores.losses.unreported and runtime.audit.healthy:
        loss = stores.losses.unreported.pop(0)
        facts = {"event": "state_lost", "store": stores.name, "cause": loss.cause, "loss_id": loss.id}
        runtime.note(facts | {"found_at": timestamp(loss.found_at)}, {})
    await stores.files.check(runtime.config)
    await stores.count_shares()

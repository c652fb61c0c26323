"""The periodic maintenance of the stores, which also audits any state that they have lost."""

from contextlib import suppress

from proxy.clock import timestamp
from proxy.error_log import ErrorLog
from proxy.generation import Generation
from proxy.storage.resource_store import uploads_folder
from proxy.storage.ttl_store import TtlStore

_errors = ErrorLog()


async def maintain_storage(generation: Generation) -> None:
    storage, audit = generation.storage, generation.audit
    while storage.losses.unreported and audit.log.healthy:
        loss = storage.losses.unreported.pop(0)
        event = {"event": "state_lost", "store": storage.name, "cause": loss.cause, "loss_id": loss.id}
        audit.write_event(event | {"found_at": timestamp(loss.found_at)}, {})
    await storage.files.check(generation.config)
    await storage.count_shares()
    await storage.maintain_keys()
    with _errors.log_and_continue("Purging stored results"):
        await storage.get(TtlStore).maintain()


def sweep_uploads() -> None:
    """Deletes the parts of uploads that an earlier process has left, since they are not redacted."""
    with suppress(OSError):  # There may be no temporary folder.
        if any(uploads_folder().iterdir()):
            from proxy.forwarding.files.spool import sweep  # Most products upload nothing.

            sweep()

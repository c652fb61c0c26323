"""Keeps a replay or an evaluation apart from the state that real calls rely on."""

from pathlib import Path

from proxy.config.schema import Config
from proxy.config.sections.state import State


def with_own_state(config: Config, folder: Path, *, is_replaying: bool) -> Config:
    """Returns the configuration with its state in `folder`, and without webhooks or audit sinks.

    Otherwise a recorded result could be served for a real idempotency key, and a person could approve a
    replayed call.
    """
    # Real calls belong in the real log.
    audit = {"dir": folder / "audit" if is_replaying else config.audit_dir, "stream": None, "stdout": False}
    changes = {
        "state": State(dir=folder),
        "audit": config.audit.model_copy(update=audit),
        "approvals": config.approvals.model_copy(update={"webhook": None}),
        "knowledge": config.knowledge.model_copy(
            update={"file": None if config.knowledge.url else config.knowledge_file}
        ),
    }
    return config.model_copy(update=changes)

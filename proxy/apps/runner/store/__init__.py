"""The store of the runner's runs, and of the last turns of their sessions."""

from proxy.apps.runner.store.base import Runs
from proxy.storage.spec import StateFile, StoreSpec

STORE = StoreSpec(
    Runs,
    sqlite="proxy.apps.runner.store.sqlite:SqliteRuns",
    redis="proxy.apps.runner.store.redis:RedisRuns",
    files=[
        StateFile(
            "runs.db", "runs", mover="proxy.apps.runner.store.moving:RunMover", encrypted=["runs.value"]
        )
    ],
    encrypted_keys=["runs:*:*"],
)

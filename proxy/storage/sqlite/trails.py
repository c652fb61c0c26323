"""The old names, until the request path has been rewritten."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from proxy.storage.hash_store.sqlite import SqliteHashStore


def SqliteTrails(folder: Path) -> SqliteHashStore:
    return SqliteHashStore(cast(Any, SimpleNamespace(folder=folder)))

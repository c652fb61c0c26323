"""Moves the owners of stored ids in `state.db` to Redis."""

from proxy.storage.ownership_store import RETENTION
from proxy.storage.ownership_store.redis import SCRIPT, bounds, keys_of
from proxy.storage.redis.moving.mover import (
    FileMover,
    Row,
    Transfer,
)
from proxy.storage.redis.scripts import Command, Script, lua_of

_SCRIPT = Script(*SCRIPT.files, lua_of(__file__))


class OwnershipMover(FileMover):
    """Adds the owner of each id that has none in Redis."""

    async def copy(self, transfer: Transfer) -> None:
        async for rows in transfer.pages(f"SELECT * FROM owners WHERE used_at > ?1 - {RETENTION}"):
            await transfer.send_all(map(_adopt_command, rows))


def _adopt_command(row: Row) -> Command:
    stored_id, agent = row["id"].encode().decode("unicode_escape"), row.get("agent", "")
    ownership = [row[column] for column in ("owner", "reader", "upstream", "model", "owed")]
    arguments = "adopt_owner", row["estimate"] or "", *bounds(), agent, *ownership
    return Command(_SCRIPT, arguments, keys=keys_of(agent, stored_id))

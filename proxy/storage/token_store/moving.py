"""Moves the tokens in `tokens.db` to Redis."""

from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import FileMover, Row, Transfer, lifetime_until
from proxy.storage.redis.scripts import Command
from proxy.storage.token_store import Slot
from proxy.storage.token_store.redis import SCRIPT, keys_of


class TokenMover(FileMover):
    """Adds each token and each deletion that is newer than what Redis has in its slot."""

    async def copy(self, transfer: Transfer) -> None:
        async for rows in transfer.pages("SELECT * FROM tokens WHERE expires_at > ?1"):
            await transfer.send_all(map(_adopt_command, rows))


def _adopt_command(row: Row) -> Command:
    arguments = "adopt", row["version"], row["value"] or "", milliseconds(lifetime_until(row["expires_at"]))
    return Command(SCRIPT, arguments, keys=keys_of(Slot.named(row["name"])))

"""Moves the spend in `spend.db` to Redis, with the journals of sidecars that were killed."""

import os
from contextlib import closing
from itertools import groupby

import orjson

from adapters import json_text
from proxy.features.quotas.store import bills
from proxy.features.quotas.store.redis.arguments import SCRIPT
from proxy.features.quotas.store.redis.known_spend import KnownSpend, lifetime_of
from proxy.features.quotas.store.sqlite.spend_file import ADD_UNITS, LINES_WITH_UNITS, SpendFile, amounts_in
from proxy.storage.journal import Journal, folder_of
from proxy.storage.redis.connection import milliseconds
from proxy.storage.redis.moving.mover import (
    FileMover,
    Transfer,
    use_file,
)
from proxy.storage.redis.scripts import Command, Script, lua_of
from proxy.storage.sqlite.database import Database

_SCRIPT = Script(*SCRIPT.files, lua_of(__file__))
_FIELDS_AT_ONCE = 500


class SpendMover(FileMover):
    """Adds the file's spend to what Redis has.

    The file and Redis both note what has been added, so that it is added once if either forgets.
    """

    def prepare(self) -> None:
        """Puts a killed sidecar's bills in `spend.db`, and its calls in a journal of the fleet's."""
        folder = self.path.parent
        for journal in Journal(folder_of(folder, None)).abandoned():
            successor = Journal(folder_of(folder, self.storage.config.state.namespace))
            with closing(journal), closing(successor):
                if left := bills.left_in(journal):
                    file = SpendFile(folder)
                    Database.instances.discard(file.database)
                    with closing(file.database):
                        file.recover(journal.id, left)
                calls = {key: each for key, each in journal.entries.items() if key.startswith(bills.CALL)}
                successor.write({key: json_text.dump_plain(each) for key, each in calls.items()})
                journal.delete()

    async def copy(self, transfer: Transfer) -> None:
        await use_file(
            transfer.file.executescript,
            f"{ADD_UNITS};"
            "CREATE TABLE IF NOT EXISTS moved (key TEXT, field TEXT, value TEXT, PRIMARY KEY (key, field));"
            f"INSERT OR IGNORE INTO moved VALUES ('id', 'id', '{os.urandom(8).hex()}');",
        )
        retention = self.storage.config.spend.retention + 86400
        for (day,) in await transfer.fetch("SELECT DISTINCT day FROM usage"):
            totals = {
                json_text.dump_plain(row[1:6]).decode(): orjson.dumps([*map(str, amounts_in(row))]).decode()
                for row in await transfer.fetch(LINES_WITH_UNITS, day)
            }
            await self._add_spend(transfer, f"usage:{day}", totals, retention)
        accounts = await transfer.fetch("SELECT key, high, low FROM accounts ORDER BY key")
        for period, rows in groupby(accounts, lambda row: row[0].rpartition(":")[0]):
            amounts = {key.rpartition(":")[2]: str(high * 10**15 + low) for key, high, low in rows}
            await self._add_spend(transfer, f"spent:{period}", amounts, lifetime_of(f"spent:{period}"))

    async def _add_spend(self, transfer: Transfer, key: str, values: dict[str, str], lifetime: float) -> None:
        ((file_id,),) = await transfer.fetch("SELECT value FROM moved WHERE key = 'id'")
        counted = dict(await transfer.fetch("SELECT field, value FROM moved WHERE key = ?", key))
        changed = [each for each in values.items() if counted.get(each[0]) != each[1]]
        for start in range(0, len(changed), _FIELDS_AT_ONCE):
            batch = dict(changed[start : start + _FIELDS_AT_ONCE])
            before = {field: counted[field] for field in batch.keys() & counted.keys()}
            arguments = "adopt_spend", orjson.dumps(batch), orjson.dumps(before), milliseconds(lifetime)
            totals = await transfer.send(Command(_SCRIPT, arguments, keys=[key, f"moved:{file_id}:{key}"]))
            statement = "REPLACE INTO moved SELECT ?, key, value FROM json_each(?)"
            await transfer.fetch(statement, key, orjson.dumps(batch).decode())
            if key.startswith("spent:"):
                known = KnownSpend(self.storage.connection.backup)
                for account, amount in orjson.loads(totals).items():
                    known.note(key, [(account, amount.encode())])
                    known.note_budget(key, account, self.storage.connection.now())
                known.save()

"""Takes a survey through the encrypted columns of a SQLite file, a few rows at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from proxy.storage.encryption.envelope import HEAD
from proxy.storage.encryption.survey import Survey
from proxy.storage.spec import Store
from proxy.storage.sqlite.database import Database

_ROWS_AT_ONCE = 100
_BYTES_AT_ONCE = 4 * 1024**2
_PAUSE = 0.01
"""The seconds after each write in which other processes can lock the file."""


async def survey_file(survey: Survey, store: Store, database: Database, encrypted: Sequence[str]) -> None:
    """Shows the survey each value of these `table.column`s, and replaces those that it wants."""
    for table, column in (each.split(".") for each in encrypted):
        described = await database.run_in_thread("SELECT name, pk FROM pragma_table_info(?)", table)
        key = [name for name, is_key in described if is_key] or ["rowid"]
        others = [name for name, _ in described if f"{table}.{name}" not in encrypted]
        walk = _Walk(survey, store, database, table, column, key, others)
        while not walk.is_over:
            if await database.change_in_thread(walk.advance):
                await asyncio.sleep(_PAUSE)


class _Walk:
    """The position of a survey in one column. Its methods run in the database's thread."""

    def __init__(
        self,
        survey: Survey,
        store: Store,
        database: Database,
        table: str,
        column: str,
        key: list[str],
        others: list[str],
    ) -> None:
        self._survey, self._store, self._database = survey, store, database
        self._table, self._column, self._key = table, column, key
        self._names = [*key, *others]
        self._after: Sequence[Any] = ()
        self.is_over = False

    def advance(self) -> bool:
        """Goes through the next rows, and returns whether it has written."""
        key, marks = ", ".join(self._key), ", ".join("?" * len(self._key))
        rows = self._database.run(
            f"SELECT substr({self._column}, 1, {HEAD}), length({self._column}), {', '.join(self._names)}"
            f" FROM {self._table} WHERE {f'({key}) > ({marks})' if self._after else 'TRUE'}"
            f" ORDER BY {key} LIMIT {_ROWS_AT_ONCE}",
            *self._after,
        )
        self.is_over, wanted, size = not rows, [], 0
        for head, length, *values in rows:
            self._after, row = values[: len(self._key)], dict(zip(self._names, values, strict=True))
            if self._survey.wants(head, partial(self._store.context_of_plain, row, self._column)):
                wanted.append(self._after)
                if (size := size + length) > _BYTES_AT_ONCE:
                    break
        with self._database.transaction() if wanted else nullcontext():
            for its_key in wanted:
                self._replace(f"({key}) = ({marks})", its_key)
        return bool(wanted)

    def _replace(self, is_the_row: str, key: Sequence[Any]) -> None:
        """Reads the row again, now that nobody else can write it, and encrypts what it holds."""
        query = f"SELECT {self._column}, {', '.join(self._names)} FROM {self._table} WHERE {is_the_row}"
        for stored, *values in self._database.run(query, *key):
            row = dict(zip(self._names, values, strict=True))
            if new := self._survey.replacement(
                stored, partial(self._store.context_of_plain, row, self._column)
            ):
                self._database.run(
                    f"UPDATE {self._table} SET {self._column} = ? WHERE {is_the_row}", new, *key
                )
                self._survey.reencrypted += 1
                self._database.has_remnants = True

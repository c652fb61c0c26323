"""Moves what the SQLite files in `state.dir` hold to Redis, and then deletes them.

Every step is harmless to repeat, so an interrupted move is simply made again. After a reload, calls in flight
still use the files. A file is then copied at once, and copied again and deleted when nobody has it open.
"""

import asyncio
import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import orjson

from adapters import json_text
from proxy.apps.memory.store.base import Remembered, Space
from proxy.apps.runner.store.base import Saved, Slot
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.storage import bills
from proxy.storage.hash_store import REASONING, is_reasoning
from proxy.storage.journal import Journal
from proxy.storage.ownership_store import RETENTION, Ownership
from proxy.storage.redis import erasures, ledger, memories, owners, runs, shelf, stale_files, unmoved_files
from proxy.storage.redis.backup import FOR_GOOD
from proxy.storage.redis.connection import Command, RedisConnection, Script, milliseconds
from proxy.storage.redis.known_spend import LIFETIME, KnownSpend
from proxy.storage.redis.recovery import Execute
from proxy.storage.sqlite import damage
from proxy.storage.sqlite.database import Database
from proxy.storage.sqlite.spend_file import SpendFile
from proxy.storage.ttl_store import Item

log = logging.getLogger(__name__)

T = TypeVar("T")
Row = dict[str, Any]
_SPEND, _TRAILS = Script("amounts", "sessions", "meter", "moving"), Script("trails", "moving")
_ROWS_AT_ONCE, _FIELDS_AT_ONCE = 16, 500
_LOOK_EVERY = 0.25
_STALE = "not-moved"
"""The name of a file which says that the folder's files are older than the fleet's state."""
_WRITTEN_AT_START = ("epoch", "own-write:", "tools", "thing:approver:", "things", "sizes", "audit")


class _Unreadable(Exception):
    """The folder or one of its files cannot be used. It is no fault of Redis."""


class Move:
    def __init__(self, config: Config, link: RedisConnection, its_memories: memories.RedisMemories) -> None:
        self._config, self._folder = config, config.state.dir
        self._link, self._memories = link, its_memories
        self._copiers = {
            "spend.db": self._copy_spend,
            "trails.db": self._copy_trails,
            "ledger.db": self._copy_ledger,
            "state.db": self._copy_owners,
            "runs.db": self._copy_runs,  # Before memory, since a deletion there keeps its owner's runs out.
            "memory.db": self._copy_memories,
            "shelf.db": self._copy_shelf,
        }
        self._execute: Execute = link.send
        self._is_last_copy = True
        self._copied_memories: dict[tuple[Space, str], float] = {}
        self._copied_runs: dict[Slot, int] = {}
        self._stale: list[Path] = []
        self._finishing: asyncio.Task[None] | None = None

    async def plan(self) -> None:
        """Settles which files will be moved, and moves none."""
        with suppress(_Unreadable, ProxyError):  # The move itself tries again, and logs why it cannot.
            async with _locked(self._folder / "moving.lock"):
                await self._find_stale_files()

    def stop_sending_from_ledger(self) -> None:
        """Keeps calls in flight from sending what a retry could send again through Redis."""
        for database in _used_here(self._folder / "ledger.db"):
            database.is_being_moved = True

    async def begin(self, execute: Execute) -> None:
        """Copies every file, before any call uses Redis."""
        self._execute = execute
        try:
            await self._move(copies_used_files=True)
        except _Unreadable as error:
            log.error("%s cannot be moved to Redis until the next start: %s", self._folder, error)
        else:
            self._execute = self._link.send
            self._finishing = self._finishing or asyncio.create_task(self._finish())

    async def erase_from_stale_files(self, execute: Execute) -> None:
        paths = [each for each in self._stale if each.name in stale_files.STATEMENTS and each.is_file()]
        if paths and (noted := {each.decode() for each in await execute(erasures.all_noted())}):
            for path in paths:
                try:
                    with closing(await _aside(_connect, path)) as file:
                        await _aside(stale_files.erase_from, file, path.name, noted)
                except _Unreadable as error:
                    log.error("%s may still hold what was erased, so delete it: %s", path, error)

    async def close(self) -> None:
        if self._finishing:
            self._finishing.cancel()
            await asyncio.wait([self._finishing])

    async def _finish(self) -> None:
        while any(self._is_left(self._folder / name) for name in self._copiers):
            await asyncio.sleep(_LOOK_EVERY)
            try:
                with suppress(ProxyError):  # The link has logged why.
                    await self._move(copies_used_files=False)
            except _Unreadable as error:
                return log.error("%s cannot be moved to Redis until the next start: %s", self._folder, error)
        return None

    def _is_left(self, path: Path) -> bool:
        return path not in self._stale and (path.is_file() or bool(_used_here(path)))

    async def _move(self, *, copies_used_files: bool) -> None:
        async with _locked(self._folder / "moving.lock"):
            if copies_used_files:
                await self._find_stale_files()
                await self.erase_from_stale_files(self._execute)
            await _aside(self._recover_journals, {each.path for each in Database.instances})
            for name, copy in self._copiers.items():
                path = self._folder / name
                for database in _used_here(path):
                    await database.aside(lambda: None)  # The copy must see the writes that are queued.
                if path in self._stale or not path.is_file():
                    continue
                self._is_last_copy = not _used_here(path) and await _aside(_is_closed, path)
                if self._is_last_copy or copies_used_files:
                    with closing(await _aside(_connect, path)) as file:
                        await copy(file)
                    await self._link.backup.look_up("secret", [])  # This writes the backup to the disk.
                if self._is_last_copy and await _aside(_delete, path):
                    log.info("%s has been moved to Redis.", path)

    async def _find_stale_files(self) -> None:
        """Earlier releases left the files behind when they moved, and put no marker beside a file."""
        unmarked = unmoved_files.of_an_earlier_release(self._folder)
        if unmarked and ((self._folder / _STALE).exists() or not await self._was_namespace_unused()):
            await _aside((self._folder / _STALE).touch)
            self._stale = unmarked
            log.warning(
                "Redis was in use before, so these files of an earlier release in %s are not moved to it: "
                "%s. Delete them. If they are current, "
                "start once without `state.redis`.",
                *(self._folder, ", ".join(each.name for each in unmarked)),
            )
        else:
            for path in unmarked:
                damage.mark_created(path)
        await _aside((self._folder / stale_files.NEW_TO_REDIS).unlink, True)

    async def _was_namespace_unused(self) -> bool:
        """The first sidecar's answer holds for the others, which would find what it has moved."""
        cursor, is_unused = b"0", (self._folder / stale_files.NEW_TO_REDIS).exists()
        while is_unused:
            cursor, names = await self._execute(Command(_TRAILS, ("scan", "*", cursor)))
            is_unused = all(each.decode().startswith(_WRITTEN_AT_START) for each in names)
            if cursor == b"0":
                break
        asking = Command(_TRAILS, ("was_unused", int(is_unused)), keys=["was-unused"])
        return bool(await self._execute(asking) == b"1")

    def _recover_journals(self, in_use: set[Path]) -> None:
        """Puts a killed sidecar's bills in `spend.db`, and its calls in a journal of the fleet's."""
        if self._folder / "spend.db" in {*in_use, *self._stale}:
            return
        for journal in Journal(self._folder / "journal" / "embedded").abandoned():
            heir = Journal(self._folder / "journal" / f"redis-{self._config.state.namespace}")
            with closing(journal), closing(heir):
                if left := bills.left_in(journal):
                    file = SpendFile(self._folder)
                    Database.instances.discard(file.database)
                    with closing(file.database):
                        file.recover(journal.id, left)
                calls = {key: each for key, each in journal.entries.items() if key.startswith(bills.CALL)}
                heir.write({key: json_text.dump_plain(each) for key, each in calls.items()})
                journal.delete()

    async def _copy_spend(self, file: sqlite3.Connection) -> None:
        """The file and Redis both note what has been added, so that it is added once if either forgets."""
        await _aside(
            file.executescript,
            "CREATE TABLE IF NOT EXISTS moved (key TEXT, field TEXT, value TEXT, PRIMARY KEY (key, field));"
            f"INSERT OR IGNORE INTO moved VALUES ('id', 'id', '{os.urandom(8).hex()}');",
        )
        retention = self._config.spend.retention + 86400
        for (day,) in await _fetch(file, "SELECT DISTINCT day FROM usage"):
            totals = {
                json_text.dump_plain(row[1:6]).decode(): orjson.dumps(
                    [*map(str, row[6:11]), str(row[11] * 10**15 + row[12])]
                ).decode()
                for row in await _fetch(file, "SELECT * FROM usage WHERE day = ?", day)
            }
            await self._add_spend(file, f"usage:{day}", totals, retention)
        accounts = await _fetch(file, "SELECT key, high, low FROM accounts ORDER BY key")
        for period, rows in groupby(accounts, lambda row: row[0].rpartition(":")[0]):
            amounts = {key.rpartition(":")[2]: str(high * 10**15 + low) for key, high, low in rows}
            await self._add_spend(file, f"spent:{period}", amounts, LIFETIME)

    async def _add_spend(
        self, file: sqlite3.Connection, key: str, values: dict[str, str], lifetime: float
    ) -> None:
        ((file_id,),) = await _fetch(file, "SELECT value FROM moved WHERE key = 'id'")
        counted = dict(await _fetch(file, "SELECT field, value FROM moved WHERE key = ?", key))
        changed = [each for each in values.items() if counted.get(each[0]) != each[1]]
        for start in range(0, len(changed), _FIELDS_AT_ONCE):
            batch = dict(changed[start : start + _FIELDS_AT_ONCE])
            before = {field: counted[field] for field in batch.keys() & counted.keys()}
            arguments = "adopt_spend", orjson.dumps(batch), orjson.dumps(before), milliseconds(lifetime)
            totals = await self._execute(Command(_SPEND, arguments, keys=[key, f"moved:{file_id}:{key}"]))
            statement = "REPLACE INTO moved SELECT ?, key, value FROM json_each(?)"
            await _fetch(file, statement, key, orjson.dumps(batch).decode())
            if key.startswith("spent:"):
                known = KnownSpend(self._link.backup)
                for account, amount in orjson.loads(totals).items():
                    known.note(key, [(account, amount.encode())])
                    known.note_budget(key, account, self._link.now())
                known.save()

    async def _copy_trails(self, file: sqlite3.Connection) -> None:
        backup = self._link.backup
        for (own,) in await _fetch(file, "SELECT value FROM secret"):
            secret = await self._execute(Command(_TRAILS, ("secret", own), keys=["secret"]))
            backup.keep("secret", "secret", {"hex": secret.hex()}, FOR_GOOD)
        query = "SELECT * FROM trails WHERE expires_at > ?1"
        if erasures.BY_ANY_COMMAND.encode() in await self._execute(erasures.all_noted()):
            query += f" AND key NOT LIKE '{REASONING}:%'"  # It may quote what was erased.
        async for rows in _pages(file, query, _FIELDS_AT_ONCE):
            trails, keys = [], list[str]()
            for row in rows:
                kind, _, agent = row["kind"].partition(":")
                fields, lifetime = json_text.parse_own(row["fields"].encode()), _lifetime(row["expires_at"])
                if not is_reasoning(row["key"]):
                    backup.keep("trail", row["key"], fields, lifetime, agent)
                trails.append({"fields": fields, "lifetime": milliseconds(lifetime)})
                keys += f"trail:{row['key']}", f"trails:{kind}:{agent}"
            await self._execute(Command(_TRAILS, ("restore", json_text.dump_plain(trails)), keys=keys))

    async def _copy_ledger(self, file: sqlite3.Connection) -> None:
        """A call that has yet to be sent waits for the last copy, or both stores could send it."""
        unsent = "kind = 'keyed'" if self._is_last_copy else "TRUE"
        query = (
            "SELECT *, NOT EXISTS (SELECT 1 FROM entries AS later WHERE later.key IS NULL AND"
            " later.scope = entries.scope AND later.fingerprint = entries.fingerprint"
            " AND later.kind = entries.kind"
            " AND later.created_at > entries.created_at) AS is_latest FROM entries WHERE purge_at > ?1"
            " AND state != 'expired' AND NOT (state IN ('pending', 'ready') AND"
            f" (expires_at <= ?1 OR {unsent}))"
        )
        async for rows in _pages(file, query):
            for row, claimed in zip(rows, await self._send(map(ledger.adopting, rows)), strict=True):
                if claimed:
                    members = orjson.loads(claimed)
                    name, lifetime = members["found_by" if row["key"] else "id"], _lifetime(row["purge_at"])
                    self._link.backup.keep("claim", name, members, lifetime, row.get("agent", ""))

    async def _copy_owners(self, file: sqlite3.Connection) -> None:
        def adopting(row: Row) -> Command:
            holding = Ownership(row["owner"], row["reader"], row["upstream"], row["model"])
            holding = holding._replace(owed=orjson.loads(row["owed"]), agent=row.get("agent", ""))
            return owners.adopting(row["id"].encode().decode("unicode_escape"), holding, row["estimate"])

        async for rows in _pages(file, f"SELECT * FROM owners WHERE used_at > ?1 - {RETENTION}"):
            await self._send(map(adopting, rows))

    async def _copy_memories(self, file: sqlite3.Connection) -> None:
        earlier, copied = dict(self._copied_memories), {}
        async for rows in _pages(file, "SELECT * FROM memories WHERE coalesce(expires_at > ?1, TRUE)"):
            commands = []
            for row in rows:
                name = Space(row["owner"], row["agent"], row["kind"], row["session"]), row["key"]
                value = Remembered(*name, row["value"], row["updated_at"])
                lifetime = row["expires_at"] and _lifetime(row["expires_at"])
                commands.append(memories.adopting(value, lifetime, earlier.pop(name, 0)))
                if not self._is_last_copy:
                    copied[name] = value.updated_at
            await self._send(commands)
        for name, updated_at in earlier.items():  # A call in flight has deleted these since the first copy.
            if (found := await self._memories.get(*name)) and abs(found.updated_at - updated_at) < 0.001:
                await self._memories.delete(*name)
        self._copied_memories = copied

    async def _copy_runs(self, file: sqlite3.Connection) -> None:
        async for rows in _pages(file, "SELECT * FROM runs WHERE expires_at > ?1"):
            for row in rows:
                slot, run = Slot(row["owner"], row["agent"], row["name"]), Saved(row["version"], row["value"])
                command = runs.adopting(
                    slot, run, _lifetime(row["expires_at"]), self._copied_runs.get(slot, 0)
                )
                if await self._execute(command) and not self._is_last_copy:
                    self._copied_runs[slot] = run.version

    async def _copy_shelf(self, file: sqlite3.Connection) -> None:
        """A failed call may be resumed once, so things wait for the last copy, and leave the file first."""
        async for rows in _pages(file, "SELECT * FROM writes WHERE expires_at > ?1"):
            await self._send(shelf.adopting_mark(row["id"], _lifetime(row["expires_at"])) for row in rows)
        take = (
            f"DELETE FROM things WHERE rowid IN (SELECT rowid FROM things LIMIT {_ROWS_AT_ONCE}) RETURNING *"
        )
        while self._is_last_copy and (things := await _fetch(file, take)):
            await self._send(
                shelf.adopting(kind, name, scope, Item(value, expires_at, *agent))
                for kind, name, scope, expires_at, value, *agent in things
                if expires_at > time.time()
            )

    async def _send(self, commands: Iterable[Command]) -> list[Any]:
        answers = await asyncio.gather(*map(self._execute, commands), return_exceptions=True)
        for error in (each for each in answers if isinstance(each, BaseException)):
            raise error
        return answers


def _lifetime(expires_at: float) -> float:
    return max(expires_at - time.time(), 0.001)


async def _aside(work: Callable[..., T], *arguments: Any) -> T:
    doing = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(doing)
    except (sqlite3.Error, OSError, ProxyError) as error:
        raise _Unreadable(error) from None
    finally:
        await asyncio.wait([doing])  # A connection must not be closed while a thread uses it.


async def _fetch(file: sqlite3.Connection, statement: str, *values: object) -> list[Any]:
    return await _aside(lambda: file.execute(statement, values).fetchall())


async def _pages(file: sqlite3.Connection, query: str, size: int = _ROWS_AT_ONCE) -> AsyncIterator[list[Row]]:
    """Yields the rows of a query whose one parameter is the time. Older formats lack some columns."""
    cursor = await _aside(file.execute, query, (time.time(),))
    names = [each[0] for each in cursor.description]
    while rows := await _aside(cursor.fetchmany, size):
        yield [dict(zip(names, row, strict=True)) for row in rows]


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Lets one of the workers or sidecars on a folder move it, while the others wait."""
    with await _aside(path.open, "a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.05)
        yield


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _used_here(path: Path) -> list[Database]:
    return [each for each in Database.instances if each.path == path]


def _is_closed(path: Path) -> bool:
    """Whether no process has the file open. The last connection to close removes the write-ahead log."""
    with closing(_connect(path)) as file:
        file.execute("SELECT count(*) FROM sqlite_master").fetchall()
    return not Path(f"{path}-wal").exists()


def _delete(path: Path) -> bool:
    if is_closed := _is_closed(path):
        path.unlink()
        damage.marker_of(path).unlink(missing_ok=True)
    return is_closed

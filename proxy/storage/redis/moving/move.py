"""Runs the move of a folder: which files go to Redis, when each is copied, and when it is deleted."""

import asyncio
import fcntl
import logging
import pkgutil
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.errors import ProxyError
from proxy.storage.redis import erasures, key_holders
from proxy.storage.redis.moving.mover import FileMover, Transfer, UnreadableFile, databases_using, use_file
from proxy.storage.redis.moving.unmoved_files import UnmovedFiles
from proxy.storage.redis.recovery import Execute
from proxy.storage.redis.scripts import Command, Script, lua_of
from proxy.storage.sqlite import damage

if TYPE_CHECKING:
    from proxy.storage.redis.backend import RedisStorage

log = logging.getLogger(__name__)

_SCRIPT = Script(lua_of(__file__))
_LOOK_EVERY = 0.25
_STALE = "not-moved"
"""The name of a marker which says that the folder's files are older than the fleet's state."""
_STARTUP_KEYS = ("epoch", "own-write:", "audit", key_holders.KEY)
"""The prefixes of the keys, besides those that stores declare, which do not show that calls were served."""


class Move:
    """The move of one folder to Redis."""

    def __init__(self, storage: "RedisStorage", unmoved: UnmovedFiles) -> None:
        self._connection, self._cipher = storage.connection, storage.cipher
        self._encrypted = {file.name for spec in storage.specs for file in spec.files if file.encrypted}
        self._unmoved, self._folder = unmoved, unmoved.folder
        self._movers: dict[Path, FileMover] = {
            path: pkgutil.resolve_name(name)(storage, path) for path, name in unmoved.movers.items()
        }
        self._startup_keys = (*_STARTUP_KEYS, *(key for spec in storage.specs for key in spec.startup_keys))
        self._execute: Execute = self._connection.send
        self._stale: list[Path] = []
        self._finishing: asyncio.Task[None] | None = None

    async def plan(self) -> None:
        """Decides which files will be moved, and moves none."""
        with suppress(UnreadableFile, ProxyError):  # The move itself tries again, and logs why it cannot.
            async with _locked(self._folder / "moving.lock"):
                await self._find_stale_files()

    def announce(self) -> None:
        """Tells each mover that the move is about to begin."""
        for mover in self._movers.values():
            mover.announce()

    async def begin(self, execute: Execute) -> None:
        """Copies every file, before any call uses Redis."""
        self._execute = execute
        try:
            await self._move(copies_used_files=True)
        except UnreadableFile as error:
            log.error("%s cannot be moved to Redis until the next start: %s", self._folder, error)
        else:
            self._execute = self._connection.send
            self._finishing = self._finishing or asyncio.create_task(self._finish())

    async def erase_from_stale_files(self, execute: Execute) -> None:
        """Applies the erasures that Redis has noted to the files that stay in the folder."""
        paths = [each for each in self._stale if self._movers[each].erase_statement and each.is_file()]
        if paths and (noted := {each.decode() for each in await execute(erasures.all_noted())}):
            for path in paths:
                try:
                    with closing(await use_file(_connect, path)) as file:
                        await use_file(_erase_from, file, self._movers[path], noted)
                except UnreadableFile as error:
                    log.error("%s may still hold what was erased, so delete it: %s", path, error)

    async def close(self) -> None:
        if self._finishing:
            self._finishing.cancel()
            await asyncio.wait([self._finishing])

    async def _finish(self) -> None:
        """Copies each remaining file again and deletes it, as soon as nobody has it open."""
        while any(map(self._is_left, self._movers)):
            await asyncio.sleep(_LOOK_EVERY)
            try:
                with suppress(ProxyError):  # The connection has logged why.
                    await self._move(copies_used_files=False)
            except UnreadableFile as error:
                return log.error("%s cannot be moved to Redis until the next start: %s", self._folder, error)
        return None

    def _is_left(self, path: Path) -> bool:
        return path not in self._stale and (path.is_file() or bool(databases_using(path)))

    async def _move(self, *, copies_used_files: bool) -> None:
        async with _locked(self._folder / "moving.lock"):
            if copies_used_files:
                await self._find_stale_files()
                await self.erase_from_stale_files(self._execute)
            for path, mover in self._movers.items():
                if path not in self._stale:
                    await self._move_file(path, mover, copies_used_files=copies_used_files)

    async def _move_file(self, path: Path, mover: FileMover, *, copies_used_files: bool) -> None:
        if not databases_using(path):
            await use_file(mover.prepare)
        for database in databases_using(path):
            await database.in_thread(lambda: None)  # The copy must see the writes that are queued.
        if not await use_file(path.is_file):
            return
        is_last = not databases_using(path) and await use_file(_is_closed, path)
        if is_last or copies_used_files:
            with closing(await use_file(_connect, path)) as file:
                transfer = Transfer(file, self._execute, is_last)
                if path.name in self._encrypted:
                    transfer = replace(transfer, convert=self._cipher.reencrypted)
                await mover.copy(transfer)
            await self._connection.backup.flush()
        if is_last and await use_file(_delete, path):
            log.info("%s has been moved to Redis.", path)

    async def _find_stale_files(self) -> None:
        """Finds the files that are older than the fleet's state, and so must not be moved.

        Earlier releases left the files behind when they moved, and put no marker beside a file.
        """
        unmarked = self._unmoved.of_an_earlier_release()
        if unmarked and ((self._folder / _STALE).exists() or not await self._was_namespace_unused()):
            await use_file((self._folder / _STALE).touch)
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
        await use_file(self._unmoved.new_to_redis.unlink, True)

    async def _was_namespace_unused(self) -> bool:
        """Whether no call has used this Redis namespace before.

        The first sidecar's finding holds for the others, which would otherwise see what it has moved.
        """
        cursor, is_unused = b"0", self._unmoved.new_to_redis.exists()
        while is_unused:
            cursor, names = await self._execute(Command(_SCRIPT, ("scan", "*", cursor)))
            is_unused = all(each.decode().startswith(self._startup_keys) for each in names)
            if cursor == b"0":
                break
        asking = Command(_SCRIPT, ("was_unused", int(is_unused)), keys=["was-unused"])
        return bool(await self._execute(asking) == b"1")


def _erase_from(file: sqlite3.Connection, mover: FileMover, noted: set[str]) -> None:
    """Leaves nothing in a stale file of what the noted erasures cover. It blocks."""
    file.create_function("was_erased", -1, lambda *row: not noted.isdisjoint(mover.erasure_digests(*row)))
    file.execute("PRAGMA secure_delete = ON")
    if file.execute(mover.erase_statement).rowcount:
        file.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Lets one of the workers or sidecars on a folder move it, while the others wait."""
    with await use_file(path.open, "a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.05)
        yield


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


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

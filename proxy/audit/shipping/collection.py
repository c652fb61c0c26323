"""The collector's folder, which holds copies of the chains that a fleet's sidecars wrote."""

import logging
import os
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from proxy.audit.log import chain, durable, origins, reader, segments
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.keys import Keyring
from proxy.audit.shipping.collected_chain import CollectedChain, Line
from proxy.config.sections.audit import Audit

log = logging.getLogger(__name__)

SET_ASIDE = "set-aside.txt"
"""The quarantine file, for lines from the stream that belong in no chain."""
MAX_SET_ASIDE = 64 * 1024**2
_MAX_SEQ = 10**18
_HASH = re.compile(r"[0-9a-f]{64}")


class Collection:
    """Sorts lines from the stream into chains. It keeps only its lock file open, however many there are."""

    def __init__(self, folder: Path, settings: Audit) -> None:
        """Locks the folder. Raises BlockingIOError if another collector has it, or another OSError."""
        self.folder, self._settings, self._keys = folder, settings, Keyring.of(settings)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = durable.locked(folder / "collector.lock")
        try:
            stored = re.fullmatch(rb"[0-9a-f]{16}", os.pread(self._lock, 16, 0))
            self.id = stored[0].decode() if stored else secrets.token_hex(8)
            """An id that is stored in the folder, so that a killed collector can be replaced at once."""
            os.pwrite(self._lock, self.id.encode(), 0)
        except OSError:
            self.close()
            raise
        self.written = self.repeated = self.set_aside = 0
        self._listing: dict[str, dict[int, Path]] | None = None
        self._chains: dict[str, CollectedChain] = {}
        self._lacks_key = False

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self._lock).st_nlink

    def close(self) -> None:
        os.close(self._lock)

    def add(self, entries: Iterable[tuple[bytes, bytes]]) -> list[CollectedChain]:
        """Stores pairs of a chain's name and its lines, and returns the chains that they were for.

        Every line is on disk when this returns. Raises OSError.
        """
        if self.is_removed:
            raise FileNotFoundError(f"{self.folder} was removed; start the collector again")
        try:
            touched = {each.name: each for name, lines in entries if (each := self._add(name, lines))}
            for each in touched.values():
                self.written += each.commit()
        except BaseException:
            self._drop_caches()
            raise
        return list(touched.values())

    def expire(self) -> None:
        """Applies retention, and signs the chains that were collected before there was a key."""
        self._drop_caches()
        for name in self._list_segments():
            if origins.is_collected(self.folder, name):
                CollectedChain(
                    self.folder, name, self._list_segments()[name], self._settings, self._keys
                ).expire()
        for path in self.folder.glob(f"{SET_ASIDE}*"):
            if path.stat().st_mtime <= time.time() - self._settings.retention:
                path.unlink()
        self._drop_caches()

    def _drop_caches(self) -> None:
        self._listing = None
        self._chains.clear()

    def _list_segments(self) -> dict[str, dict[int, Path]]:
        if self._listing is None:
            self._listing = segments.in_folder(self.folder)
        return self._listing

    def _add(self, given_name: bytes, content: bytes) -> CollectedChain | None:
        name = given_name.decode(errors="replace")
        lines = [(text, self._parse_line(name, text)) for text in re.findall(rb"[^\n]*\n|[^\n]+", content)]
        if not content or any(line is None for _, line in lines):
            self._quarantine([text for text, line in lines if not line] or [b""], "no sidecar wrote them so")
        if not (records := [line for _, line in lines if line]):
            return None
        if name not in self._chains:
            self._chains[name] = CollectedChain(
                self.folder, name, self._list_segments().get(name, {}), self._settings, self._keys
            )
        target = self._chains[name]
        old, unverified = target.take(records)
        if unverified:
            self._quarantine([each.text for each in unverified], f"chain {name} is keyed, and they are not")
        if old:
            if target.holds(old[-1].link):
                self.repeated += len(old)
            else:
                self._quarantine([each.text for each in old], f"chain {name} has no place for them")
        return None if target.is_local else target

    def _parse_line(self, name: str, text: bytes) -> Line | None:
        """Returns the line if it is an intact record of this chain, or None.

        The chain's name is checked too, because it becomes part of file names.
        """
        record = reader.parse(text) if chain.NAME.fullmatch(name) and chain.is_intact(text) else None
        if not record or record["chain"] != name or not 0 < record["seq"] < _MAX_SEQ:
            return None
        if not _HASH.fullmatch(record["prev"]):
            return None
        signed = chain.signed_part(text)
        is_verified = signed is not None and self._keys.verifies(signed)
        if signed and not is_verified:
            if self._keys.knows(signed):
                return None
            if not self._lacks_key:
                log.warning(
                    "Records are signed with key %s, which the collector was not given.", signed.key_id
                )
            self._lacks_key = True
        link = ChainEntry.of(record)
        return Line(text, link, record["prev"], record["time"], signed is not None, is_verified)

    def _quarantine(self, lines: list[bytes], why: str) -> None:
        path = self.folder / SET_ASIDE
        with suppress(FileNotFoundError):
            if path.stat().st_size >= MAX_SET_ASIDE:
                path.replace(self.folder / f"{SET_ASIDE}.1")
        durable.append(path, b"".join(each.removesuffix(b"\n") + b"\n" for each in lines))
        self.set_aside += len(lines)
        log.warning("%d lines of the stream went to %s: %s.", len(lines), path, why)

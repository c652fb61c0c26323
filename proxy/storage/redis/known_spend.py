"""The spend that this sidecar has seen in Redis, which it puts back if Redis loses it."""

from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Iterable
from itertools import islice

import orjson

from proxy.storage.redis.backup import Backup

LIFETIME = 34 * 86400.0
"""Of an account, which outlasts its month."""
MAX_FIELDS = 50_000
"""Of one hash. Past it, the account or the line that was seen longest ago is forgotten."""
_MAX_HASHES = 8
"""A day has two and a month has one, so this covers the periods that calls can still count for."""
_RESTORED_AT_ONCE = 500


class KnownSpend:
    def __init__(self, backup: Backup) -> None:
        self._backup = backup
        self._unsaved: dict[tuple[str, str], float] = {}
        self._hashes: OrderedDict[str, OrderedDict[str, bytes]] = OrderedDict()

    def note(self, key: str, values: Iterable[tuple[str, bytes]]) -> None:
        """Remembers what Redis has just said of some fields of the hash `key`."""
        if (fields := self._hashes.get(key)) is None:
            fields = self._hashes[key] = OrderedDict()
            if len(self._hashes) > _MAX_HASHES:
                self._hashes.popitem(last=False)
        self._hashes.move_to_end(key)
        for field, value in values:
            fields[field] = value
            fields.move_to_end(field)
        while len(fields) > MAX_FIELDS:
            fields.popitem(last=False)

    def note_budget(self, key: str, account: str, now: float) -> None:
        """Has this account copied to the disk soon, so that its spend is known after a restart too."""
        self._unsaved[key, account] = now

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        for (key, account), now in unsaved.items():
            if key in self._hashes and (amount := self._hashes[key].get(account)):
                self._backup.keep("spend", f"{key} {account}", {"is": amount.decode(), "at": now}, LIFETIME)

    async def batches(self, before: float) -> AsyncIterator[tuple[str, bytes]]:
        """Yields the key of a hash with a JSON object of some of its fields, as they were before a loss."""
        for key, fields in list(self._hashes.items()):
            rest = iter(list(fields.items()))
            while batch := {field: value.decode() for field, value in islice(rest, _RESTORED_AT_ONCE)}:
                yield key, orjson.dumps(batch)
        async for page in self._backup.pages("spend"):
            saved: defaultdict[str, dict[str, str]] = defaultdict(dict)
            for copy in page:
                if copy.fields["at"] < before:  # A later copy has what was spent since, and so has Redis.
                    key, account = copy.name.split()
                    saved[key][account] = copy.fields["is"]
            for key, batch in saved.items():
                yield key, orjson.dumps(batch)

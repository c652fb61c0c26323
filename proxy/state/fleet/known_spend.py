"""The spend that this sidecar has seen in Redis, which it puts back if Redis loses it."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice

import orjson

MAX_FIELDS = 50_000
"""Of one hash. Past it, the account or the line that was seen longest ago is forgotten."""
_MAX_HASHES = 8
"""A day has two and a month has one, so this covers the periods that calls can still count for."""
_RESTORED_AT_ONCE = 500


class KnownSpend:
    def __init__(self) -> None:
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

    def batches(self) -> Iterator[tuple[str, bytes]]:
        """Yields the key of a hash with a JSON object of some of its fields, until all are given."""
        for key, fields in list(self._hashes.items()):
            rest = iter(list(fields.items()))
            while batch := {field: value.decode() for field, value in islice(rest, _RESTORED_AT_ONCE)}:
                yield key, orjson.dumps(batch)

"""The result of an SQL statement, in the one shape that every database gives."""

from collections.abc import Iterable
from typing import Any

from adapters import json_text
from adapters.connectors.contract import Rejected
from adapters.connectors.values import too_large
from adapters.json_text import JsonObject


class Rows:
    """Collects a result's rows. It counts bytes as they arrive, so that a large result is never held."""

    def __init__(self, columns: list[str], max_bytes: int) -> None:
        for name in columns:
            if columns.count(name) > 1:
                raise Rejected(f"The statement has two columns named {name!r}; rename one with AS.")
        self._columns = columns
        self._max_bytes = max_bytes
        self._bytes = len("[")
        self.items: list[JsonObject] = []

    def add(self, values: Iterable[Any]) -> None:
        row = dict(zip(self._columns, values, strict=True))
        self._bytes += len(json_text.dump(row)) + len(",")
        if self._bytes > self._max_bytes:
            raise too_large(self._max_bytes)
        self.items.append(row)

    def of_write(self, rows_affected: int) -> JsonObject:
        """Returns the result of a statement that writes, with any rows of its RETURNING clause."""
        result: JsonObject = {"rows_affected": rows_affected}
        if self._columns:
            result["rows"] = self.items
            if len(json_text.dump(result)) > self._max_bytes:
                raise too_large(self._max_bytes)
        return result


def not_declared_to_write() -> Rejected:
    return Rejected("The statement tried to write, and the tool does not have `writes: true`.")

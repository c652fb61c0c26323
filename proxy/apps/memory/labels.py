"""Keeps the data labels of a remembered value, so that whoever reads the value later gets them too."""

from collections.abc import Awaitable, Callable

from adapters import json_text
from proxy.apps.memory.store.base import Space
from proxy.config import data_labels
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.taint import Taint
from proxy.reporting import flag_sources
from proxy.storage.hash_store import HashStore

_KEPT_FOR = 3650 * 86400.0
"""The seconds for which the labels of a long-term value are kept. The value itself never expires."""


class ValueLabels:
    """The labels that each value's conversation had when the value was stored."""

    def __init__(self, context: BuildContext) -> None:
        self._store, self._session_ttl = context.storage.get(HashStore), context.config.memory.session_ttl
        self._is_used = bool(data_labels.given_in(context.config))

    async def _of(self, space: Space, key: str) -> list[str]:
        (fields,) = await self._store.read([_key_of(space, key)]) if self._is_used else [{}]
        labels: list[str] = json_text.parse_own(fields.get("labels", "[]").encode())
        return labels

    async def around_put(
        self, flow: Flow, space: Space, key: str, put: Callable[[], Awaitable[object]]
    ) -> object:
        """Stores a value with its labels. The old value keeps its own until it has surely been replaced."""
        if not self._is_used:
            return await put()
        labels = sorted(flow.facts.possible_labels.union(flow.facts.taint.label_names))
        if both := sorted({*labels, *await self._of(space, key)}):
            await self._set(flow, space, key, both)
        result = await put()
        if both != labels:
            await self._set(flow, space, key, labels)
        return result

    async def add_to_result(self, flow: Flow, space: Space, key: str) -> None:
        labels = (flag_sources.data_label(flow, each, "memory.get") for each in await self._of(space, key))
        flow.facts.result_taint |= Taint.labelled(labels)

    async def _set(self, flow: Flow, space: Space, key: str, labels: list[str]) -> None:
        fields, lifetime = {"labels": json_text.dump_plain(labels).decode()}, _KEPT_FOR
        if space.session:  # A minute more, since the value may be stored a moment later.
            lifetime = self._session_ttl + 60
        await self._store.add({_key_of(space, key): fields}, lifetime, flow.caller.agent)


def _key_of(space: Space, key: str) -> str:
    return f"{space.kind}_labels:{short_digest(*space, key)}"

"""Stores who has approved a call for each group of approvers, since a call may need several groups."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from adapters import json_text
from proxy.features.approvals.store.base import EXPIRED_SHOWN_FOR, Entry
from proxy.policy.confirmations import ApproverGroup
from proxy.storage.hash_store import HashStore


class Signature(NamedTuple):
    """One person's approval, given as a member of a group."""

    group: ApproverGroup
    by: str


class Signatures:
    """The signatures of approvals. They only grow, so people who approve at the same time lose nothing."""

    def __init__(self, store: HashStore) -> None:
        self._store = store

    async def add(self, entry: Entry, groups: Iterable[ApproverGroup], by: str, agent: str) -> None:
        names = (json_text.dump_plain(group.as_json()).decode() for group in groups)
        fields = dict.fromkeys(names, by.encode(errors="replace").decode())
        lifetime = entry.expires_at - entry.created_at + EXPIRED_SHOWN_FOR
        await self._store.add({_key_of(entry): fields}, lifetime, agent)

    async def of(self, entry: Entry) -> list[Signature]:
        return (await self.of_each([entry]))[0]

    async def of_each(self, entries: Sequence[Entry]) -> list[list[Signature]]:
        found = await self._store.read(list(map(_key_of, entries))) if entries else []
        return [
            [
                Signature(ApproverGroup.of(json_text.parse_own(group.encode())), by)
                for group, by in fields.items()
            ]
            for fields in found
        ]


def _key_of(entry: Entry) -> str:
    return f"signatures:{entry.id}"

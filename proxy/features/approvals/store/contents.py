"""Encrypts the parts of a ledger entry that hold a call's arguments and its result."""

from typing import Literal

from proxy.storage.encryption.cipher import Cipher, KeyUnavailable

Part = Literal["snapshot", "summary", "ending"]
PARTS: tuple[Part, ...] = ("snapshot", "summary", "ending")


def context_of(entry_id: str, part: str) -> str:
    """Returns the context of one part. A summary is read back in place of a snapshot, so they share one."""
    return f"entry {entry_id} {'result' if part == 'ending' else 'call'}"


class Contents:
    """The stored forms of snapshots, summaries and endings. A fleet without a key stores them as they are."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    async def prepare(self) -> None:
        """Makes sure that `encrypted` will succeed. Raises KeyUnavailable."""
        await self._cipher.prepare()

    def encrypted(self, entry_id: str, part: Part, plain: bytes) -> bytes:
        return self._cipher.encrypt_if_keyed(plain, context_of(entry_id, part))

    def decrypted(self, entry_id: str, part: Part, stored: bytes) -> bytes:
        """Returns one part as it was given. Raises KeyUnavailable."""
        return self._cipher.decrypt_if_encrypted(stored, context_of(entry_id, part))

    def may_hold(self, entry_id: str, mark: bytes, snapshot: bytes, ending: bytes | None = None) -> bool:
        """Returns whether the snapshot or the ending has the mark in it, or cannot be decrypted."""
        try:
            return mark in self.decrypted(entry_id, "snapshot", snapshot) or (
                ending is not None and mark in self.decrypted(entry_id, "ending", ending)
            )
        except KeyUnavailable:
            return True

"""One pass over the stored values, which counts them by key and may encrypt them again."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar, cast

from proxy.storage.encryption import envelope
from proxy.storage.encryption.cipher import Cipher

T = TypeVar("T")
PLAIN = ""
"""The id under which values that are not encrypted are counted."""


class Survey:
    """The counts of one pass. A backend shows it each value, and replaces those that it wants."""

    def __init__(self, cipher: Cipher, *, reencrypts: bool = False) -> None:
        self._cipher = cipher
        self._reencrypts = reencrypts
        self._first, self._known = cipher.encrypting_key_id, cipher.key_ids
        self.found: Counter[str] = Counter()
        """The number of values under each key's id, as they were before the pass."""
        self.reencrypted = 0

    def wants(self, head: object, context_of_plain: Callable[[], str | None] = lambda: None) -> bool:
        """Counts a value by its first `envelope.HEAD` bytes, and returns whether to encrypt it again."""
        key_id = envelope.key_id_in(head)
        if not key_id and not (head and context_of_plain()):
            return False
        self.found[key_id] += 1
        return self._reencrypts and key_id != self._first and (key_id == PLAIN or key_id in self._known)

    def is_authentic(self, text: str) -> bool:
        """Returns whether a text is a value that one of the keys has encrypted, and not just its like."""
        return self._cipher.can_decrypt(text)

    def replacement(self, stored: T, context_of_plain: Callable[[], str | None] = lambda: None) -> T | None:
        """Returns what to store in place of a value that was wanted, or None to leave it."""
        if isinstance(stored, bytes) and not envelope.key_id_in(stored) and (context := context_of_plain()):
            new = cast(T, self._cipher.encrypt_if_keyed(stored, context))
        else:
            new = self._cipher.reencrypted(stored)
        return None if new == stored else new

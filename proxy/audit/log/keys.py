"""The HMAC keys that sign records, heads and origins."""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

from proxy.config.sections.audit import Audit

SIGNATURE = rb"[0-9a-f]{8}:[0-9a-f]{64}"
SIGNATURE_LENGTH = 8 + 1 + 64


class Signed(NamedTuple):
    """A message and its signature, which may not have been verified yet."""

    message: bytes
    """The signed bytes.

    Their first word names their type, so a record's signature cannot pass for a head's.
    """
    signature: bytes

    @property
    def key_id(self) -> str:
        return self.signature[:8].decode()


class Key:
    """One secret, with a short id that is derived from it and that each signature names."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self.id = hmac.digest(self._secret, b"id", "sha256").hex()[:8]

    def sign(self, message: bytes) -> bytes:
        return f"{self.id}:{hmac.digest(self._secret, message, 'sha256').hex()}".encode()


class Keyring:
    """The current key, which signs, and the previous keys, which only verify."""

    def __init__(self, current: Key | None = None, previous: Iterable[Key] = ()) -> None:
        self.current = current
        self._by_id = {key.id: key for key in (*previous, current) if key}

    @classmethod
    def of(cls, settings: Audit) -> "Keyring":
        current = Key(settings.key.get_secret_value()) if settings.key else None
        return cls(current, (Key(each.get_secret_value()) for each in settings.previous_keys))

    def knows(self, signed: Signed) -> bool:
        """Returns whether the signature names one of these keys, whether or not it is valid."""
        return signed.key_id in self._by_id

    def verifies(self, signed: Signed) -> bool:
        """Returns whether one of these keys made the signature."""
        key = self._by_id.get(signed.key_id)
        return key is not None and hmac.compare_digest(key.sign(signed.message), signed.signature)

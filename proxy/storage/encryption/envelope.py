"""The stored form of an encrypted value, and the keys that make and open it.

    6 bytes    `MAGIC`, with which no UTF-8 text begins
    4 bytes    the key's id
    16 bytes   the digest of the value's context, which names its row
    12 bytes   a random nonce
    the rest   the AES-256-GCM ciphertext and its tag, which covers the first three parts too

Each context has an AES key of its own, so no key comes near the limit of random nonces. Since the digest is
stored, a value can be encrypted again by code that does not know its row. The text form is the same in
base64, for a JSON document.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

TEXT_MAGIC = "sgenc1AA"
MAGIC = base64.b64decode(TEXT_MAGIC)
_KEY_ID_END = len(MAGIC) + 4
_HEADER_END = _KEY_ID_END + 16
_NONCE_END = _HEADER_END + 12
OVERHEAD = _NONCE_END + 16
"""The bytes by which an encrypted value is longer than the plain one."""


def is_encrypted(stored: bytes) -> bool:
    return stored.startswith(MAGIC)


def key_id_of(stored: bytes) -> str:
    """Returns the id of the key that encrypted a value."""
    return stored[len(MAGIC) : _KEY_ID_END].hex()


def digest_of(context: str) -> bytes:
    return hashlib.sha256(context.encode(errors="surrogatepass")).digest()[: _HEADER_END - _KEY_ID_END]


def stored_digest(stored: bytes) -> bytes:
    """Returns the digest of the context for which a value was encrypted."""
    return stored[_KEY_ID_END:_HEADER_END]


class Key:
    """One secret. Its id is derived from it, and says nothing of it."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self.id = hmac.digest(self._secret, b"state.key id", "sha256")[: _KEY_ID_END - len(MAGIC)].hex()

    def encrypt(self, plain: bytes, digest: bytes) -> bytes:
        header = MAGIC + bytes.fromhex(self.id) + digest
        nonce = os.urandom(_NONCE_END - _HEADER_END)
        return b"".join((header, nonce, self._aead(header).encrypt(nonce, plain, header)))

    def decrypt(self, stored: bytes) -> bytes | None:
        """Returns the plain value, or None if the stored one was changed or is another key's."""
        from cryptography.exceptions import InvalidTag

        if len(stored) < OVERHEAD:
            return None
        header = stored[:_HEADER_END]
        try:
            return self._aead(header).decrypt(stored[_HEADER_END:_NONCE_END], stored[_NONCE_END:], header)
        except InvalidTag:
            return None

    def _aead(self, header: bytes) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # It weighs several megabytes.

        return AESGCM(hmac.digest(self._secret, header, "sha256"))

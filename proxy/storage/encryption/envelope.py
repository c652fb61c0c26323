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

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from typing import TypeVar, cast

from proxy.storage.encryption import aead

T = TypeVar("T")
TEXT_MAGIC = "sgenc1AA"
MAGIC = base64.b64decode(TEXT_MAGIC)
HEAD = 16
"""The length of the start of a value that names its key, in either form."""
_TEXT_HEAD = re.compile(TEXT_MAGIC.encode() + rb"[A-Za-z0-9+/]{8}")
_KEY_ID_END = len(MAGIC) + 4
_HEADER_END = _KEY_ID_END + 16
OVERHEAD = _HEADER_END + aead.OVERHEAD
"""The bytes by which an encrypted value is longer than the plain one."""


def is_encrypted(stored: bytes) -> bool:
    return stored.startswith(MAGIC)


def key_id_in(stored: object) -> str:
    """Returns the id of the key that encrypted a value in either form, or "" for any other value.

    The value's first `HEAD` bytes are enough.
    """
    head = stored[:HEAD].encode(errors="replace") if isinstance(stored, str) else stored
    if not isinstance(head, bytes):
        return ""
    if _TEXT_HEAD.match(head):
        head = base64.b64decode(head[:HEAD])
    return head[len(MAGIC) : _KEY_ID_END].hex() if is_encrypted(head) else ""


def converted(stored: T, convert: Callable[[bytes], bytes]) -> T:
    """Applies a function to the bytes of an encrypted value, and returns the result in the same form."""
    assert isinstance(stored, str | bytes)
    if isinstance(stored, bytes) and is_encrypted(stored):
        return cast(T, convert(stored))
    text = base64.b64encode(convert(base64.b64decode(stored)))
    return cast(T, text.decode() if isinstance(stored, str) else text)


def digest_of(context: str) -> bytes:
    return hashlib.sha256(context.encode(errors="surrogatepass")).digest()[: _HEADER_END - _KEY_ID_END]


def stored_digest(stored: bytes) -> bytes:
    """Returns the digest of the context for which a value was encrypted."""
    return stored[_KEY_ID_END:_HEADER_END]


class Key:
    """One secret. Its id is derived from it, and says nothing of it."""

    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._secret = secret.encode()
        self.id = hmac.digest(self._secret, b"state.key id", "sha256")[: _KEY_ID_END - len(MAGIC)].hex()

    def encrypt(self, plain: bytes, digest: bytes) -> bytes:
        header = MAGIC + bytes.fromhex(self.id) + digest
        return header + aead.encrypt(self._for_row(header), plain, header)

    def decrypt(self, stored: bytes) -> bytes | None:
        """Returns the plain value, or None if the stored one was changed or is another key's."""
        header = stored[:_HEADER_END]
        return aead.decrypt(self._for_row(header), stored[_HEADER_END:], header)

    def _for_row(self, header: bytes) -> bytes:
        return hmac.digest(self._secret, header, "sha256")

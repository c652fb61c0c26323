"""AES-256-GCM with a random nonce, which is stored before the ciphertext.

`cryptography` weighs several megabytes, so it is imported at the first use.
"""

import os

_NONCE = 12
OVERHEAD = _NONCE + 16
"""The bytes that the nonce and the tag add to a value."""


def encrypt(key: bytes, plain: bytes, associated: bytes | None = None) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE)
    return nonce + AESGCM(key).encrypt(nonce, plain, associated)


def decrypt(key: bytes, stored: bytes, associated: bytes | None = None) -> bytes | None:
    """Returns the plain value, or None if the stored one was changed or is another key's."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if len(stored) < OVERHEAD:
        return None
    try:
        return AESGCM(key).decrypt(stored[:_NONCE], stored[_NONCE:], associated)
    except InvalidTag:
        return None

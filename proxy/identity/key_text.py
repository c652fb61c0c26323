"""The text of an issued key, and the hash and the id that follow from it."""

import base64
import hashlib
import re
import secrets

from proxy.detection.issued_keys import KEY_LENGTH, PREFIX

_ID_LENGTH = 20


def new_key() -> str:
    """Returns a key of letters and digits, which fits a URL, a SigV4 credential and a subprotocol."""
    return PREFIX + _letters(secrets.token_bytes(KEY_LENGTH))[:KEY_LENGTH]


def digest_of(key: str) -> str:
    """Returns the hash that is stored. A fast one is enough, since the key is 260 random bits."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def id_of(key: str) -> str:
    """Returns the key's id. It is a part of the hash, so a key that has leaked shows which id to revoke."""
    return "key_" + _letters(hashlib.sha256(key.encode(errors="replace")).digest()[:15])[:_ID_LENGTH]


def is_id(text: str) -> bool:
    return re.fullmatch(f"key_[a-z2-7]{{{_ID_LENGTH}}}", text) is not None


def _letters(data: bytes) -> str:
    return base64.b32encode(data).decode().lower()

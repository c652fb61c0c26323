"""Reads stored bytes as somebody who has the key would, so that a search sees through encryption."""

import hmac
import re
import sqlite3
from contextlib import closing

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from proxy.storage.encryption.envelope import MAGIC

KEY = "9d1c7e52b08f43a6e5d27c91f04b8a63d7e20c5f"
OTHER_KEY = "41fb06d8a7c3952e0b6d4f17c8a29e35b0d76f4a"
_HEADER, _NONCE = 26, 12


def revealed(content, key):
    """Returns the bytes, and what each encrypted value in them says. Even a fragment is decrypted."""
    parts = [content]
    for found in re.finditer(re.escape(MAGIC), content):
        header, rest = content[found.start() :][:_HEADER], content[found.start() + _HEADER :][: 2**16]
        if len(rest) > _NONCE:
            counter = modes.CTR(rest[:_NONCE] + b"\0\0\0\2")  # NIST SP 800-38D, section 7.1.
            aes = algorithms.AES(hmac.digest(key.encode(), header, "sha256"))
            parts.append(Cipher(aes, counter).decryptor().update(rest[_NONCE:]))
    return b"\n".join(parts)


def revealed_file(path, key=None):
    """Returns a state file as `revealed` does. The key defaults to the one that was generated beside it."""
    generated = path.with_name("encryption.key")
    key = key or (generated.read_text().strip() if generated.exists() else KEY)
    return b"\n".join(revealed(each, key) for each in (path.read_bytes(), *_values_in(path)))


def _values_in(path):
    """Yields the encrypted values of a database, since a long one lies on several pages."""
    if path.name in ("ledger.db", "runs.db", "shelf.db"):
        with closing(sqlite3.connect(path)) as file:
            for (table,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                for row in file.execute(f"SELECT * FROM {table}").fetchall():
                    yield from (each for each in row if isinstance(each, bytes) and each.startswith(MAGIC))

"""The cipher with which stores encrypt what they keep, under `state.key` or a generated key."""

import asyncio
import base64
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from proxy.config.sections.state import State
from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.storage.encryption import envelope, key_file
from proxy.storage.encryption.envelope import Key
from proxy.storage.spec import StateFile

log = logging.getLogger(__name__)

T = TypeVar("T")


class KeyUnavailable(ProxyError):
    """A value cannot be encrypted or decrypted. The stored value is as it was, and must not be deleted."""

    def __init__(self, reason: str, message: str) -> None:
        reasons = [{"part": "state", "code": reason, "message": message}]
        super().__init__("STATE_UNAVAILABLE", message, reasons=reasons, retry_after=5)
        self.suggestion = "Try again later, and tell an operator if it lasts."


class Cipher:
    """Encrypts with the first key of `state.key`, and decrypts with any of them or with the generated key.

    A `context` names the place of a value, as in "token <id>". It must be the same on SQLite and on Redis. A
    value opens only under its own context, so one that is copied to another row is refused. Every method
    raises KeyUnavailable, and may be called from any thread.
    """

    def __init__(self, settings: Callable[[], State], files: Sequence[StateFile] = ()) -> None:
        self._settings = settings
        self._files = files
        self._given: tuple[State | None, list[Key]] = None, []
        self._generated: Key | None = None
        self._log_throttle = LogThrottle()

    @property
    def has_key(self) -> bool:
        """Whether values can be encrypted, which they cannot only in a fleet that has no `state.key`."""
        settings = self._settings()
        return bool(settings.key) or settings.redis is None

    async def prepare(self) -> None:
        """Reads or generates the key in a thread, so that `encrypt` can then neither block nor fail.

        Call it before an action whose result must be stored, such as the refresh of a token.
        """
        if self.has_key and not (self._generated or self._settings().key):
            await asyncio.to_thread(self._encrypting_key)

    def encrypt(self, plain: bytes, context: str) -> bytes:
        """Returns the value to store, which is `envelope.OVERHEAD` bytes longer, and differs each time."""
        return self._encrypting_key().encrypt(plain, envelope.digest_of(context))

    def decrypt(self, stored: bytes, context: str) -> bytes:
        """Returns the value that `encrypt` was given. It refuses a value that is not encrypted."""
        if not envelope.is_encrypted(stored) or envelope.stored_digest(stored) != envelope.digest_of(context):
            raise self._damaged()
        return self._opened(stored)

    def encrypt_text(self, plain: bytes, context: str) -> str:
        """Returns the value to store as ASCII, for a JSON document such as a copy in the backup."""
        return base64.b64encode(self.encrypt(plain, context)).decode()

    def decrypt_text(self, stored: str | bytes, context: str) -> bytes:
        try:
            return self.decrypt(base64.b64decode(stored), context)
        except ValueError:
            raise self._damaged() from None

    def encrypt_if_keyed(self, plain: bytes, context: str) -> bytes:
        """Encrypts a value that a fleet without a key stores as it is. An empty value stays empty."""
        return self.encrypt(plain, context) if plain and self.has_key else plain

    def decrypt_if_encrypted(self, stored: bytes, context: str) -> bytes:
        """Returns the value that `encrypt_if_keyed` was given, or that was stored before there was a key."""
        return self.decrypt(stored, context) if envelope.is_encrypted(stored) else stored

    def stored_anew(self, stored: bytes, context: str) -> bytes:
        """Returns a stored value as `encrypt_if_keyed` stores it now, or as it is if its key is missing."""
        try:
            return self.encrypt_if_keyed(self.decrypt_if_encrypted(stored, context), context)
        except KeyUnavailable:
            return stored

    def reencrypted(self, stored: T) -> T:
        """Returns an encrypted value, in bytes or in text, under the first key.

        Anything else is returned as it is, and so is a value that cannot be decrypted or encrypted.
        """
        with suppress(KeyUnavailable, ValueError):
            key_id = envelope.key_id_in(stored)
            if key_id and key_id != (key := self._encrypting_key()).id:
                return envelope.converted(
                    stored, lambda raw: key.encrypt(self._opened(raw), envelope.stored_digest(raw))
                )
        return stored

    def can_decrypt(self, text: str) -> bool:
        """Returns whether one of the keys opens a value from `encrypt_text`. It logs nothing."""
        with suppress(ValueError):
            key = self._key_with_id(envelope.key_id_in(text))
            return key is not None and key.decrypt(base64.b64decode(text)) is not None
        return False

    @property
    def key_ids(self) -> dict[str, str]:
        """The source of each key that decrypts, by its id. The key that encrypts comes first."""
        given = self._given_keys()
        sources: dict[str, str] = {}
        for number, key in enumerate(given):
            sources.setdefault(key.id, f"state.key[{number}]" if len(given) > 1 else "state.key")
        if (generated := self._generated_key()) and (self._settings().dir / key_file.NAME).exists():
            sources.setdefault(generated.id, key_file.NAME)
        return sources

    @property
    def encrypting_key_id(self) -> str | None:
        """The id of the key that encrypts, or None while there is none."""
        return next(iter(self.key_ids), None) if self.has_key else None

    def restore_key_file(self) -> None:
        """Writes the generated key again if its file has gone while the key is in use."""
        settings = self._settings()
        if self._generated and not settings.key and key_file.restore(settings.dir, self._generated.secret):
            log.warning("%s was deleted while in use, and is written again.", settings.dir / key_file.NAME)

    def _opened(self, stored: bytes) -> bytes:
        wanted = envelope.key_id_in(stored)
        key = self._key_with_id(wanted)
        if key is None:
            self._log(
                "decrypting",
                f"A stored value was encrypted with the key {wanted}, which this sidecar lacks. "
                f"Add that key to `state.key`, or restore {self._settings().dir / key_file.NAME}.",
            )
            message = f"A stored value is encrypted with the key {wanted}, which `state.key` lacks."
            raise KeyUnavailable("state_key_missing", message)
        if (plain := key.decrypt(stored)) is None:
            raise self._damaged()
        return plain

    def _key_with_id(self, wanted: str) -> Key | None:
        if key := next((each for each in self._given_keys() if each.id == wanted), None):
            return key
        generated = self._generated_key()
        return generated if generated and generated.id == wanted else None

    def _given_keys(self) -> list[Key]:
        settings = self._settings()
        if self._given[0] is not settings:
            self._given = settings, [Key(each.get_secret_value()) for each in settings.key]
        return self._given[1]

    def _generated_key(self) -> Key | None:
        """Returns the key in `state.dir`, which another process may have generated since the last look."""
        if self._generated is None:
            with suppress(key_file.KeyFileError):
                secret = key_file.read(self._settings().dir)
                self._generated = Key(secret) if secret else None
        return self._generated

    def _encrypting_key(self) -> Key:
        if given := self._given_keys():
            return given[0]
        if not self.has_key:
            raise KeyUnavailable("state_key_missing", "A fleet needs `state.key` to store this.")
        if self._generated is None:
            try:
                self._generated = Key(key_file.read_or_generate(self._settings().dir, self._files))
            except key_file.KeyFileError as error:
                self._log("generating", str(error))
                message = "Sidegate has no key with which to encrypt its state. Its log says why."
                raise KeyUnavailable("state_key_missing", message) from None
        return self._generated

    def _damaged(self) -> KeyUnavailable:
        self._log("damage", "An encrypted value in the store has been changed, or is another row's.")
        return KeyUnavailable("state_damaged", "An encrypted value has been damaged in the store.")

    def _log(self, topic: str, message: str) -> None:
        if self._log_throttle.allows(topic):
            log.error("%s", message)

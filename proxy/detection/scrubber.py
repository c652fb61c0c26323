"""Removes secrets and detected values from whatever Sidegate itself writes down, such as audit records."""

import re
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from adapters import json_text
from proxy.detection import issued_keys
from proxy.detection.editor import Editor
from proxy.detection.kinds import NUMBER_KINDS
from proxy.detection.patterns import PatternDetector
from proxy.detection.scanner import Scanner
from proxy.detection.values import edit_value

REDACTED = "[redacted]"
# A shorter "key", such as the `EMPTY` that local servers take, is also an ordinary word.
SHORTEST_SECRET = 8
LINK_PREFIX = "sglink"
"""The start of the secret in a link to connect an account. No detector finds it, since a user must get it."""
_LINK = re.compile(rf"{LINK_PREFIX}_[a-p]{{32}}")
_LINK_PREFIX_IN_BYTES = LINK_PREFIX.encode()


def _masking(scanner: Scanner, kinds: Iterable[str]) -> Editor:
    return Editor(scanner, dict.fromkeys(kinds, "mask"))


class Scrubber:
    """Replaces secrets and issued keys with `[redacted]`, and masks every value that a strict scan finds."""

    def __init__(
        self, secrets: Iterable[str], scanner: Scanner | None = None, protected: Collection[str] = ()
    ) -> None:
        """Takes the secrets to remove.

        `protected` lists the kinds that the configuration redacts anywhere.
        """
        self._set_secrets(secrets)
        scanner = (scanner or Scanner()).strict()
        self.editor = _masking(scanner, (kind for each in scanner.detectors for kind in each.kinds))
        self.cache: dict[tuple[str, str], str] | None = None
        self._for_names = _masking(scanner, (*NUMBER_KINDS, "credential", *protected))

    def _set_secrets(self, secrets: Iterable[str]) -> None:
        long_enough = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self._in_json = [json_text.dump_plain(secret)[1:-1] for secret in self._secrets]

    def with_secrets(self, secrets: Iterable[str]) -> "Scrubber":
        """Returns a scrubber that also removes these secrets, which only one request has."""
        extended = copy(self)
        extended._set_secrets([*self._secrets, *secrets])  # noqa: SLF001
        return extended

    def knowing(self, known: Sequence[PatternDetector]) -> "Scrubber":
        """Returns a scrubber that also masks these known values, which no detector might find on its own."""
        if not known:
            return self
        kinds = [*self.editor.actions, *(kind for each in known for kind in each.kinds)]
        extended = copy(self)
        extended.editor = replace(self.editor, actions=dict.fromkeys(kinds, "mask"), known=known)
        return extended

    def remembering(self) -> "Scrubber":
        """Returns a scrubber that masks each text only once.

        It keeps the texts, so use it for one call only.
        """
        if self.cache is not None:
            return self
        caching = copy(self)
        caching.cache = {}
        return caching

    def may_hold(self, text: str, label: str = "") -> bool:
        return True

    def may_hold_in_numbers(self, numbers: str, label: str) -> bool:
        return self._without_secrets(numbers) != numbers or self.editor.may_hold_in_numbers(numbers, label)

    def text(self, text: str, label: str = "") -> str:
        if self.cache is None:
            return self.editor.text(self._without_secrets(text), label)
        if (text, label) not in self.cache:
            self.cache[text, label] = self.editor.text(self._without_secrets(text), label)
        return self.cache[text, label]

    def too_deep(self) -> str:
        return REDACTED

    def name(self, text: str) -> str:
        """Returns the scrubbed name of a user or a tenant.

        An email address stays unless that kind is protected, because it is often all that identifies the
        caller.
        """
        return self._for_names.text(self._without_secrets(text))

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets if len(text) >= SHORTEST_SECRET else ():
            text = text.replace(secret, REDACTED)
        if LINK_PREFIX in text:
            text = _LINK.sub(REDACTED, text)
        return issued_keys.IN_TEXT.sub(REDACTED, text) if issued_keys.PREFIX in text else text

    def without_secrets(self, body: bytes) -> bytes:
        """Returns encoded JSON without the secrets. It does not look for other values."""
        for secret in self._in_json:
            body = body.replace(secret, REDACTED.encode())
        if issued_keys.PREFIX_IN_BYTES in body:
            return issued_keys.IN_BYTES.sub(REDACTED.encode(), body)
        return body

    def json(self, value: Any) -> bytes:
        """Returns the value, scrubbed and encoded as JSON."""
        dumped, editor = json_text.dump_plain(value), self.editor
        has_known = editor.known or _LINK_PREFIX_IN_BYTES in dumped
        if has_known or editor.scanner.json_may_hold(dumped) or self.without_secrets(dumped) != dumped:
            return json_text.dump_plain(edit_value(value, self))
        return dumped

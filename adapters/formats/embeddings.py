"""The base of every embeddings format."""

import json
from contextlib import suppress
from typing import ClassVar

from adapters.formats.base import WireFormat
from adapters.json_text import JsonObject


class EmbeddingsFormat(WireFormat):
    """An API whose responses are vectors. Their millions of numbers need no guard, and are not parsed."""

    purpose = "embed"
    returns_vectors = True
    usage_key: ClassVar[str]
    """The member of a response that has its token counts."""

    def parse_response(self, body: bytes) -> JsonObject:
        """Returns an object with only the response's usage, or an empty one if that cannot be found."""
        _, found, rest = body.rpartition(b'"%b"' % self.usage_key.encode())
        with suppress(ValueError, RecursionError):
            text = rest[:4096].decode(errors="replace").lstrip(": \t\r\n")
            return {self.usage_key: json.JSONDecoder().raw_decode(text)[0]} if found else {}
        return {}

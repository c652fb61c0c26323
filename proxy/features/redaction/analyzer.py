"""Asks a Presidio analyzer for the names and addresses in texts."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Iterable, Iterator

from cachetools import LRUCache
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Unreadable
from proxy.detection.kinds import Span
from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.features.redaction import config
from proxy.upstream.client import Client

log = logging.getLogger(__name__)

MAX_REMEMBERED = 20_000
"""The number of texts whose results are cached. A history comes with every turn, and is analysed once."""
_PIECE, _OVERLAP = 20_000, 200
_BATCH = 100_000
_IDEOGRAPHIC = ("zh", "ja")
_HAN = re.compile("[\u3400-\u9fff]")
_OTHER_LETTERS = re.compile(r"[^\W\d_\u3400-\u9fff]{2}")
_NOT_PROSE = re.compile(r"[a-z0-9_./-]*|[!-~]{200,}")
_JSON = CIMultiDict({"Content-Type": "application/json"})


class Analyzer:
    """The client of one Presidio analyzer, with a cache of its results."""

    def __init__(self, settings: config.Analyzer, client: Client) -> None:
        self.settings = settings
        self._client = client
        self._remembered = LRUCache[bytes, list[Span]](MAX_REMEMBERED)
        self._log_throttle = LogThrottle()

    async def values_in(self, texts: Iterable[str]) -> dict[str, str]:
        """Returns each value found, with its kind. Raises DETECTOR_UNAVAILABLE if any text goes unread."""
        pieces = [
            piece for text in sorted(texts) if not _NOT_PROSE.fullmatch(text) for piece in _pieces(text)
        ]
        try:
            async with asyncio.timeout(self.settings.timeout):
                found = [
                    each
                    for language in self.settings.languages
                    for each in await self._values_in_language(language, pieces)
                ]
        except (OSError, Unreadable, LookupError, TypeError, ValueError) as error:
            raise self._unavailable(error) from None
        return dict(sorted(found))

    async def _values_in_language(self, language: str, pieces: list[str]) -> list[tuple[str, str]]:
        reads_han = language in _IDEOGRAPHIC
        script = _HAN if reads_han else _OTHER_LETTERS
        digests = {piece: _digest(language, piece) for piece in pieces if script.search(piece)}
        spans = {
            piece: self._remembered[digest] for piece, digest in digests.items() if digest in self._remembered
        }
        for batch in _batches([piece for piece in digests if piece not in spans]):
            spans.update(zip(batch, await self._analyze(language, batch), strict=True))
        for piece, digest in digests.items():
            self._remembered[digest] = spans[piece]
        values = [
            (piece[start:end].strip(), kind) for piece, own in spans.items() for start, end, kind in own
        ]
        # A model guesses wildly at a script that it was not trained on.
        return [
            (value, kind)
            for value, kind in values
            if len(value) > 1 and bool(_HAN.search(value)) == reads_han
        ]

    async def _analyze(self, language: str, texts: list[str]) -> list[list[Span]]:
        settings = self.settings
        options = {
            "language": language,
            "entities": list(settings.entities),
            "score_threshold": settings.threshold,
        }
        body = json_text.dump_plain({"text": texts, **options})
        # Each call waits for this request, so a pace here would cap the sidecar's throughput.
        response = await self._client.fetch(
            f"{settings.url}/analyze", _JSON, body, seconds=settings.timeout, is_paced=False
        )
        results_by_text = json_text.parse(response)
        if not all(isinstance(each, list) for each in results_by_text):
            raise TypeError
        return [
            [
                Span(int(each["start"]), int(each["end"]), settings.entities[each["entity_type"]])
                for each in results
            ]
            for results in results_by_text
        ]

    def _unavailable(self, error: Exception) -> ProxyError:
        if isinstance(error, OSError):
            why = str(error) or "the server did not answer in time"
        else:
            why = "its answer is not Presidio's"
        if self._log_throttle.allows():
            advice = "It needs Presidio 2.2.361 or later, with a model for each of `languages`"
            log.error("Calls are refused, since redaction.analyzer fails: %s. %s.", why, advice)
        return ProxyError("DETECTOR_UNAVAILABLE", f"The analyzer could not read this call's text: {why}.")


def _digest(language: str, text: str) -> bytes:
    return hashlib.sha256(f"{language} {text}".encode(errors="replace")).digest()


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE + _OVERLAP] for start in range(0, len(text), _PIECE))


def _batches(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and size + len(text) > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text) + _OVERLAP
    if batch:
        yield batch

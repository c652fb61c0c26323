"""Asks a Presidio analyzer for the names and addresses in texts."""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from cachetools import LRUCache

from proxy.core.host import Host
from proxy.detection.kinds import Span
from proxy.features.redaction import config
from proxy.upstream.classifier_gate import ClassifierGate, JsonEndpoint
from proxy.upstream.client import Destination

MAX_REMEMBERED = 20_000
"""The number of texts whose results are cached. A history comes with every turn, and is analysed once."""
_PIECE, _OVERLAP = 20_000, 200
_BATCH = 100_000
_IDEOGRAPHIC = ("zh", "ja")
_HAN = re.compile("[\u3400-\u9fff]")
_OTHER_LETTERS = re.compile(r"[^\W\d_\u3400-\u9fff]{2}")
_NOT_PROSE = re.compile(r"[a-z0-9_./-]*|[!-~]{200,}")
_ADVICE = " `redaction.analyzer` needs Presidio 2.2.361 or later, with a model for each of `languages`."


class Analyzer:
    """The client of one Presidio analyzer, with a cache of its results for each caller."""

    def __init__(self, name: str, settings: config.Analyzer, host: Host) -> None:
        self.settings = settings
        self.gate = ClassifierGate(name, "the analyzer", settings, host.metrics, _ADVICE)
        server = Destination(settings.url)
        self._endpoint = JsonEndpoint(host.client, server, f"{server.base_path}/analyze", settings.timeout)
        self._remembered = LRUCache[bytes, list[Span]](MAX_REMEMBERED)

    async def values_in(self, texts: Iterable[str], caller: str) -> dict[str, str]:
        """Returns each value found, with its kind. Raises NoVerdict if any text goes unread."""
        pieces = [
            piece for text in sorted(texts) if not _NOT_PROSE.fullmatch(text) for piece in _pieces(text)
        ]
        deadline = time.monotonic() + self.settings.timeout
        found = [
            each
            for language in self.settings.languages
            for each in await self._values_in_language(language, pieces, caller, deadline)
        ]
        return dict(sorted(found))

    async def _values_in_language(
        self, language: str, pieces: list[str], caller: str, deadline: float
    ) -> list[tuple[str, str]]:
        reads_han = language in _IDEOGRAPHIC
        script = _HAN if reads_han else _OTHER_LETTERS
        digests = {piece: _digest(caller, language, piece) for piece in pieces if script.search(piece)}
        spans = {
            piece: self._remembered[digest] for piece, digest in digests.items() if digest in self._remembered
        }
        for batch in _batches([piece for piece in digests if piece not in spans]):
            spans |= await self.gate.call(caller, partial(self._analyze, language, batch), deadline)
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

    async def _analyze(self, language: str, texts: list[str]) -> dict[str, list[Span]]:
        settings = self.settings
        options = {
            "language": language,
            "entities": list(settings.entities),
            "score_threshold": settings.threshold,
        }
        results_by_text: Any = await self._endpoint.post({"text": texts, **options})
        if not all(isinstance(each, list) for each in results_by_text):
            raise TypeError
        return {
            text: [
                Span(int(each["start"]), int(each["end"]), settings.entities[each["entity_type"]])
                for each in results
            ]
            for text, results in zip(texts, results_by_text, strict=True)
        }


def _digest(caller: str, language: str, text: str) -> bytes:
    return hashlib.sha256(f"{caller} {language} {text}".encode(errors="replace")).digest()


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

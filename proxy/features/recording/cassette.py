"""The file of recorded exchanges: JSON Lines, each an answer with a digest of its request."""

import json
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from proxy.errors import OperatorError, ProxyError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class CassetteError(OperatorError):
    """The message says what to change."""


class RequestKey(NamedTuple):
    upstream: str
    name: str
    """The model, the tool or the request."""
    digest: str


class RecordedResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


_TIMEOUT = RequestKey("", "the case timed out", "")


class Cassette:
    def __init__(self, file: Path, *, is_replaying: bool) -> None:
        self.is_replaying = is_replaying
        self.case = ""
        """The case of an evaluation that is under way. Each has its own exchanges."""
        self.changed = 0
        """Answers that were given to another request than they were recorded for."""
        self.file = file
        self._descriptor: int | None = None
        self._unused: dict[tuple[str, str, str], list[tuple[str, RecordedResponse]]] = {}
        self._last: dict[tuple[str, RequestKey], RecordedResponse] = {}
        try:
            if is_replaying or file.exists():  # Recording over some other file would destroy it.
                self._read()
            if not is_replaying:
                os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError as error:
            raise CassetteError(f"{file}: {error.strerror}") from None

    def _read(self) -> None:
        for number, line in enumerate(self.file.read_bytes().splitlines(), 1):
            try:
                if line.strip():
                    self._take_in(json.loads(line))
            except (ValueError, LookupError, TypeError):
                raise CassetteError(f"{self.file}:{number}: this is not a line of a recording") from None

    def _take_in(self, line: dict[str, Any]) -> None:
        if line["format"] > FORMAT_VERSION:
            raise CassetteError(f"{self.file} has the format of a newer Sidegate")
        answer = RecordedResponse(int(line["status"]), dict(line["headers"]), str(line["body"]))
        self._last.setdefault(
            (line["case"], RequestKey(line["upstream"], line["name"], line["digest"])), answer
        )
        self._unused.setdefault((line["case"], line["upstream"], line["name"]), []).append(
            (line["digest"], answer)
        )

    def record(self, question: RequestKey, answer: RecordedResponse) -> None:
        line = {"format": FORMAT_VERSION, "case": self.case, **question._asdict(), **answer._asdict()}
        try:
            # Not before now, so that a start which fails leaves the old recording.
            self._descriptor = self._descriptor or os.open(self.file, os.O_WRONLY | os.O_TRUNC)
            os.write(
                self._descriptor,
                json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n",
            )
        except OSError as error:
            log.error("An exchange could not be recorded in %s: %s", self.file, error.strerror)

    def has_timed_out(self, has_now: bool, *, is_whole: bool) -> bool:
        """A case that waited in vain is refused at once in a replay, and still counts as timed out."""
        if has_now and not self.is_replaying:
            self.record(_TIMEOUT, RecordedResponse(504, {}, ""))
        return has_now or (self.is_replaying and not is_whole and (self.case, _TIMEOUT) in self._last)

    def has(self, question: RequestKey) -> bool:
        return (self.case, question) in self._last

    def answer_to(self, question: RequestKey, *, may_differ: bool = False) -> RecordedResponse:
        """Its own. With `may_differ`, else the next that the same model or tool gave."""
        unused = self._unused.get((self.case, question.upstream, question.name), [])
        own = next((each for each in unused if each[0] == question.digest), None)
        if own is None and (answer := self._last.get((self.case, question))):
            return answer
        if own is None and not (unused and may_differ):
            message = f"The recording has no further answer from '{question.name}' on '{question.upstream}'."
            refusal = ProxyError.because("UPSTREAM_FAILED", "action", "NOT_RECORDED", message)
            refusal.retryable = False
            raise refusal
        if own is None:
            own, self.changed = unused[0], self.changed + 1
            log.warning(
                "A request to %r differs from those recorded, and gets the next answer.", question.name
            )
        unused.remove(own)
        self._last[self.case, question] = own[1]
        return own[1]

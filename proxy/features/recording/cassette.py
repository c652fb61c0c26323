"""A cassette is a file of recorded exchanges: JSON Lines, each a response with a digest of its request."""

import json
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from proxy.errors import OperatorError, ProxyError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class CassetteError(OperatorError):
    """A cassette cannot be used. The message says what to change."""


class RequestKey(NamedTuple):
    """The key that identifies a request in a cassette."""

    upstream: str
    name: str
    """The name of the model, the tool or the passthrough request."""
    digest: str


class RecordedResponse(NamedTuple):
    """An upstream's response as a cassette stores it, after redaction."""

    status: int
    headers: dict[str, str]
    body: str


_TIMEOUT = RequestKey("", "the case timed out", "")


class Cassette:
    """Records exchanges to a file, or replays them from it."""

    def __init__(self, file: Path, *, is_replaying: bool) -> None:
        self.is_replaying = is_replaying
        self.case = ""
        """The evaluation case that is under way. Each case has its own exchanges."""
        self.changed = 0
        """The number of responses that were replayed for another request than they were recorded for."""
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
                    self._load_line(json.loads(line))
            except (ValueError, LookupError, TypeError):
                raise CassetteError(f"{self.file}:{number}: this is not a line of a recording") from None

    def _load_line(self, line: dict[str, Any]) -> None:
        if line["format"] > FORMAT_VERSION:
            raise CassetteError(f"{self.file} has the format of a newer Sidegate")
        response = RecordedResponse(int(line["status"]), dict(line["headers"]), str(line["body"]))
        self._last.setdefault(
            (line["case"], RequestKey(line["upstream"], line["name"], line["digest"])), response
        )
        self._unused.setdefault((line["case"], line["upstream"], line["name"]), []).append(
            (line["digest"], response)
        )

    def record(self, request: RequestKey, response: RecordedResponse) -> None:
        line = {"format": FORMAT_VERSION, "case": self.case, **request._asdict(), **response._asdict()}
        try:
            # The file is truncated only now, so that a failed start leaves the old recording.
            self._descriptor = self._descriptor or os.open(self.file, os.O_WRONLY | os.O_TRUNC)
            os.write(
                self._descriptor,
                json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n",
            )
        except OSError as error:
            log.error("An exchange could not be recorded in %s: %s", self.file, error.strerror)

    def has_timed_out(self, has_now: bool, *, is_whole: bool) -> bool:
        """Returns whether the current case counts as timed out, and records a real timeout.

        In a replay, a case that once timed out is refused at once, and so ends incomplete. It still counts
        as timed out.
        """
        if has_now and not self.is_replaying:
            self.record(_TIMEOUT, RecordedResponse(504, {}, ""))
        return has_now or (self.is_replaying and not is_whole and (self.case, _TIMEOUT) in self._last)

    def has(self, request: RequestKey) -> bool:
        return (self.case, request) in self._last

    def response_to(self, request: RequestKey, *, may_differ: bool = False) -> RecordedResponse:
        """Returns the response that was recorded for this request. Raises ProxyError if there is none.

        With `may_differ`, an unknown request gets the next unused response of the same model or tool.
        """
        unused = self._unused.get((self.case, request.upstream, request.name), [])
        match = next((each for each in unused if each[0] == request.digest), None)
        if match is None and (response := self._last.get((self.case, request))):
            return response
        if match is None and not (unused and may_differ):
            message = f"The recording has no further answer from '{request.name}' on '{request.upstream}'."
            refusal = ProxyError.because("UPSTREAM_FAILED", "action", "NOT_RECORDED", message)
            refusal.retryable = False
            raise refusal
        if match is None:
            match, self.changed = unused[0], self.changed + 1
            log.warning(
                "A request to %r differs from those recorded, and gets the next answer.", request.name
            )
        unused.remove(match)
        self._last[self.case, request] = match[1]
        return match[1]

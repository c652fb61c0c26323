"""One child process that speaks in lines: how it starts, what it inherits, and how it is stopped."""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from proxy.detection.scrubber import Scrubber

log = logging.getLogger(__name__)

GRACE = 2.0
"""The seconds that a process has to exit once stdin is closed, and again after TERM."""
_REAPING = 5.0
_STDERR_TAIL = 2048
_LINES_LOGGED = 3
_STDIN, _STDOUT = 0, 1
# Whatever else the sidecar has may be a secret: even a proxy's URL can hold a password.
_INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
)


class Launch(NamedTuple):
    """The settings with which an upstream's processes are started."""

    name: str
    command: list[str]
    environment: dict[str, str]
    folder: Path
    max_line: int


class Reader(Protocol):
    """Receives the lines that a process writes to stdout."""

    def line_received(self, line: bytes) -> None: ...

    def line_lost(self) -> None:
        """Is called for a line that was too long to read."""

    def process_ended(self) -> None:
        """Is called once, after the last line, and also when the process never started."""


class Process(asyncio.SubprocessProtocol):
    """A child process. A task of its own runs it, so no cancelled request leaves it half started."""

    _stdin: asyncio.WriteTransport

    def __init__(self, launch: Launch, reader: Reader) -> None:
        self._launch = launch
        self._reader = reader
        self._partial = bytearray()
        self._is_skipping = False
        self._stderr = b""
        self._start_fault: str | None = None
        self._was_asked_to_stop = False
        self._tried, self._ending = asyncio.Event(), asyncio.Event()
        self._exited, self._drained = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run())

    async def start_fault(self) -> str | None:
        """Waits for the process to start, and returns why it failed to, or None."""
        await self._tried.wait()
        return self._start_fault

    @property
    def is_running(self) -> bool:
        return self._tried.is_set() and not self.is_ending

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    @property
    def is_backed_up(self) -> bool:
        return self._stdin.get_write_buffer_size() > self._launch.max_line

    def write_line(self, line: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(line + b"\n")

    def stop(self) -> None:
        if not self.is_ending:
            self._was_asked_to_stop = True
            self._ending.set()

    async def stopped(self) -> None:
        await asyncio.shield(self._task)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL:]
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._gather(end)
            self._end_line()
        self._gather(rest)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            self._end_line()
            self._drained.set()
        if fd in (_STDIN, _STDOUT):
            self._ending.set()

    def process_exited(self) -> None:
        self._exited.set()
        self._ending.set()

    def _gather(self, piece: bytes) -> None:
        if self._is_skipping:
            return
        self._partial += piece
        if len(self._partial) > self._launch.max_line:
            log.warning("upstream %s wrote a line of over %d bytes", self._launch.name, self._launch.max_line)
            self._partial.clear()
            self._is_skipping = True
            self._reader.line_lost()

    def _end_line(self) -> None:
        line, self._is_skipping = bytes(self._partial), False
        self._partial.clear()
        if line:
            self._reader.line_received(line)

    async def _run(self) -> None:
        try:
            if transport := await self._start():
                try:
                    await self._ending.wait()
                    await self._terminate(transport.get_pid())
                finally:
                    transport.close()
                self._report(transport.get_returncode())
        finally:
            self._ending.set()
            self._reader.process_ended()

    async def _start(self) -> asyncio.SubprocessTransport | None:
        launch = self._launch
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            # In a group of its own, a signal reaches what a launcher such as npx has started.
            transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *launch.command,
                cwd=launch.folder,
                env=inherited | launch.environment,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            number = error.errno if isinstance(error, OSError) else None
            self._start_fault = os.strerror(number) if number else "its command or environment is not valid"
            return None
        finally:
            self._tried.set()
        self._stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN))
        return transport

    async def _terminate(self, group: int) -> None:
        self._stdin.close()
        await _wait(GRACE, self._exited)
        _signal(group, signal.SIGTERM)
        # Stdout stays open for as long as any child that shares it lives, so they get their time too.
        await _wait(GRACE, self._exited, self._drained)
        _signal(group, signal.SIGKILL)
        await _wait(_REAPING, self._exited)

    def _report(self, status: int | None) -> None:
        if self._was_asked_to_stop:
            return
        tail = self._stderr.decode(errors="replace")
        for value in sorted(filter(None, self._launch.environment.values()), key=len, reverse=True):
            tail = tail.replace(value, "***")
        if len(self._stderr) == _STDERR_TAIL:  # The cut may have gone through a secret.
            tail = tail.partition("\n")[2]
        last_lines = "\n".join(Scrubber(()).text(tail).strip().splitlines()[-_LINES_LOGGED:])
        ending = "A process of the upstream %r ended by itself, with status %s. Its last words: %r"
        log.warning(ending, self._launch.name, status, last_lines)


async def _wait(seconds: float, *events: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()


def _signal(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)

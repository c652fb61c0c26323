"""The sidecar's side of the reader process. A thread would compete with calls for the interpreter's lock."""

import asyncio
import pickle
import socket
import subprocess
import sys
from pathlib import Path

from proxy.admin_support.reader.child import JOB_TIMEOUT, LENGTH, Job, JobResult
from proxy.errors import ProxyError

MAX_WAITING = 16
MAX_WAITING_PER_TENANT = 8
IDLE_TIMEOUT = 60.0
_ROOT = Path(__file__).parents[3]
# As in the launcher, Sidegate's packages go before a product's own of the same names.
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); from proxy.admin_support.reader.child import serve; serve()"
)


class Worker:
    """Runs one job at a time in a child process, which starts with the first job and ends when idle."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waiting: list[str | None] = []
        """The tenant of each job that has not ended."""
        self._child: _Child | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def run(self, job: Job, tenant: str | None) -> bytes:
        """Returns the job's result as JSON. Raises BUSY if the queue, or the tenant's share, is full."""
        has_its_share = tenant is not None and self._waiting.count(tenant) >= MAX_WAITING_PER_TENANT
        if has_its_share or len(self._waiting) >= MAX_WAITING:
            raise ProxyError("BUSY", "Too many reads of the log are waiting.", retry_after=1)
        self._waiting.append(tenant)
        try:
            async with asyncio.timeout(JOB_TIMEOUT), self._lock:
                result = await self._exchange(job)
        except TimeoutError:
            message = f"Reading the log took over {JOB_TIMEOUT} s. Narrow the time, or use `sidegate audit`."
            raise ProxyError("BUSY", message) from None
        except (OSError, EOFError):
            raise ProxyError("AUDIT_UNAVAILABLE", "The process that reads the log has failed.") from None
        finally:
            self._waiting.remove(tenant)
        if isinstance(result, bytes):
            return result
        error_class, code, message = result
        raise error_class(code, message)

    async def _exchange(self, job: Job) -> JobResult:
        if self._idle:
            self._idle.cancel()
        try:
            if self._child and self._child.has_ended:
                self._end()
            self._child = self._child or _Child()
            result: JobResult = pickle.loads(await self._child.ask(pickle.dumps(job)))
        except BaseException:
            self._end()  # This also stops a long search whose caller has left.
            raise
        self._idle = asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self._end)
        return result

    def _end(self) -> None:
        if self._child:
            self._child.end()
        self._child = None


class _Child:
    """One reader process, and the socket to it."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            # The child has its own process group, which Ctrl-C misses. It ends when the socket closes.
            command = [sys.executable, "-P", "-c", _START, str(_ROOT)]
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, process_group=0
            )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    async def ask(self, message: bytes) -> bytes:
        await asyncio.get_running_loop().sock_sendall(self._socket, LENGTH.pack(len(message)) + message)
        return await self._receive(*LENGTH.unpack(await self._receive(LENGTH.size)))

    async def _receive(self, size: int) -> bytes:
        received = bytearray()
        while len(received) < size:
            if not (chunk := await asyncio.get_running_loop().sock_recv(self._socket, size - len(received))):
                raise EOFError
            received += chunk
        return bytes(received)

    def end(self) -> None:
        self._process.kill()
        self._socket.close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)

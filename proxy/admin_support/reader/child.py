"""The main loop of the reader process.

Jobs arrive pickled from the process's own sidecar, over a socket that only those two hold.
"""

import logging
import os
import pickle
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.errors import ProxyError

Job = Callable[[], JsonObject]
"""A function to run in the reader process.

It must be picklable, such as a `partial` of a module's function.
"""
JobResult = bytes | tuple[type[ProxyError], str, str]
"""A job's result as JSON, or the class, the code and the message of its error."""

LENGTH = struct.Struct("!I")
JOB_TIMEOUT = 30
MAX_RESULT_BYTES = 16 * 1024**2
_NICENESS = 10
"""The process's niceness. On a core that it shares with the sidecar, it gets under a tenth of the time."""


def serve() -> None:
    os.nice(_NICENESS)
    logging.disable()  # The sidecar itself logs the faults of its stores.
    with suppress(ConnectionError), socket.socket(fileno=0) as channel, channel.makefile("rb") as incoming:
        while head := incoming.read(LENGTH.size):
            signal.alarm(2 * JOB_TIMEOUT)  # Ends this process if the sidecar is killed during the job.
            result = pickle.dumps(_run(pickle.loads(incoming.read(*LENGTH.unpack(head)))))
            signal.alarm(0)
            channel.sendall(LENGTH.pack(len(result)) + result)


def _run(job: Job) -> JobResult:
    try:
        written = json_text.dump_plain(job())
    except ProxyError as error:
        return type(error), error.code, error.message
    except OSError as error:
        return ProxyError, "AUDIT_UNAVAILABLE", f"The audit log cannot be read: {error.strerror}."
    if len(written) > MAX_RESULT_BYTES:
        return ProxyError, "TOO_LARGE", "The answer is too large. Ask for less, or use `sidegate audit`."
    return written

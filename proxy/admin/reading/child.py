"""The worker's side. Jobs come pickled from its own sidecar, over a socket that only those two hold."""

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
Answer = bytes | tuple[type[ProxyError], str, str]
"""JSON, or the class, the code and the message of a refusal."""

LENGTH = struct.Struct("!I")
PATIENCE = 30
MAX_ANSWER_BYTES = 16 * 1024**2
_NICENESS = 10
"""On a core that it shares with the sidecar, this gets it under a tenth of the time."""


def serve() -> None:
    os.nice(_NICENESS)
    logging.disable()  # The sidecar tells of its own stores.
    with suppress(ConnectionError), socket.socket(fileno=0) as link, link.makefile("rb") as incoming:
        while head := incoming.read(LENGTH.size):
            signal.alarm(2 * PATIENCE)  # In case the sidecar is killed during the job.
            answer = pickle.dumps(_answer(pickle.loads(incoming.read(*LENGTH.unpack(head)))))
            signal.alarm(0)
            link.sendall(LENGTH.pack(len(answer)) + answer)


def _answer(job: Job) -> Answer:
    try:
        written = json_text.dump_plain(job())
    except ProxyError as refusal:
        return type(refusal), refusal.code, refusal.message
    except OSError as error:
        return ProxyError, "AUDIT_UNAVAILABLE", f"The audit log cannot be read: {error.strerror}."
    if len(written) > MAX_ANSWER_BYTES:
        return ProxyError, "TOO_LARGE", "The answer is too large. Ask for less, or use `sidegate audit`."
    return written

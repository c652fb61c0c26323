"""The refusal that passes from the process that reads the log to the gate that records the read."""

from proxy.errors import ProxyError


class HiddenRecord(ProxyError):
    """A record outside the reader's tenant. The reader is told that there is none, and the log says why."""

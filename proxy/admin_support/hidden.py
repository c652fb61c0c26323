"""The error by which the reader process says that a record belongs to another tenant."""

from proxy.errors import ProxyError


class HiddenRecord(ProxyError):
    """A record outside the reader's tenant. The reader gets NOT_FOUND, and the `access` record says why."""

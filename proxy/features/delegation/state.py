"""The delegation feature's state for one request."""

from typing import NamedTuple

from proxy.identity.issued_key import IssuedKey


class Issued(NamedTuple):
    """The key that a request has delegated."""

    key: IssuedKey

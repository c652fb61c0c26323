"""The one implementation of `Permit`. An import rule keeps this module within its package."""

from typing import TypeVar

from proxy.core.permit import Permit
from proxy.core.request import Request

R = TypeVar("R", bound=Request)


class IssuedPermit(Permit[R]):
    """A permit that authorization has issued."""

    __slots__ = ()

    def issued_by_authorization(self) -> None:
        """Marks the class as concrete."""

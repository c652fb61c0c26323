"""The proof that policy has allowed a request. Nothing can be sent without one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Final, Generic, NamedTuple, TypeVar

from proxy.core.decisions import Evaluation
from proxy.core.request import Request
from proxy.core.upstream import Candidate
from proxy.detection.fields import FieldRule
from proxy.policy.decision import ByDirection

R = TypeVar("R", bound=Request, covariant=True)


class Grant(NamedTuple):
    """A model that policy lets the caller use."""

    candidate: Candidate
    evaluation: Evaluation


class Permit(ABC, Generic[R]):
    """A request together with the decision that allows it.

    The class is abstract. Its only implementation is private to `proxy.authorization`, so no other code
    can make a permit. It is no dataclass, because `replace` would then make one for another request.
    """

    __slots__ = ("evaluation", "fields", "grants", "redaction_actions", "request")

    def __init__(
        self,
        request: R,
        evaluation: Evaluation,
        redaction_actions: ByDirection,
        fields: tuple[FieldRule, ...],
        grants: tuple[Grant, ...] = (),
    ) -> None:
        self.request: Final = request
        self.evaluation: Final = evaluation
        self.redaction_actions: Final = redaction_actions
        """The redaction action for each kind of sensitive value, in each direction."""
        self.fields: Final = fields
        """The fields that must be taken out of a tool's result."""
        self.grants: Final = grants
        """The models that may serve a model request, best first."""

    @property
    def needs_approval(self) -> bool:
        return self.evaluation.decision.confirm

    @abstractmethod
    def issued_by_authorization(self) -> None:
        """Does nothing. It exists to keep this class abstract."""

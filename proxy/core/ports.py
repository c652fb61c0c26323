"""The services that the pipeline needs from a feature. One feature implements each, and the plan holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from multidict import CIMultiDict

from adapters.connectors.contract import Result
from adapters.formats.contract import TextFilter
from adapters.json_text import JsonObject
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.caller import Caller
from proxy.core.decisions import Evaluation
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.core.taint import DataLabel
from proxy.detection.editor import ActionsByKind, Editor
from proxy.detection.fields import FieldRule
from proxy.detection.scanner import Scanner
from proxy.errors import ProxyError
from proxy.identity.issued_key import IssuedKey
from proxy.policy.confirmations import ADMINS, ApproverGroup
from proxy.tools.catalog import Tool
from proxy.upstream.classifier_gate import ClassifierGate
from proxy.upstream.client import Exchange

if TYPE_CHECKING:
    from proxy.core.batches import Ledger
    from proxy.core.feature import ResultBody
    from proxy.core.flow import Flow


class TextMasker(Protocol):
    """Masks the text of one response of a model."""

    def text_filter(self, path: tuple[str, ...] = ()) -> TextFilter: ...

    def mask(self, text: str, *, is_repeat: bool = False) -> str: ...

    def mask_data(self, value: Any, path: tuple[str, ...]) -> Any: ...

    def mask_output(self, arguments: Any) -> Any:
        """Returns the masked arguments of an output tool, which hold the model's reply to the user."""

    def mask_own(self, value: Any) -> Any:
        """Returns Sidegate's own data, such as a report, masked, since it may quote a model or a tool."""

    def mask_notice(self, text: str) -> str:
        """Returns a masked sentence of Sidegate's own, which may quote the model."""

    def for_errors(self) -> TextMasker: ...


class ResultMasker(Protocol):
    """Masks one result of a tool, and takes its protected fields out."""

    def data(self, value: Any, label: str = "") -> Any: ...

    def quote(self, value: Any) -> Any:
        """Returns a masked part of the result that Sidegate repeats. Its values are not counted again."""

    def message(self, message: Any) -> Any:
        """Returns a masked message of MCP."""

    def message_without_fields(self, message: Any) -> Any: ...

    def body_without_fields(self, body: bytes, content_type: str) -> bytes: ...

    def body(self, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
        """Returns a body of any type, masked and without protected fields or secrets.

        It returns the same bytes if nothing had to change.
        """

    def require_no_text(self, content_type: str) -> None:
        """Refuses binary data that may hold text, since it would pass without being masked."""


class Accounts(ABC):
    """Keeps the books of issued keys, and of what is charged after its request has ended."""

    @property
    @abstractmethod
    def batches(self) -> Ledger:
        """The ledger of batches. Reading this imports it."""

    @abstractmethod
    def checked_budget(self, given: Any) -> JsonObject:
        """Returns the budget that was requested for a key, as it is stored. It raises Malformed."""

    @abstractmethod
    async def spent_by(self, keys: Sequence[IssuedKey]) -> list[JsonObject]:
        """Returns what each key and its descendants have spent: the `total`, and by its budget's periods."""


class Redactor(ABC):
    """Finds and hides sensitive values. Policy can ask for that on any request, so it is always there."""

    kinds: frozenset[str]
    """The kinds of value that the configuration knows."""

    @abstractmethod
    def scanner_of(self, agent: str) -> Scanner: ...

    @abstractmethod
    def guards_prompts(self, agent: str) -> bool:
        """Returns whether the configuration keeps any of the agent's values from providers."""

    @abstractmethod
    async def kinds_in(self, flow: Flow, data: Any) -> list[str]:
        """Returns the kinds of value in data that would go to a tool."""

    @abstractmethod
    def text_masker(self, flow: Flow, attempt: Attempt) -> TextMasker: ...

    @abstractmethod
    def needs_preview(self, flow: Flow, attempt: Attempt) -> bool:
        """Returns whether `preview` must read all of a response before any of it can be masked."""

    @abstractmethod
    async def preview(self, flow: Flow, texts: Iterable[str]) -> None: ...

    @abstractmethod
    def knows_every_name(self, flow: Flow, attempt: Attempt) -> bool:
        """Returns whether every detector has read the response, so that its text can be scrubbed."""

    @abstractmethod
    def restored(self, flow: Flow, value: Any) -> Any:
        """Returns the value with this request's placeholders turned back into what they stand for."""

    @abstractmethod
    def kept_values(self, flow: Flow, *, with_found: bool) -> Any:
        """Returns, as JSON, the values that the guards need for a response that comes later, or None.

        `with_found` adds the values that were sent as they are, which only a tool call's checks look for.
        """

    @abstractmethod
    async def recall_values(self, flow: Flow, kept: Any) -> None:
        """Makes what `kept_values` returned known to this request."""

    @abstractmethod
    async def restored_arguments(self, flow: Flow, tool: Tool, proposed: Any, size: int) -> Any:
        """Returns a model's arguments with placeholders restored, in the types that the tool takes."""

    @abstractmethod
    async def arguments_for_product(self, flow: Flow, attempt: Attempt, call: ToolCallProposal) -> Any:
        """Returns the arguments of a model's tool call, redacted for delivery to the product."""

    @abstractmethod
    def masks_results(self, flow: Flow, permit: Permit[Request]) -> bool: ...

    @abstractmethod
    def result_masker(self, flow: Flow, attempt: Attempt) -> ResultMasker: ...

    @property
    @abstractmethod
    def gates(self) -> Sequence[ClassifierGate]:
        """The gate of each analyzer."""

    @abstractmethod
    def needs_analyzer(self, flow: Flow, kinds: Collection[str]) -> bool:
        """Returns whether only the analyzer finds one of these kinds."""

    @abstractmethod
    async def outside_editor(self, flow: Flow, actions: ActionsByKind, unscanned: Any = None) -> Editor:
        """Returns the editor of text for a classifier. `unscanned` is that text, unless it is the prompt."""

    @abstractmethod
    async def protected_fields(self, flow: Flow, name: str) -> set[FieldRule]:
        """Returns the fields to take out of a result of the tool that a prompt calls by this name."""

    @abstractmethod
    def contents_of(self, attempt: Attempt, body: ResultBody) -> list[Any]:
        """Returns the parts of a result, without its protected fields. Raises Malformed for binary data."""

    @abstractmethod
    async def recall_placeholders(self, flow: Flow, attempt: ToolAttempt) -> None:
        """Works out the placeholders of a call's arguments again, for a stored result that may hold them."""


class ToolCallProposal(NamedTuple):
    """A tool call in a model's response that policy has allowed."""

    tool: Tool
    arguments: JsonObject
    """The arguments as they were authorized: parsed, without placeholders, and with the bound ones."""
    as_written: Any
    """The arguments without placeholders, but still in the model's spelling, which may be JSON text."""
    evaluation: Evaluation
    stored_id: str
    """The provider's id for the call, if the provider stores it."""
    while_waiting: Callable[[], Awaitable[None]] | None
    """The function that a waiting hook must call periodically, to keep the caller's stream alive."""


class SessionApproval(Protocol):
    """A request to a person to let a session go on."""

    id: str
    is_new: bool

    async def wait(self) -> None:
        """Returns once the session is approved, and raises a `ProxyError` if it is not approved in time."""

    async def use_up(self) -> None: ...


class ApprovalService(ABC):
    """Asks people for approval, and knows whether there is anybody to ask."""

    @abstractmethod
    def has_admin(self) -> bool:
        """Returns whether somebody can approve a session, or a call to a tool that names no `approvers`."""

    @abstractmethod
    def knows_approver(self, caller: Caller, needed: Sequence[ApproverGroup] = (ADMINS,)) -> bool:
        """Returns whether this sidecar knows of somebody who could approve, without asking its fleet."""

    @abstractmethod
    async def can_approve(self, caller: Caller, needed: Sequence[ApproverGroup] = (ADMINS,)) -> bool:
        """Returns whether somebody in each `needed` group could approve the request."""

    @abstractmethod
    def no_approver(
        self, why: str, caller: Caller | None = None, needed: Sequence[ApproverGroup] = (ADMINS,)
    ) -> ProxyError:
        """Returns the error for a request that nobody could approve. `why` says what needs the approval."""

    @abstractmethod
    async def is_repeat(self, flow: Flow) -> bool:
        """Returns whether the request is a tool call that was sent before, and gets that call's result.

        A fact that changes with each call must not count it again. Once this was asked, the call also joins
        an approval that is open for it, even if such a fact has changed and policy no longer asks for one.
        """

    @abstractmethod
    async def request_for_session(self, flow: Flow, name: str, progress: JsonObject) -> SessionApproval:
        """Opens the approval of this name, or joins it. `progress` is what the approver is shown."""


class EmergencyStop(ABC):
    """Knows what an operator has suspended."""

    @abstractmethod
    def refusal_of(
        self, caller: Caller, tool: Tool | None, sessions: Sequence[str | None]
    ) -> ProxyError | None:
        """Returns the error that this call would get now, or None. `sessions` are its MCP session and run."""


class Interceptor(ABC):
    """Intercepts every upstream request, to record its response or to replay a recorded one."""

    is_replaying: bool
    """Whether no request reaches an upstream, so that none needs a token."""

    @abstractmethod
    async def connect(self, flow: Flow, attempt: Attempt, timeouts: Timeouts) -> Exchange: ...

    @abstractmethod
    async def invoke(self, flow: Flow, attempt: ToolAttempt, run: Callable[[], Awaitable[Result]]) -> Result:
        """Returns the result of a connector, which `run` would call."""

    @abstractmethod
    async def list_tools(self, flow: Flow, server: str, run: Callable[[], Awaitable[list[Any]]]) -> list[Any]:
        """Returns the tools of an MCP server, which `run` would ask for."""

    @abstractmethod
    def as_recorded(self, flow: Flow, definition: JsonObject) -> JsonObject:
        """Returns a tool's definition with the masks that a recording would put in it."""


class BuiltInTool(Protocol):
    """A tool that Sidegate serves itself."""

    def check(self, arguments: JsonObject) -> None:
        """Raises Malformed for a fault that the tool's schema cannot express."""

    def depends_on_session(self, arguments: JsonObject) -> bool:
        """Returns whether these arguments would mean something else in another session."""

    def labels_in(self, flow: Flow, result: str) -> list[DataLabel]:
        """Returns the data labels that a result of this tool shows in a model request's history."""

    async def run(self, flow: Flow, attempt: ToolAttempt) -> object:
        """Returns the data of the result."""

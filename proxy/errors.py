"""The errors of Sidegate: those that a caller receives, and those that an operator must put right."""

import math
from typing import NamedTuple

from adapters.errors import TooLarge, Unreadable, UnsupportedEncoding
from adapters.formats.provider_errors import ProviderError
from adapters.json_text import JsonObject


class Meaning(NamedTuple):
    """The defaults of an error code, which an error may override."""

    status: int
    retryable: bool
    suggestion: str


CODES = {
    "BAD_REQUEST": Meaning(400, False, "Correct the request."),
    "UNAUTHENTICATED": Meaning(401, False, "Send valid credentials."),
    "DENIED": Meaning(403, False, "Do not repeat this call; ask an operator for access."),
    "SUSPENDED": Meaning(403, False, "Do not repeat this call until an operator has lifted the suspension."),
    "CONSENT_REQUIRED": Meaning(
        403, False, "Show the user the link, and repeat the call once they are done."
    ),
    "NOT_FOUND": Meaning(404, False, "Check the name or the id, and the base URL."),
    "IDEMPOTENCY_CONFLICT": Meaning(409, False, "Use a new Idempotency-Key for a new call."),
    "ALREADY_DECIDED": Meaning(409, False, "Look at the approval's state."),
    "TOO_LARGE": Meaning(413, False, "Send less."),
    "UNSUPPORTED_ENCODING": Meaning(415, False, "Send JSON in UTF-8."),
    "INVALID_ARGUMENTS": Meaning(422, False, "Correct the arguments, and call again."),
    "TOOL_FAILED": Meaning(424, False, "Read the tool's message; the same call will fail again."),
    "APPROVAL_PENDING": Meaning(428, False, "Repeat the identical call once a person has approved it."),
    "RATE_LIMITED": Meaning(429, True, "Wait for the time in Retry-After."),
    "BUDGET_EXHAUSTED": Meaning(429, False, "Wait for the next period, or ask an operator for more."),
    "INTERNAL_ERROR": Meaning(500, False, "Report the request id to an operator."),
    "UPSTREAM_FAILED": Meaning(502, True, "Try again later."),
    "TOKEN_REJECTED": Meaning(502, False, "Check whether the action happened before repeating it."),
    "OUTCOME_UNKNOWN": Meaning(502, False, "Check whether the action happened before repeating it."),
    "UPSTREAM_TIMEOUT": Meaning(504, True, "Try again later."),
    "BUSY": Meaning(503, True, "Try again shortly."),
    "CIRCUIT_OPEN": Meaning(503, True, "Wait for the time in Retry-After."),
    "POLICY_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
    "IDENTITY_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
    "TOKEN_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
    "DETECTOR_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
    "STATE_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
    "AUDIT_UNAVAILABLE": Meaning(503, True, "Try again shortly."),
}

APPROVAL_HEADER = "X-Sidegate-Approval-Id"
RESUME_HEADER = "X-Sidegate-Resume-Id"

# Anthropic's SDK sleeps for as long as it is told to, which would look like a hang.
LONGEST_AUTOMATIC_WAIT = 60.0


class ProxyError(Exception):
    """An error that Sidegate itself returns to a caller. Its code is one of `CODES`."""

    is_classified = False
    """Whether `classify_error` has decided whose fault the error is, which makes it final."""
    is_about_the_target = False
    """Whether the error holds for this model or upstream alone, so that a fallback may serve."""
    is_from_policy = False
    reported: ProviderError | None = None
    """The provider's error that this one passes on, whose cause each API states in its own way."""
    _caller_only_suffix = ""
    """The end of the message, if that is a provider's words, which may quote the prompt."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        reasons: list[JsonObject] | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
        status: int | None = None,
        rpc_code: int | None = None,
    ) -> None:
        super().__init__(message)
        usual_status, usually_retryable, self.suggestion = CODES[code]
        self.status = status or usual_status
        self.code = code
        self.message = message
        self.reasons = reasons or []
        self.retry_after = retry_after
        self.retryable = usually_retryable if retryable is None else retryable
        if usually_retryable and not self.retryable:
            self.suggestion = (
                "Do not repeat this call as it is: that will not help, and it may have had an effect."
            )
        self.rpc_code = rpc_code
        """The JSON-RPC code, if the request breaks a rule of MCP."""
        self.details: JsonObject = {}
        """Further members of the error in the tool API's envelope."""

    @classmethod
    def because(
        cls, code: str, part: str, reason: str, message: str, *, retry_after: float | None = None
    ) -> "ProxyError":
        """Returns an error with one reason, whose message is the error's own."""
        reasons = [{"part": part, "code": reason, "message": message}]
        return cls(code, message, reasons=reasons, retry_after=retry_after)

    @classmethod
    def denied(cls, part: str, code: str, message: str) -> "ProxyError":
        """Returns a 403 with one reason. `part` says what is at fault, such as the `user` or the `action`.

        Its `suggestion` says not to repeat the call, so replace that for a refusal that will pass.
        """
        return cls.because("DENIED", part, code, message)

    @classmethod
    def of_request(cls, error: Unreadable) -> "ProxyError":
        code = {TooLarge: "TOO_LARGE", UnsupportedEncoding: "UNSUPPORTED_ENCODING"}.get(type(error))
        return cls(code or "BAD_REQUEST", f"Sidegate cannot accept this request: {error}.")

    def append_for_caller(self, text: str) -> None:
        self._caller_only_suffix = text
        self.message += text

    @property
    def own_words(self) -> str:
        return self.message.removesuffix(self._caller_only_suffix)

    @property
    def may_retry_soon(self) -> bool:
        """Whether an SDK should repeat the call by itself."""
        return self.retryable and (self.retry_after or 0) <= LONGEST_AUTOMATIC_WAIT

    def headers(self) -> dict[str, str]:
        headers = {
            "X-Sidegate-Error": self.code,
            "X-Should-Retry": "true" if self.may_retry_soon else "false",
        }
        if self.retry_after is not None:
            headers["Retry-After"] = str(max(1, math.ceil(self.retry_after)))
            headers["Retry-After-Ms"] = str(max(1, math.ceil(self.retry_after * 1000)))
        if approval := self.details.get("approval_id"):
            headers |= {APPROVAL_HEADER: approval, "Location": f"/approvals/{approval}"}
        if resume := self.details.get("resume_id"):
            headers[RESUME_HEADER] = resume
        if self.status == 401:
            headers["WWW-Authenticate"] = 'Bearer realm="sidegate"'
        elif self.status == 426:  # RFC 9110, section 15.5.22: it must name the protocol to use.
            headers["Upgrade"] = "HTTP/1.1"
        return headers


class OperatorError(Exception):
    """An error whose message tells the operator what to change. A command prints it and exits with 1."""

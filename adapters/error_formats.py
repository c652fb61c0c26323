"""How a refusal is written for a caller, and the envelope that tool doors use."""

from typing import Any, Protocol

from adapters.json_text import JsonObject


class Problem(Protocol):
    code: str
    status: int
    message: str
    retryable: bool
    suggestion: str
    reasons: list[JsonObject]
    details: JsonObject


class ErrorFormat(Protocol):
    def error_body(self, problem: Problem, request_id: str) -> JsonObject: ...


class ToolEnvelope:
    def error_body(self, problem: Problem, request_id: str) -> JsonObject:
        error = {
            "code": problem.code,
            "message": problem.message,
            "retryable": problem.retryable,
            "suggestion": problem.suggestion,
            "reasons": problem.reasons,
        }
        if problem.code == "APPROVAL_PENDING":
            return {"status": "pending", "data": problem.details, "error": error}
        return {"status": "failed", "data": None, "error": error | problem.details}


def success(data: Any) -> JsonObject:
    return {"status": "ok", "data": data, "error": None}

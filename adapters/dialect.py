"""How a refusal is written for a caller, and the envelope that tool doors use."""

from typing import Protocol

from adapters.json_text import JsonObject


class Problem(Protocol):
    code: str
    status: int
    message: str
    retryable: bool
    suggestion: str
    reasons: list[JsonObject]


class Dialect(Protocol):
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
        return {"status": "failed", "data": None, "error": error}

"""The parts of a tool's descriptor, and what the descriptors of built-in tools share."""

from typing import Any, Literal

from pydantic import Field

from proxy.config.section import Section
from proxy.config.values import Duration, Texts

BUILT_IN_UPSTREAM = "memory"
"""The name and the kind of the upstream on which Sidegate itself runs the memory and knowledge tools."""
NO_COPIES = {"cache": None, "page_size": 0, "resumes": 0}
"""The settings of a tool on that upstream.

A cache, a stored page or a record for resuming would keep what was erased, and give it to another session.
"""
OUTPUT_TOOLS = [
    "final_result",  # pydantic-ai
    "final_result_*",  # pydantic-ai, for each member of a union
    "final_answer",  # smolagents
    "json",  # The Vercel AI SDK
    "json_tool_call",  # LiteLLM
    "set_model_response",  # Google's ADK
    "StructuredOutput",  # The Claude Agent SDK and opencode
    "structured_output",  # CrewAI
    "generate_response",  # AgentScope
]
"""The names of the tools by which well-known frameworks have a model deliver its structured output."""


class Retry(Section):
    """The keys under a tool's `retry`."""

    backoff: Literal["none", "linear", "exponential"] = "exponential"
    attempts: int = Field(default=3, gt=0, le=10)
    delay: Duration = 0.2
    max_delay: Duration = 10.0


class Envelope(Section):
    """The keys under a tool's `answer`: the dotted paths of the parts of a service's own envelope."""

    code: str | None = None
    ok: Texts = ["0"]
    message: str | None = None
    data: str | None = None


class Publish(Section):
    """The keys under a tool's `publish`: where a queue's message goes."""

    exchange: str = ""
    routing_key: str = ""
    stream: str = ""


class Approvers(Section):
    """The users who may approve a tool's calls, in place of an admin."""

    user: bool = False
    roles: list[str] = []


class Remember(Section):
    """The keys under a tool's `remember`: the dotted paths of the fields that its calls keep in a history."""

    arguments: Texts = []
    result: Texts = []


def built_in_descriptor(
    description: str, permission: str, properties: dict[str, Any], required: list[str]
) -> dict[str, Any]:
    """Returns the descriptor of a tool that runs on the built-in upstream."""
    return {
        "upstream": BUILT_IN_UPSTREAM,
        "description": description,
        "permission": permission,
        "parameters": {"type": "object", "properties": properties, "required": required},
        "idempotent": True,
        **NO_COPIES,
        "audit": "minimal",  # What is erased must not live on in the log.
    }

"""The keys under an agent's `run`, and the tools through which a model speaks to the runner."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from proxy.config.section import Section, Tokens
from proxy.config.values import Duration, Name, matching

if TYPE_CHECKING:
    from proxy.config.schema import Agent, Config

ASK, READ, PLAN, FINISH = "agent.ask", "agent.read", "agent.plan", "agent.finish"
DELEGATE = "agent.delegate"
END = "end"
KINDS = ("model", "tool", "delegate", "branch", "confirm", "answer")
"""The kinds of step in a flow. A step has exactly one of these keys."""
GIVEN = ("message", "user_id", "tenant_id", "session_id")
"""The names that a template can use besides the ids of steps."""
REFERENCE = re.compile(r"\{\{\s*([^{}\s]*)\s*\}\}")
"""Matches a `{{name}}` in a template."""
LONGEST_RETENTION = 7 * 86400.0
"""The longest that a run may be kept, because its taint is its session's, which lasts this long."""

StepId = Annotated[str, matching(r"[\w-]{1,64}", "write a name of letters, digits, _ and -")]


class FlowStep(Section):
    """One step of a fixed `flow`."""

    id: StepId | None = None
    model: str | None = None
    output: dict[str, Any] = {}
    tool: Name | None = None
    arguments: dict[str, Any] = {}
    delegate: Name | None = None
    message: str | None = None
    branch: str | None = None
    cases: dict[str, StepId] = {}
    confirm: str | None = None
    answer: str | None = None
    next: StepId | None = None
    otherwise: StepId | None = None


class RunDowngrade(Section):
    """The cheaper model that takes over once a run has used many tokens."""

    after_tokens: Tokens
    to: Name


class Run(Section):
    """The keys under an agent's `run`."""

    model: Name
    description: str = ""
    instructions: str = ""
    constraints: list[str] = []
    planning: Literal["dynamic", "plan", "flow"] = "dynamic"
    flow: list[FlowStep] = []
    max_steps: int = Field(default=20, gt=0, le=200)
    max_depth: int = Field(default=3, gt=0, le=10)
    max_fan_out: int = Field(default=8, gt=0, le=32)
    total_tokens: Tokens = 200_000
    prompt_tokens: Tokens = 16_000
    answer_tokens: Tokens = 2048
    downgrade: RunDowngrade | None = None
    timeout: Duration = 300.0
    retention: Duration = 86400.0
    remember: bool = False


def _tool(description: str, required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "description": description,
        "permission": "read_only",
        "parameters": parameters,
        "audit": "minimal",
    }


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


_PLANNED = {
    "type": "object",
    "properties": {"tool": _text("Its name."), "purpose": _text("What to get from it.")},
    "required": ["tool", "purpose"],
}
TOOLS = {
    ASK: _tool(
        "Asks the user for what no tool can tell, and waits for the reply.",
        ["question"],
        question=_text("In the user's language."),
    ),
    READ: _tool(
        "Shows more of an earlier step's result, which was shortened or left out.",
        ["step"],
        step={"type": "integer", "minimum": 1, "description": "Its number."},
        offset={"type": "integer", "minimum": 0, "description": "The character to start from."},
    ),
    PLAN: _tool(
        "States the calls that will reach the goal, in order.",
        ["steps"],
        steps={"type": "array", "items": _PLANNED, "description": "One for each call."},
    ),
    DELEGATE: _tool(
        "Hands a task to another agent, and returns its answer.",
        ["agent", "message"],
        agent=_text("Its name."),
        message=_text("The whole task, since that agent sees nothing else."),
    ),
    FINISH: _tool(
        "Gives the final answer.",
        ["answer"],
        answer=_text("For the user."),
        output={"type": "object", "description": "The data that was asked for."},
    ),
}


def built_in_tools(config: "Config") -> dict[str, dict[str, Any]]:
    return {name: TOOLS[name] for agent in config.agents.values() for name in built_in_grants(agent)}


def built_in_grants(agent: "Agent") -> list[str]:
    """Returns the tools that an agent is granted without listing them."""
    return [name for name in TOOLS if name != DELEGATE or agent.delegates_to] if agent.run else []

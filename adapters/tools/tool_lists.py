"""Writes a tool's definition in the form in which each API lists it."""

from collections.abc import Callable
from typing import NamedTuple

from adapters.json_text import JsonObject


class Listed(NamedTuple):
    """One tool, as a listing describes it."""

    name: str
    name_for_models: str
    """The tool's name in the characters and the length that every model API accepts."""
    description: str
    parameters: JsonObject
    is_read_only: bool
    is_idempotent: bool

    @property
    def for_a_model(self) -> JsonObject:
        return {"name": self.name_for_models, "description": self.description}


def _mcp(tool: Listed) -> JsonObject:
    hints = {"readOnlyHint": tool.is_read_only, "idempotentHint": tool.is_idempotent}
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.parameters,
        "annotations": hints,
    }


def for_an_mcp_client(tool: Listed) -> JsonObject:
    """Returns the entry that `/mcp` lists. Clients pass its name to a model, and show its title to people."""
    return _mcp(tool) | {"name": tool.name_for_models, "title": tool.name}


FORMS: dict[str, Callable[[Listed], JsonObject]] = {
    "mcp": _mcp,
    "openai": lambda tool: {
        "type": "function",
        "function": tool.for_a_model | {"parameters": tool.parameters},
    },
    "responses": lambda tool: {
        "type": "function",
        **tool.for_a_model,
        "parameters": tool.parameters,
        "strict": False,
    },
    "anthropic": lambda tool: tool.for_a_model | {"input_schema": tool.parameters},
}
"""The function that writes a tool in each form that a caller can ask for."""

"""Output tools: those that a framework offers so that the model delivers its final output as a call.

Nothing runs when one is called, so it needs no grant, and its arguments are masked like the model's text.
"""

from proxy.config import schema
from proxy.config.values import matches_any
from proxy.tools.catalog import Tool

_SETTINGS = schema.Tool(permission="read_only")


def as_used_by(agent: schema.Agent, tool: Tool) -> Tool:
    """Returns the tool as an output tool if the agent lists it so, and otherwise unchanged.

    A tool that is declared, or that an MCP server lists, can act, so it is never an output tool.
    """
    if tool.is_declared or tool.server or not matches_any(agent.output_tools, tool.name):
        return tool
    output = Tool(tool.key, _SETTINGS)
    output.descriptor["output"] = True
    return output


def is_output(tool: Tool) -> bool:
    return "output" in tool.descriptor

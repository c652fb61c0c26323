"""The keys under `memory`, and the tools that they add to a configuration."""

from typing import TYPE_CHECKING, Any

from proxy.config.section import Section
from proxy.config.sections.tools import built_in_descriptor
from proxy.config.values import Duration

if TYPE_CHECKING:
    from proxy.config.schema import Config

ORDER = 10
"""The place of these tools in a list of the built-in ones."""
MAX_KEY_LENGTH = 256


class Memory(Section):
    """The keys under `memory`."""

    enabled: bool = False
    session_ttl: Duration = 86400.0
    shared: dict[str, list[str]] = {}


_KIND = {
    "type": "string",
    "enum": ["session", "long_term"],
    "description": "session is for this conversation, and expires. long_term is about this user, and stays.",
}
_KEY = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH, "description": "A short name for it."}
_VALUE = {"type": "string", "description": "What to remember."}
_AGENT = {
    "type": "string",
    "description": "Another product, if it shares its long_term memory with this one.",
}


def _tool(description: str, permission: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return built_in_descriptor(
        description, permission, properties, [name for name in properties if name != "agent"]
    )


TOOLS = {
    "memory.put": _tool(
        "Remembers a value under a key, in place of any before.",
        "execution",
        kind=_KIND,
        key=_KEY,
        value=_VALUE,
    ),
    "memory.get": _tool(
        "Recalls the value under a key, or null if there is none.",
        "read_only",
        kind=_KIND,
        key=_KEY,
        agent=_AGENT,
    ),
    "memory.list": _tool(
        "Lists the keys that are remembered, latest first.", "read_only", kind=_KIND, agent=_AGENT
    ),
    "memory.delete": _tool("Forgets the value under a key.", "execution", kind=_KIND, key=_KEY),
}


def built_in_tools(config: "Config") -> dict[str, dict[str, Any]]:
    return TOOLS if config.memory.enabled else {}

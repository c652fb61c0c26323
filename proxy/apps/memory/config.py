"""The keys under `memory`, and the tools that they add to a configuration."""

from typing import Any

from proxy.config.section import Section
from proxy.config.values import Duration

UPSTREAM = "memory"
NOT_SHARED = "MEMORY_NOT_SHARED"
MAX_KEY_LENGTH = 256
NO_COPIES = {"cache": None, "page_size": 0, "resumes": 0}
"""Each would keep what was erased, and give it to another session."""


class Memory(Section):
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


def tool(
    description: str, permission: str, properties: dict[str, Any], required: list[str]
) -> dict[str, Any]:
    return {
        "upstream": UPSTREAM,
        "description": description,
        "permission": permission,
        "parameters": {"type": "object", "properties": properties, "required": required},
        "idempotent": True,
        **NO_COPIES,
        "audit": "minimal",  # What is erased must not live on in the log.
    }


def _tool(description: str, permission: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return tool(description, permission, properties, [name for name in properties if name != "agent"])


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

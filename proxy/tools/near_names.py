"""Lends a descriptor's protections to an undeclared tool whose name differs only in case or separators.

Only the product or an MCP server knows such a tool's real name. A descriptor that says `Send_Email` for
`send_email`, or `files_delete` for `files.delete`, would otherwise protect nothing. It never grants anything.
"""

from typing import Any

from proxy.config import schema
from proxy.config.spelling import folded
from proxy.config.validation.tool_checks import remote_name_of

_PROTECTIVE = (
    "enabled",
    "roles",
    "context",
    "requires_confirmation",
    "approvers",
    "untrusted",
    "outbound",
    "data_labels",
    "refuse_labels",
    "result_fields",
    "sensitive",
    "bind",
)
_UNDECLARED = schema.Tool()


class NearNames:
    """The protective settings of the declared tools, by their names without case and separators."""

    def __init__(self, config: schema.Config) -> None:
        self._settings: dict[str, schema.Tool] = {}
        for key, tool in config.tools.items():
            upstream = config.upstreams.get(tool.upstream or "")
            if "@" in key or (upstream and upstream.kind != "mcp") or not (kept := _protections_of(tool)):
                continue
            on_its_server = [f"{tool.upstream}.{remote_name_of(key, tool)}"] if upstream else []
            for name in (key, *tool.aliases, *on_its_server):
                self._settings.setdefault(folded(name), _UNDECLARED.model_copy(update=kept))

    def settings_for(self, name: str) -> schema.Tool:
        """Returns the settings of an undeclared tool."""
        return self._settings.get(folded(name), _UNDECLARED) if self._settings else _UNDECLARED


def _protections_of(tool: schema.Tool) -> dict[str, Any]:
    kept = {key: getattr(tool, key) for key in _PROTECTIVE if getattr(tool, key) != getattr(_UNDECLARED, key)}
    kept |= {"permission": "admin"} if tool.permission == "admin" else {}
    return kept | ({"audit": "minimal"} if tool.audit == "minimal" else {})

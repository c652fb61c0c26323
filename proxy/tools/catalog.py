"""The declared tools, by every name that they go by."""

from dataclasses import dataclass

from adapters.json_text import JsonObject
from proxy.config import schema
from proxy.config.checks import names_of


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    settings: schema.Tool
    descriptor: JsonObject
    """What policy is told about it."""

    @property
    def is_idempotent(self) -> bool:
        return bool(self.descriptor["idempotent"])


def _describe(name: str, settings: schema.Tool, *, declared: bool) -> Tool:
    is_read = settings.request is not None and settings.request.method in ("GET", "HEAD", "OPTIONS")
    descriptor = {
        "declared": declared,
        "aliases": settings.aliases,
        "permission": settings.permission,
        "roles": settings.roles,
        "context": settings.context,
        "idempotent": is_read if settings.idempotent is None else settings.idempotent,
    }
    return Tool(name, settings, descriptor)


_UNDECLARED = _describe("", schema.Tool(), declared=False)


class Catalog:
    def __init__(self, tools: dict[str, schema.Tool]) -> None:
        self.declared = [_describe(name, settings, declared=True) for name, settings in tools.items()]
        self._by_name = {name: tool for tool in self.declared for name in names_of(tool.name, tool.settings)}

    def named(self, name: str) -> Tool:
        """An undeclared tool keeps its own name, and has the default descriptor."""
        return self._by_name.get(name) or Tool(name, _UNDECLARED.settings, _UNDECLARED.descriptor)

"""The keys under `knowledge`, and the tool that they add to a configuration."""

from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from proxy.apps.memory import config
from proxy.config.section import FilePath, Section, folder_of
from proxy.config.values import Name, upstream_url

SEARCH = "memory.search"
MAX_QUERY_LENGTH = 1000


class Knowledge(Section):
    enabled: bool = False
    embedding: Name | None = None
    file: FilePath | None = None
    url: str = ""

    @field_validator("url")
    @classmethod
    def _is_of_postgres(cls, url: str, info: ValidationInfo) -> str:
        if not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("write a URL that starts with postgresql://; for SQLite, leave it out")
        return upstream_url(url, "sql", folder_of(info))


class Search(Section):
    """An agent's."""

    collections: list[Name] = []
    top_k: int = Field(default=5, gt=0, le=20)
    threshold: float = Field(default=0.25, ge=0, le=1)


_ARGUMENTS = {
    "query": {
        "type": "string",
        "minLength": 1,
        "maxLength": MAX_QUERY_LENGTH,
        "description": "A question, or a few words.",
    },
    "collection": {"type": "string", "description": "The one to search. By default, all that may be read."},
}
TOOLS: dict[str, dict[str, Any]] = {
    SEARCH: config.tool(
        "Searches the organisation's documents, and gives the best passages with their sources.",
        "read_only",
        _ARGUMENTS,
        ["query"],
    )
    | {"untrusted": True, "audit": "arguments"}
}

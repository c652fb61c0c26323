"""The keys under `knowledge`, and the tool that they add to a configuration."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationInfo, field_validator

from proxy.config.section import FilePath, Section, folder_of
from proxy.config.sections.tools import built_in_descriptor
from proxy.config.values import Name, secrets_in_url, upstream_url

if TYPE_CHECKING:
    from proxy.config.schema import Config

SEARCH = "memory.search"
MAX_QUERY_LENGTH = 1000
MADE_UP_VALUES = {("knowledge", "url"): "postgresql://unset.invalid"}
"""The values that a command which calls no upstream uses for keys whose variables are not set."""


class Collection(Section):
    """One entry of `knowledge.collections`."""

    data_labels: list[Name] = []


class Knowledge(Section):
    """The keys under the top-level `knowledge`: where documents are stored, and how they are embedded."""

    enabled: bool = False
    embedding: Name | None = None
    file: FilePath | None = None
    url: str = ""
    collections: dict[Name, Collection] = {}

    @field_validator("url")
    @classmethod
    def _is_a_postgres_url(cls, url: str, info: ValidationInfo) -> str:
        if not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("write a URL that starts with postgresql://; for SQLite, leave it out")
        return upstream_url(url, "sql", folder_of(info))

    def secrets(self) -> list[str]:
        return secrets_in_url(self.url)


class Search(Section):
    """The keys under an agent's `knowledge`: what the agent may search."""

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
    SEARCH: built_in_descriptor(
        "Searches the organisation's documents, and gives the best passages with their sources.",
        "read_only",
        _ARGUMENTS,
        ["query"],
    )
    | {"untrusted": True, "audit": "arguments"}
}


def built_in_tools(config: "Config") -> dict[str, dict[str, Any]]:
    return TOOLS if config.knowledge.enabled else {}

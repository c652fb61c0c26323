"""The keys under `pins`, with the definitions that the pin file holds."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PrivateAttr

from adapters.json_text import JsonObject
from proxy.config.section import FilePath, Section
from proxy.config.values import UpstreamName, Wait

DEFAULT_PIN_FILE = "sidegate.pins.json"


class PinFile(NamedTuple):
    """A pin file that was read."""

    path: Path
    servers: Mapping[str, dict[str, dict[str, JsonObject]]]
    """The accepted definitions, by upstream, by the tool's name there, and by digest."""


class Pins(Section):
    """The keys under `pins`: which definitions of MCP tools are accepted."""

    enabled: bool = True
    file: FilePath | None = None
    exempt: list[UpstreamName] = []
    recheck: Wait = 0.0

    _loaded: PinFile | None = PrivateAttr(None)

    @property
    def loaded(self) -> PinFile | None:
        """The pins in force, or None if there are none."""
        return self._loaded

    def with_loaded(self, loaded: PinFile) -> "Pins":
        copy = self.model_copy(update={"file": loaded.path})
        copy._loaded = loaded  # noqa: SLF001
        return copy

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Adds the accepted digests, since the configuration's revision is a hash of its repr."""
        yield from super().__repr_args__()
        if loaded := self._loaded:
            servers = loaded.servers.items()
            yield "accepted", {name: sorted(chain(*pinned.values())) for name, pinned in servers}

    def path_in(self, folder: Path) -> Path:
        """Returns the path of the pin file, for a configuration in this folder."""
        return self.file or folder / DEFAULT_PIN_FILE

    def of_server(self, server: str | None) -> dict[str, dict[str, JsonObject]] | None:
        """Returns an MCP upstream's accepted definitions, or None if any definition may be used there."""
        loaded = self._loaded
        return loaded.servers.get(server or "", {}) if loaded and server not in self.exempt else None

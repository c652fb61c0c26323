"""Reads and writes the pin file, which holds the accepted definitions of MCP tools."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adapters import json_text
from adapters.errors import Malformed, Unreadable
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import INSTRUCTIONS, Definitions
from proxy.config.document import ConfigError
from proxy.config.sections.pins import PinFile

FORMAT_VERSION = 1
MAX_BYTES = 32 * 1024**2
_CONFLICT_MARKER = re.compile(rb"^(<{7}|={7}|>{7})", re.MULTILINE)


def read(path: Path) -> PinFile:
    """Returns the pins in a file. Raises ConfigError, since a damaged file must never mean no pins."""
    try:
        with path.open("rb") as file:
            return PinFile(path, parse(file.read(MAX_BYTES + 1)))
    except OSError as error:
        why = f"{error.strerror}; restore it, or write it with `sidegate tools pin`"
    except Unreadable as error:
        why = f"{definitions.visible(str(error))}; correct it, or restore it from version control"
    raise ConfigError(f"{path}: the pin file cannot be read: {why}")


def parse(content: bytes) -> dict[str, Definitions]:
    """Returns each upstream's definitions. Raises Unreadable."""
    if len(content) > MAX_BYTES:
        raise Malformed(f"it is over {MAX_BYTES // 1024**2} MiB")
    if found := _CONFLICT_MARKER.search(content):
        line = content.count(b"\n", 0, found.start()) + 1
        raise Malformed(f"line {line} has the marker of a merge conflict")
    document = json_text.parse(content.removeprefix(b"\xef\xbb\xbf"), allow_non_finite=True)
    match document:
        case {"version": version, "upstreams": dict(servers), **others} if (
            version == FORMAT_VERSION and not others
        ):
            return {name: definitions_in(name, each) for name, each in servers.items()}
    raise Malformed(f"it must have only `version`, which is {FORMAT_VERSION}, and `upstreams`")


def definitions_in(server: str, section: Any) -> Definitions:
    """Returns the definitions in one upstream's part of the file. Raises Malformed."""
    is_valid = isinstance(section, dict) and section.keys() - {"instructions"} == {"tools"}
    if not is_valid or not all(isinstance(each, list) for each in section.values()):
        raise Malformed(
            f"{json_text.quote(server)} must have the list `tools`, and may have the list `instructions`"
        )
    tools = [definitions.of_tools([each]) for each in section["tools"]]
    if not all(tools):
        raise Malformed(f"tool {tools.index({}) + 1} of {json_text.quote(server)} has no usable `name`")
    return definitions.joined(*tools, *map(definitions.of_instructions, section.get("instructions", ())))


def section_of(pinned: Definitions) -> JsonObject:
    """Returns one upstream's part of the file, in an order that depends only on its definitions."""
    ordered = [(name, pinned[name][digest]) for name in sorted(pinned) for digest in sorted(pinned[name])]
    instructions = [each["instructions"] for name, each in ordered if name == INSTRUCTIONS]
    tools = [{"name": name} | each for name, each in ordered if name != INSTRUCTIONS]
    return ({"instructions": instructions} if instructions else {}) | {"tools": tools}


def document_of(servers: Mapping[str, Definitions]) -> JsonObject:
    return {
        "version": FORMAT_VERSION,
        "upstreams": {name: section_of(servers[name]) for name in sorted(servers)},
    }


def content_of(servers: Mapping[str, Definitions]) -> bytes:
    """Returns the file's bytes. The same definitions always give the same bytes."""
    return f"{definitions.readable(document_of(servers))}\n".encode()

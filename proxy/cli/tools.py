"""`sidegate tools import`."""

import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from adapters.json_text import JsonObject
from adapters.openapi import names, reading
from adapters.openapi.errors import BadDocument
from adapters.openapi.importer import Imported, import_tools, server_url
from proxy.audit.wording import plural
from proxy.cli import yaml_text
from proxy.cli.main import CommandError
from proxy.cli.tables import printable
from proxy.config import checks
from proxy.config.schema import Config, Tool, Upstream
from proxy.config.values import UpstreamName

_VARIABLE = re.compile(r"\$\{[^{}]*\}")


def import_openapi(arguments: Namespace) -> int:
    upstream = _checked_upstream(arguments.upstream)
    domain = names.snake_case(upstream if arguments.domain is None else arguments.domain)
    if not 0 < len(domain) <= names.MAX_DOMAIN:
        raise CommandError(f"pass a --domain of 1 to {names.MAX_DOMAIN} ASCII letters, digits and _")
    try:
        document = reading.read(_content(arguments.file))
        imported = import_tools(document, upstream, domain)
    except BadDocument as error:
        source = "standard input" if arguments.file == "-" else arguments.file
        raise CommandError(f"{source}: {error}") from None
    _skip_what_would_not_load(imported, upstream)

    for request, reason in imported.skipped.items():
        _say(f"skipped {request}: {reason}")
    for name in imported.tools:
        for note in imported.notes[name]:
            _say(f"{name}: {note}")
    if not imported.tools:
        raise CommandError("the document has no operation that can be imported")
    block = {"tools": {name: _escaped_tool(tool) for name, tool in imported.tools.items()}}
    # The configuration is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write((_as_json(block) if arguments.json else yaml_text.dump(block)).encode())
    count = len(imported.tools)
    _say(f"Imported {count} {plural('tool', count)}, skipped {len(imported.skipped)}.")
    if url := server_url(document):
        _say(f"Paths are relative to {url}, so the `url` of `{upstream}` must end in the same path.")
    return 0


def _checked_upstream(name: str) -> str:
    try:
        TypeAdapter(UpstreamName).validate_python(name)
    except ValidationError:
        raise CommandError("--upstream takes an upstream's name: ASCII letters, digits, _ and -") from None
    if name.lower() in checks.RESERVED_NAMES:
        raise CommandError(f"no upstream can be named {name}: the name is reserved")
    return name


def _content(file: str) -> bytes:
    if re.match(r"https?://", file):
        raise CommandError("nothing is fetched: download the document, then pass its file, or - for a pipe")
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return stream.read(reading.MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"cannot read {file}: {error.strerror}") from None


def _skip_what_would_not_load(imported: Imported, upstream: str) -> None:
    """The configuration's own rules judge, so the importer needs no copy of them."""
    tools: dict[str, Tool] = {}
    reasons: dict[str, str] = {}
    for name, settings in imported.tools.items():
        try:
            tools[name] = Tool.model_validate(settings)
        except ValidationError as error:
            reasons[name] = error.errors()[0]["msg"].removeprefix("Value error, ")
    config = Config(upstreams={upstream: Upstream(kind="http", url="http://service.invalid")}, tools=tools)
    for location, message in checks.errors(config):
        if location[0] == "tools":
            reasons.setdefault(str(location[1]), message)
    for name, reason in reasons.items():
        imported.skipped[imported.tools.pop(name)["request"]] = f"the configuration would refuse it: {reason}"


def _escaped_tool(tool: JsonObject) -> JsonObject:
    """A document must not read our environment. The loader leaves schemas and keys as they are."""
    return {
        key: value if key in ("parameters", "returns") else _escaped(value) for key, value in tool.items()
    }


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return _VARIABLE.sub(r"$\g<0>", value) if isinstance(value, str) else value


def _as_json(block: JsonObject) -> str:
    text = json.dumps(block, ensure_ascii=False, indent=2)
    return yaml_text.NOT_FOR_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)

"""`sidegate tools import` prints descriptors for the tools of an OpenAPI document or an MCP server."""

import json
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from adapters.json_text import JsonObject
from adapters.openapi import mcp_tools, names, reading, sharing
from adapters.openapi.errors import BadDocument
from adapters.openapi.importer import Imported, import_tools, server_url
from proxy.audit.query.wording import plural, printable
from proxy.cli import yaml_text
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.schema import Config, Tool, Upstream
from proxy.config.validation import checks
from proxy.config.values import UpstreamName

_VARIABLE = re.compile(r"\$\{[^{}]*\}")
_URL = re.compile(r"https?://", re.IGNORECASE)
_DOWNLOAD_IT = "download the document, then pass its file, or - for a pipe"
_SUGGESTION = "the server suggests read_only"


def import_command(arguments: Namespace) -> int:
    if arguments.file is not None and arguments.command is not None:
        raise CommandError("pass a file, a URL or --command, but only one of them")
    if arguments.file is None or _URL.match(arguments.file):
        return import_mcp(arguments)
    if arguments.accept_read_only:
        raise CommandError("--accept-read-only is for an MCP server; a document's GET is read_only already")
    return import_openapi(arguments)


def import_openapi(arguments: Namespace) -> int:
    upstream = _checked_upstream(arguments.upstream)
    domain = _checked_domain(upstream if arguments.domain is None else arguments.domain)
    try:
        document = reading.read(_content(arguments.file))
        imported = import_tools(document, upstream, domain)
    except BadDocument as error:
        source = "standard input" if arguments.file == "-" else arguments.file
        raise CommandError(printable(f"{source}: {error}")) from None
    _skip_what_would_not_load(imported, {upstream: Upstream(kind="http", url="http://service.invalid")})
    _print(imported, domain, arguments.json, "the document has no operation that can be imported")
    if url := server_url(document):
        _note(f"Paths are relative to {url}, so the `url` of `{upstream}` must end in the same path.")
    return 0


def import_mcp(arguments: Namespace) -> int:
    from proxy.cli import mcp_listing  # A document's import needs no HTTP client.

    upstream = _checked_upstream(arguments.upstream)
    domain = upstream if arguments.domain is None else _checked_domain(arguments.domain)
    settings = _mcp_server(arguments)
    advice = (
        "\nIf the server needs credentials, configure it as an upstream with `auth`, and leave out the URL."
        f"\nIf this is an OpenAPI document, {_DOWNLOAD_IT}."
    )
    listing = mcp_listing.tools_of(upstream, settings, advice if arguments.file else "")
    imported = mcp_tools.import_listing(listing, upstream, domain)
    _skip_what_would_not_load(imported, {upstream: settings})
    hinted = [name for name in imported.hinted_read_only if name in imported.tools]
    for name in hinted:
        if arguments.accept_read_only:
            imported.tools[name]["permission"] = "read_only"
        imported.notes[name].append(
            "read_only, on the server's word" if arguments.accept_read_only else _SUGGESTION
        )
    _print(imported, domain, arguments.json, "the server lists no tool that can be imported")
    if hinted and not arguments.accept_read_only:
        _note("A server's hint lowers no permission. Set `permission: read_only` where you agree with it,")
        _note("or pass --accept-read-only if you trust this server.")
    return 0


def _mcp_server(arguments: Namespace) -> Upstream:
    if arguments.file is not None:
        if re.search(r"\.(json|ya?ml)($|[?#])", arguments.file, re.IGNORECASE):
            raise CommandError(f"no document is fetched: {_DOWNLOAD_IT}")
        try:
            return Upstream(kind="mcp", url=arguments.file)
        except ValidationError as error:
            raise CommandError(_first_fault(error)) from None
    if arguments.command is not None:
        try:
            command = shlex.split(arguments.command)
        except ValueError as error:
            raise CommandError(f"--command cannot be split into words: {error}") from None
        if not command:
            raise CommandError("--command is empty")
        return Upstream(kind="mcp", command=command)
    source = source_of(arguments)
    settings = loader.upstream(source, arguments.upstream) if source.file else None
    if settings is None or settings.kind != "mcp" or bool(settings.url) == bool(settings.command):
        raise CommandError(
            f"the configuration has no `mcp` upstream {arguments.upstream} with either `url` or `command`;"
            " add it, or pass an OpenAPI file, an MCP server's URL or --command"
        )
    return settings


def _print(imported: Imported, domain: str, as_json: bool, if_empty: str) -> None:
    for origin, reason in imported.skipped:
        _note(f"skipped {origin.label}: {reason}" + (f" (line {origin.line})" if origin.line else ""))
    for name in imported.tools:
        for note in imported.notes[name]:
            _note(f"{name}: {note}")
    if not imported.tools:
        raise CommandError(if_empty)
    tools = {name: _escaped_tool(tool) for name, tool in imported.tools.items()}
    sections = sharing.with_shared_schemas(tools, imported.schemas, domain)
    text = _as_json(sections) if as_json else _as_yaml(sections, imported.hinted_read_only)
    sys.stdout.buffer.write(text.encode())  # The configuration is UTF-8, whatever the terminal's encoding.
    count, shared = len(tools), len(sections.get("schemas", ()))
    _note(f"Imported {count} {plural('tool', count)}, skipped {len(imported.skipped)}.")
    if shared:
        _note(f"They share {shared} {plural('schema', shared)}, so keep the section `schemas` with them.")


def _checked_domain(given: str) -> str:
    if not 0 < len(domain := names.snake_case(given)) <= names.MAX_DOMAIN:
        raise CommandError(f"pass a --domain of 1 to {names.MAX_DOMAIN} ASCII letters, digits and _")
    return domain


def _checked_upstream(name: str) -> str:
    try:
        TypeAdapter(UpstreamName).validate_python(name)
    except ValidationError:
        raise CommandError("--upstream takes an upstream's name: ASCII letters, digits, _ and -") from None
    if name.lower() in checks.RESERVED_NAMES:
        raise CommandError(f"no upstream can be named {name}: the name is reserved")
    return name


def _content(file: str) -> bytes:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return stream.read(reading.MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"cannot read {file}: {error.strerror}") from None


def _skip_what_would_not_load(imported: Imported, upstreams: dict[str, Upstream]) -> None:
    """Drops each tool that the configuration's own checks refuse, so the importer needs no copy of them."""
    tools: dict[str, Tool] = {}
    reasons: dict[str, str] = {}
    for name, settings in imported.tools.items():
        try:
            tools[name] = Tool.model_validate(settings)
        except ValidationError as error:
            reasons[name] = _first_fault(error)
    for location, message in checks.errors(
        Config(upstreams=upstreams, tools=tools, schemas=imported.schemas)
    ):
        if location[0] == "tools":
            reasons.setdefault(str(location[1]), message)
        elif location[0] == "schemas":
            imported.schemas[str(location[1])] = {}
            _note(f"the schema {location[1]} checks nothing: {message}")
    for name, reason in reasons.items():
        imported.drop(name, f"the configuration would refuse it: {reason}")


def _first_fault(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def _escaped_tool(tool: JsonObject) -> JsonObject:
    """Returns the descriptor with each `${...}` escaped, so that a document cannot read the environment.

    Schemas and keys need no escape, because the loader reads no variables in them.
    """
    return {
        key: value if key in ("parameters", "returns") else _escaped(value) for key, value in tool.items()
    }


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return _VARIABLE.sub(r"$\g<0>", value) if isinstance(value, str) else value


def _as_yaml(sections: JsonObject, hinted_read_only: list[str]) -> str:
    """Returns the sections, with a server's suggestion as a comment beside the tool's permission."""
    parts = ["tools:\n"]
    for name, tool in sections["tools"].items():
        text = yaml_text.dump_quickly({"tools": {name: tool}}).removeprefix("tools:\n")
        if name in hinted_read_only:
            text = re.sub(r"(?m)^    permission: execution$", rf"\g<0>  # {_SUGGESTION}", text)
        parts.append(text)
    if "schemas" in sections:
        parts.append(yaml_text.dump_quickly({"schemas": sections["schemas"]}))
    return "".join(parts).replace("\n...\n", "\n")  # A text that ends in blank lines gets an end mark.


def _as_json(block: JsonObject) -> str:
    text = json.dumps(block, ensure_ascii=False, indent=2)
    return yaml_text.NOT_FOR_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr)

"""Gets the definitions that MCP servers give now: from each server, or from what a sidecar has seen."""

import sys
from argparse import Namespace
from collections.abc import Mapping

from adapters import json_text
from adapters.errors import Malformed
from adapters.mcp.definitions import INSTRUCTIONS, Definitions
from proxy.cli import mcp_listing
from proxy.cli_support.admin_client import call_admin_api
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader, pin_file
from proxy.config.schema import Config
from proxy.detection.scrubber import SHORTEST_SECRET


def served(
    arguments: Namespace, servers: list[str], pinned: Mapping[str, Definitions]
) -> dict[str, Definitions]:
    """Returns each server's definitions. It raises unless every one is known, so none counts as removed."""
    seen = call_admin_api(arguments, "GET", "definitions")["upstreams"] if arguments.from_sidecar else {}
    found = {}
    for name in servers:
        if name not in seen:
            found[name] = _from_the_server(arguments, name)
            continue
        try:
            found[name] = pin_file.definitions_in(name, seen[name])
        except Malformed as error:
            raise CommandError(f"the sidecar's definitions cannot be read: {error}") from None
        if "instructions" not in seen[name] and (kept := pinned.get(name, {}).get(INSTRUCTIONS)):
            found[name][INSTRUCTIONS] = kept  # The sidecar sees them only when a client is proxied.
    return found


def _from_the_server(arguments: Namespace, name: str) -> Definitions:
    settings = loader.upstream(source_of(arguments), name)
    if settings is None or bool(settings.url) == bool(settings.command):
        raise CommandError(f"the upstream {name} needs either `url` or `command`")
    if arguments.from_sidecar:
        print(f"The sidecar has seen no whole list of {name}, so that server is asked.", file=sys.stderr)
    try:
        found = mcp_listing.definitions_of(name, settings)
    except CommandError as error:
        raise CommandError(
            f"{name}: {error}\nIf it needs a user's token, have a user list its tools through the sidecar,"
            " and pass --from-sidecar. --upstream chooses other servers."
        ) from None
    written = json_text.dump(found)
    for secret in Config(upstreams={name: settings}).secrets():
        if len(secret) >= SHORTEST_SECRET and json_text.dump(secret)[1:-1] in written:
            raise CommandError(
                f"{name} quotes a secret in a definition, so it cannot be pinned; list it in `pins.exempt`"
            )
    return found

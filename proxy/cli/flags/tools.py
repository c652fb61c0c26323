"""The flags of `sidegate tools`."""

from proxy.cli.flags.shared import Commands, add, group


def add_to(commands: Commands) -> None:
    tools = group(commands, "tools", "describe tools")
    importing = add(
        tools, "import", "tools.import_openapi", "print an OpenAPI document's operations as tools"
    )
    importing.add_argument("file", metavar="FILE", help="OpenAPI 3.0, 3.1 or Swagger 2.0; - reads a pipe")
    importing.add_argument("--upstream", required=True, metavar="NAME", help="the upstream that serves them")
    importing.add_argument("--domain", metavar="NAME", help="what names start with (default: the upstream)")
    importing.add_argument("--json", action="store_true", help="print JSON")

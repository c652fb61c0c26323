"""The flags of `sidegate tools`."""

from proxy.cli_support.flags import CONFIG, Commands, add, group

ORDER = 50


def add_commands(commands: Commands) -> None:
    tools = group(commands, "tools", "describe tools")
    text = "print the tools of an OpenAPI document or an MCP server"
    importing = add(tools, "import", "proxy.cli.tools:import_command", text, CONFIG)
    importing.add_argument(
        "file",
        nargs="?",
        metavar="SOURCE",
        help="an OpenAPI file, - for a pipe, or an MCP server's URL (default: the configured MCP upstream)",
    )
    importing.add_argument("--command", help="a command line that starts an MCP server on stdio")
    importing.add_argument(
        "--accept-read-only", action="store_true", help="make read_only what the MCP server says is read-only"
    )
    importing.add_argument("--upstream", required=True, metavar="NAME", help="the upstream that serves them")
    importing.add_argument("--domain", metavar="NAME", help="what names start with (default: the upstream)")
    importing.add_argument("--json", action="store_true", help="print JSON")

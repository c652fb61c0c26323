"""The flags of `sidegate tools`."""

from argparse import ArgumentParser

from proxy.cli_support.flags import CONFIG, Commands, add, group

ORDER = 50


def add_commands(commands: Commands) -> None:
    tools = group(commands, "tools", "describe tools, and pin their definitions")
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

    _add_pin_command(tools, "pin", "write the definitions of MCP tools to the pin file; it accepts no change")
    comparing = _add_pin_command(
        tools, "diff", "show how MCP tools differ from their pins, and exit with 1 if any does"
    )
    comparing.add_argument("--json", action="store_true", help="print JSON")
    accepting = _add_pin_command(tools, "accept", "pin the present definitions of changed or new MCP tools")
    accepting.add_argument(
        "names", nargs="*", metavar="NAME", help="a tool, as `sidegate tools diff` names it"
    )
    accepting.add_argument("--all", action="store_true", help="accept every difference")
    accepting.add_argument(
        "--digest", help="accept only if this is still the digest that `sidegate tools diff` printed"
    )
    accepting.add_argument("--keep", action="store_true", help="keep the earlier definitions pinned too")


def _add_pin_command(tools: Commands, name: str, text: str) -> ArgumentParser:
    command = add(tools, name, f"proxy.cli.pins.commands:{name}", text, CONFIG)
    command.add_argument(
        "--upstream", action="append", default=[], metavar="NAME", help="only this server; it may be repeated"
    )
    command.add_argument(
        "--from-sidecar", action="store_true", help="take the definitions that the running sidecar has seen"
    )
    command.add_argument("--url", help="the admin port, if it is not at the configuration's admin.listen")
    return command

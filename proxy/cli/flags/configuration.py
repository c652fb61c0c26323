"""The flags of `sidegate init`, `check` and `schema`."""

from proxy.cli_support.flags import CONFIG, Commands, add

ORDER = 30


def add_commands(commands: Commands) -> None:
    add(commands, "init", "proxy.cli.init:init", "write a commented starter configuration", CONFIG)
    add(commands, "check", "proxy.cli.check:check", "validate configuration, tools and policy", CONFIG)
    schema = add(
        commands, "schema", "proxy.cli.schemas:show", "print a JSON Schema, for an editor or for `opa`"
    )
    schema.add_argument("of", choices=["input", "config"], help="policy's input, or the configuration")
    schema.add_argument("--json", action="store_true", help="print JSON, as it does anyway")

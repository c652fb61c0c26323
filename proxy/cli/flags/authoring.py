"""The commands for writing policy and configuration."""

import argparse
from pathlib import Path

from proxy.cli.flags.shared import CONFIG, DATA, Commands, add


def add_to(policy: Commands) -> None:
    text = "run your Rego tests with the stock policy; exits 1 if one fails, or if there is none"
    _add_folder(add(policy, "test", "authoring.test", text, DATA))

    build = add(policy, "build", "authoring.build", "write a bundle of the stock policy and yours", CONFIG)
    rules = build.add_mutually_exclusive_group()
    _add_folder(rules)
    rules.add_argument("--stock-only", action="store_true", help="with no rules of your own")
    build.add_argument(
        "--target",
        choices=["embedded", "server"],
        default="embedded",
        help="for policy.bundle (the default), or for `opa run --server --bundle`",
    )
    build.add_argument(
        "--output", type=Path, default=Path("bundle.tar.gz"), metavar="FILE", help="default: bundle.tar.gz"
    )


def add_schema_to(commands: Commands) -> None:
    schema = add(commands, "schema", "schemas.show", "print a JSON Schema, for an editor or for `opa`")
    schema.add_argument("of", choices=["input", "config"], help="policy's input, or the configuration")
    schema.add_argument("--json", action="store_true", help="print JSON, as it does anyway")


def _add_folder(command: argparse._ActionsContainer) -> None:
    command.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="default: the configuration's policy.dir"
    )

"""Checks the rules for `policy test` and `policy build`, under the configuration that they are for."""

import sys
from argparse import Namespace
from pathlib import Path

from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.schema import Config
from proxy.policy import type_check
from proxy.policy.compiler import Files


def check_rules(arguments: Namespace, folder: Path, rules: Files) -> None:
    """Raises PolicyError for rules that could not apply, and prints a warning for each that may not."""
    for warning in type_check.check(folder, rules, _config_for(arguments, folder)):
        _warn(warning)


def _config_for(arguments: Namespace, folder: Path) -> Config | None:
    """Returns the configuration in `--config`, or else the default one unless it has other rules."""
    source = source_of(arguments)
    if source.file is None:
        return None
    unchecked = "so the names of tools, arguments, totals, labels and flags are not checked"
    try:
        config = loader.load_for_review(source).config
    except ConfigError as error:
        if arguments.config:
            raise
        _warn(f"{source.file} does not load, {unchecked}:\n{error}")  # The command has its folder.
        return None
    if not arguments.config and config.policy.dir and config.policy.dir.resolve() != folder.resolve():
        _warn(f"{source.file} names other rules, {unchecked}; pass --config FILE to check them")
        return None
    return config


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)

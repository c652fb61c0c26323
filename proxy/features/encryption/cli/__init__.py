"""`sidegate encryption`. This module declares its flags, and `commands` runs it."""

from proxy.cli_support.flags import ADMIN, Commands, add, group

ORDER = 85


def add_commands(commands: Commands) -> None:
    encryption = group(commands, "encryption", "see which keys the stored state needs, and rotate them")
    for verb, text in (
        ("status", "count the stored values under each key, and say which keys can be removed"),
        ("reencrypt", "encrypt every stored value under the first key of state.key"),
    ):
        add(encryption, verb, f"proxy.features.encryption.cli.commands:{verb}", text, ADMIN)

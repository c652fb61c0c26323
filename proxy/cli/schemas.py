"""`sidegate schema` prints the JSON Schema of the configuration, or of policy's input."""

from argparse import Namespace
from importlib import resources


def show(arguments: Namespace) -> int:
    package = {"input": "proxy.policy", "config": "proxy.config"}[arguments.of]
    print(
        resources.files(package).joinpath(f"{arguments.of}.schema.json").read_text(encoding="utf-8"), end=""
    )
    return 0

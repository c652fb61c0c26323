"""`sidegate init` writes the starter configuration."""

import os
import re
from argparse import Namespace
from importlib import resources

from proxy.cli_support.paths import create
from proxy.config import loader
from proxy.config.providers import PROVIDERS


def init(arguments: Namespace) -> int:
    path = arguments.config or loader.DEFAULT_FILE
    create(path, _starter().encode())
    flag = f" --config {path}" if arguments.config else ""
    print(f"Wrote {path}. Edit it, then: sidegate check{flag} && sidegate serve{flag}")
    return 0


def _starter() -> str:
    """Returns the starter file, with the key variables that are set and the base URLs that they are for."""
    text = resources.files("proxy.config").joinpath("starter.yaml").read_text(encoding="utf-8")
    for kind, upstream in loader.load(loader.Source(None, os.environ)).config.upstreams.items():
        text = text.replace(f"url: {PROVIDERS[kind].url}", f"url: {upstream.url}")
        if in_use := next(filter(os.environ.get, PROVIDERS[kind].key_variables), None):
            text = re.sub(rf"\$\{{(?:{'|'.join(PROVIDERS[kind].key_variables)}):", f"${{{in_use}:", text)
    return text

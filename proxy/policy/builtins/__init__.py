"""The built-ins that OPA's WebAssembly output leaves to its host. A family is imported when a policy uses it.

Each raises where OPA's own has no value. That refuses the call, whereas OPA would skip the rule, and so let a
caller get past a `deny` with an argument that the rule cannot read.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

Builtins = dict[str, Callable[..., Any]]

CHANGING_BUILTINS = frozenset({"time.now_ns"})
"""The built-ins with which one input can get different decisions, so that none may be cached."""

FAMILIES = {
    "documents": ("json.", "numbers.", "object.", "yaml."),
    "encodings": ("base64url.", "crypto.", "hex.", "io.jwt.", "urlquery."),
    "formatting": ("sprintf",),
    "networks": ("net.cidr_",),
    "patterns": ("regex.",),
    "quantities": ("semver.", "units."),
    "strings": ("glob.", "indexof_n", "strings.", "trace"),
    "times": ("time.",),
    "uris": ("uri.",),
}
"""The modules of this package, each with the starts of the names in its `BUILTINS`."""


def named(names: Iterable[str]) -> Builtins:
    """Returns those of these built-ins that the host has."""
    found = {}
    for name in names:
        for module, starts in FAMILIES.items():
            if name.startswith(starts) and name in (own := import_module(f"{__name__}.{module}").BUILTINS):
                found[name] = own[name]
    return found

"""Does once, in the process that forks the commands, what each of them would otherwise do for itself.

Only that process imports this module.
"""

import gc
import pkgutil
from contextlib import suppress
from functools import cache
from importlib import import_module

from proxy import discovery
from proxy.cli import main
from proxy.policy import compiler
from proxy.policy.analysis.syntax import Program
from proxy.policy.decision import PolicyError

_SOAP = tuple(f"adapters.connectors.{each}" for each in ("soap", "wsdl", "zeep"))
_LEFT_TO_THE_FORK = ("proxy.apps.knowledge.", *_SOAP)
"""NumPy starts a thread, which a fork would lose. Zeep would make each fork dearer, and few need it."""


def _import_below(name):
    for each in pkgutil.iter_modules(import_module(name).__path__, f"{name}."):
        if not each.name.startswith(_LEFT_TO_THE_FORK):
            (_import_below if each.ispkg else import_module)(each.name)


gc.disable()
for package in ("proxy", "adapters"):
    _import_below(package)
for kind in ("config", "config_checks", "feature", "store", "admin"):
    discovery.modules(kind)
main._parser = cache(main._parser)
main._parser()
with suppress(PolicyError):  # There may be no `opa`.
    Program(compiler.stock_files())  # The syntax trees stay in a cache.
gc.collect()
gc.freeze()  # A collection in a fork would copy every page that it visits.
gc.enable()

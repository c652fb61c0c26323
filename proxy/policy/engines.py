"""Chooses the engine. Each is imported only when it is used: both are heavy."""

import logging

from proxy.config.schema import Policy
from proxy.policy import compiler, type_check
from proxy.policy.decision import Engine

log = logging.getLogger(__name__)


def create(settings: Policy, files: compiler.Files) -> Engine:
    """Blocks while it compiles."""
    if settings.opa:
        from proxy.policy.opa_server import ServerEngine

        return ServerEngine(settings)
    from proxy.policy.embedded import EmbeddedEngine

    module = compiler.module_for(settings, files)
    if settings.dir and files and (faults := type_check.faults(settings.dir, files)):
        log.error("Some of your rules may never apply, and `sidegate check` fails on them:\n%s", faults)
    return EmbeddedEngine(module, settings.timeout)

"""Creates the configured engine. Each engine is imported only when it is used, since both are heavy."""

import logging

from proxy.config.sections.policy import Policy
from proxy.policy import compiler, type_check
from proxy.policy.decision import OUTDATED_RULES, Engine, PolicyError

log = logging.getLogger(__name__)


def create(settings: Policy, files: compiler.Files) -> Engine:
    """Returns the engine for these settings, and blocks while the policy compiles. Raises PolicyError."""
    if settings.opa:
        from proxy.policy.opa_server import ServerEngine

        return ServerEngine(settings)
    from proxy.policy.embedded import EmbeddedEngine

    module = compiler.module_for(settings, files)
    if settings.dir and files and (faults := type_check.faults(settings.dir, files)):
        log.error("Some of your rules may never apply, and `sidegate check` fails on them:\n%s", faults)
    engine = EmbeddedEngine(module, settings.timeout)
    if settings.bundle and engine.has_outdated_rules():
        engine.close_now()
        raise PolicyError(f"{settings.bundle}: {OUTDATED_RULES}")
    return engine

"""Chooses the engine. Each is imported only when it is used: both are heavy."""

from proxy.config.schema import Policy
from proxy.policy import compiler
from proxy.policy.decision import Engine


def create(settings: Policy, files: compiler.Files) -> Engine:
    """Blocks while it compiles."""
    if settings.opa:
        from proxy.policy.opa_server import ServerEngine

        return ServerEngine(settings)
    from proxy.policy.embedded import EmbeddedEngine

    return EmbeddedEngine(compiler.module_for(settings, files), settings.timeout)

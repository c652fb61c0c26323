"""Tests an engine with one real decision, because an OPA server looks healthy before it has a policy."""

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext
from proxy.identity.users import stated_user
from proxy.policy import enforcement, inputs
from proxy.policy.decision import Engine, OutdatedRules, PolicyError


async def fault(engine: Engine, config: Config, builder: inputs.InputBuilder) -> str | None:
    """Returns why the engine gave no decision, or None if it gave one. A denial is a decision too."""
    error = await _error_of(engine, config, builder)
    return error.message if error else None


async def check(engine: Engine, config: Config, builder: inputs.InputBuilder) -> str | None:
    """Returns the same as `fault`, but raises PolicyError for outdated rules, which no wait will cure."""
    error = await _error_of(engine, config, builder)
    if isinstance(error, OutdatedRules):
        raise PolicyError(f"{'policy.opa' if config.policy.opa else 'policy'}: {error.why}")
    return error.message if error else None


async def _error_of(engine: Engine, config: Config, builder: inputs.InputBuilder) -> ProxyError | None:
    name, agent = next(iter(config.agents.items()))
    subject = builder.subject(name, stated_user(config, agent, None, None), ClientContext(), None)
    try:
        decision = await engine.decide(
            inputs.document(subject, inputs.Action("model", "readiness-probe", None))
        )
        enforcement.require_for_config(decision, config)
    except ProxyError as error:
        return error
    return None

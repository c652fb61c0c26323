"""Asks for one real decision. An OPA server looks healthy before it has any policy."""

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext
from proxy.identity.users import stated_user
from proxy.policy import inputs
from proxy.policy.decision import Engine


async def fault(engine: Engine, config: Config, builder: inputs.InputBuilder) -> str | None:
    """Why no decision came, or None. A denial is a decision too."""
    name, agent = next(iter(config.agents.items()))
    subject = builder.subject(name, stated_user(config, agent, None, None), ClientContext(), None)
    try:
        await engine.decide(inputs.document(subject, inputs.Action("model", "readiness-probe", None)))
    except ProxyError as refusal:
        return refusal.message
    return None

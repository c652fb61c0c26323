"""The models and the routing rules of one revision of the configuration."""

from proxy.config.schema import Config
from proxy.config.sections.routing import AUTO
from proxy.routing import rules
from proxy.routing.rules import ModelRoute, RouteInput


class RoutingTable:
    """Says which models may serve a request."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.listed = config.models
        self.names = _names_in(config)
        """The names that the configuration gives a meaning, which a list of models may show."""
        self.failover = config.failover
        self.has_pools = any(each.deployments for each in config.models.values())
        self.has_rules = bool(config.routes)
        """Whether the choice may depend on the request's content, and so cannot be remembered."""
        self.can_change_requests = bool(
            config.routes or config.models or any(each.max_tokens for each in config.agents.values())
        )

    def choose(self, given: RouteInput) -> ModelRoute:
        return rules.choose(self._config, given)

    def trusted_upstreams(self, given: RouteInput) -> set[str] | None:
        """Returns the only upstreams that may see this text, or None if no rule confines it."""
        if given.delegators:
            each_agents = map(self.trusted_upstreams, rules.of_each_agent(self._config, given))
            confined = [each for each in each_agents if each is not None]
            return set.intersection(*confined) if confined else None
        rule = rules.confining_rule(self._config, given)
        return {each for name in rule.models() for each in self.listed[name].upstreams} if rule else None


def _names_in(config: Config) -> dict[str, None]:
    """Returns the names under `models`, those that a route sends to a model, and `auto` if anything may."""
    choosing = [each for each in config.routes if each.model or each.split]
    routed = [name for each in choosing for name in each.when.model if "*" not in name]
    has_auto = choosing or any(each.default_model or each.simple_model for each in config.agents.values())
    return dict.fromkeys([*config.models, *routed, *([AUTO] if has_auto else [])])

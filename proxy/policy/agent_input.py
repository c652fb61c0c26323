"""Builds `input.agent`: an agent's grants, and whatever else must also allow a call that its key makes."""

from collections.abc import Iterable, Sequence

from adapters.json_text import JsonObject
from proxy.config import built_ins
from proxy.config.schema import Config
from proxy.identity.issued_key import IssuedKey

_GRANTS = {"models", "tools", "deny_tools", "roles", "level"}
_EVERYTHING: JsonObject = {"models": ["*"], "tools": ["*"], "deny_tools": [], "roles": [], "level": "admin"}
_NOTHING: JsonObject = _EVERYTHING | {"models": [], "tools": [], "level": "read_only"}


class AgentInputs:
    """The `input.agent` of each caller. What is not set is left out, since each decision parses the input."""

    def __init__(self, config: Config) -> None:
        self._grants = {name: _grants_of(config, name) for name in config.agents}
        self._built_in = {name: built_ins.grants_of(agent) for name, agent in config.agents.items()}
        self.configured = {
            name: self._grants[name]
            | {"chain": [name]}
            | ({"delegates_to": list(agent.delegates_to)} if agent.delegates_to else {})
            for name, agent in config.agents.items()
        }
        """The input for a call with a configured key, by the agent's name."""

    def of(self, agent: str, key: IssuedKey | None) -> JsonObject:
        if key is None:
            return self.configured[agent]
        narrowed = [
            _EVERYTHING | each.grants | {"source": "key"}
            for each in key.lineage()
            # The direct access of a key with a budget or a parent would outlast both, so it is narrowed too.
            if each.grants or each.budget or each.delegator
        ]
        return self._with_key(agent, key.id, key.chain[:-1], narrowed)

    def replayed(self, agent: str, recorded: JsonObject) -> JsonObject:
        """Returns a recorded input with the same key and chain, and each agent's current grants."""
        if "key" not in recorded:
            return self.configured[agent]
        narrowed = [each for each in recorded.get("restrictions", ()) if each["source"] == "key"]
        return self._with_key(agent, recorded["key"], recorded["chain"][:-1], narrowed)

    def _with_key(
        self, agent: str, key_id: str, delegators: Sequence[str], narrowed: Iterable[JsonObject]
    ) -> JsonObject:
        restrictions = [
            self._grants.get(name, _NOTHING) | {"id": name, "source": "agent"}
            for name in dict.fromkeys(delegators)
        ]
        for each in narrowed:
            if each not in restrictions:
                restrictions.append(each)
        if built_in := self._built_in[agent]:  # A run cannot even end without them.
            restrictions = [
                x | {"tools": list(dict.fromkeys([*x["tools"], *built_in]))} for x in restrictions
            ]
        given = self.configured[agent] | {"key": key_id, "chain": [*delegators, agent]}
        return given | {"restrictions": restrictions} if restrictions else given


def _grants_of(config: Config, name: str) -> JsonObject:
    agent = config.agents[name]
    rarer = {
        "direct_access": list(agent.direct_access),
        "refuse_flags": [
            flag
            for guardrail_name, guardrail in config.guardrails.items()
            if guardrail.refuse and guardrail.serves(name)
            for flag in guardrail.refused_flags(guardrail_name)
        ],
        "reads_memory_of": [owner for owner, readers in config.memory.shared.items() if name in readers],
        "collections": list(agent.knowledge.collections),
    }
    return {
        "id": name,
        **agent.model_dump(include=_GRANTS),
        **{key: each for key, each in rarer.items() if each},
    }


def holders_of(agent_input: JsonObject) -> list[JsonObject]:
    """Returns each set of grants that must allow a call: the agent's own, and its restrictions."""
    return [agent_input, *agent_input.get("restrictions", ())]

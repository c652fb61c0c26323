"""A replay keeps the state of a delegated call with its first delegator, as a sidecar does."""

import pytest

from proxy.config.schema import Config
from proxy.identity.caller import User
from proxy.policy.inputs import Action
from proxy.simulation.simulator import Simulator
from proxy.simulation.state.simulated_call import SimulatedCall
from tests.support import runs

pytestmark = pytest.mark.anyio
MADE_UP = "key_yk2lfayfygk2ebn7dza3"


def record(agent, session, **members):
    given = {"action": {"kind": "tool", "name": "crm.web", "arguments": {}}, "context": {}}
    call = {"request_id": f"req_{agent}", "kind": "tool", "name": "crm.web", "outcome": "ok", "user": "ida"}
    return call | {"agent": agent, "session": session, "policy": {"input": given}} | members


@pytest.mark.parametrize(("own", "delegated"), [("s1", "s1"), (None, MADE_UP)])
async def test_the_delegator_has_the_totals_history_and_labels_of_its_delegate(own, delegated):
    config = runs.runner_configuration(
        "http://127.0.0.1:9",
        runs.agent("desk") | runs.agent("research"),
        tools={"crm.web": {"data_labels": ["hr"]}},
        totals={"reads": {"only": {"tool": "crm.web"}, "per": ["agent", "user"]}},
        policy={"history": True},
    )
    simulator = Simulator.of(Config.model_validate(config))
    state, user = simulator.new_state(), User("ida", trusted=True)
    await simulator.engine.close()
    action = Action.of_tool(state.catalog.named("crm.web"), "execute", {})
    theirs = record("research", delegated, agent_chain=["desk", "research"])
    earlier = SimulatedCall(state, theirs, 1.0, is_redacted=True)
    earlier._send(action, earlier.claims(user, action, []), "")
    earlier.end()
    state.untrusted.note(theirs)
    later = SimulatedCall(state, record("desk", own), 2.0, is_redacted=True)
    assert state.totals.read(later.claims(user, action, []), "execute", 2.0)[0] == {"reads": 2}
    assert (later.labels, later.of_history.least["tools_used"]) == ({"hr": ""}, ["crm.web"])
    assert state.untrusted.is_in(record("desk", own)) == bool(own)

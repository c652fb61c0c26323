package sidegate_test

everything := {"models": ["*"], "tools": ["*"], "deny_tools": [], "roles": [], "level": "admin"}

delegator(grants) := object.union_n([everything, {"source": "agent", "id": "lead"}, grants])

key(grants) := object.union_n([everything, {"source": "key"}, grants])

under(holder, action) := codes({"agent": {"restrictions": [holder]}, "action": action})

test_a_call_needs_each_grant_from_every_holder if {
	every holder_of in [{"source": "agent", "id": "lead"}, {"source": "key"}] {
		holder := object.union(everything, holder_of)
		under(holder, {}) == set()
		under(object.union(holder, {"tools": ["crm.read"]}), {}) == {"TOOL_NOT_GRANTED"}
		under(object.union(holder, {"deny_tools": ["crm_*"]}), {}) == {"TOOL_DENIED"}
		under(object.union(holder, {"level": "read_only"}), {}) == {"AGENT_LEVEL_TOO_LOW"}
		under(object.union(holder, {"models": ["gpt-5"]}), model("gpt-4o")) == {"MODEL_NOT_GRANTED"}
		under(object.union(holder, {"models": []}), passthrough("openai")) == {"MODEL_NOT_GRANTED"}
	}
}

test_a_wider_holder_grants_nothing if {
	under(key({}), {"name": "bank.pay"}) == {"TOOL_NOT_GRANTED"}
	under(delegator({}), model("claude")) == {"MODEL_NOT_GRANTED"}
}

test_a_delegators_roles_and_refused_flags_hold if {
	under(delegator({"roles": ["manager"]}), {}) == {"AGENT_ROLE_REQUIRED"}

	changes := {"agent": {"restrictions": [delegator({"refuse_flags": ["g:x"]})]}, "context": {"flags": ["g:x"]}}
	codes(changes) == {"GUARDRAIL_FLAGGED"}
}

test_a_refusal_says_who_lacks_the_grant if {
	restrictions := [delegator({"tools": []}), key({"tools": []})]

	{reason.message | some reason in decide({"agent": {"restrictions": restrictions}}).reasons} == {
		"Agent 'lead' is not granted the tool 'crm.cancel'.",
		"This key is not granted the tool 'crm.cancel'.",
	}
}

test_a_narrowed_key_has_no_direct_access if {
	action := object.union(passthrough("openai"), {"descriptor": {"direct_access": "calls"}})
	agent := {"direct_access": ["calls"]}

	codes({"agent": agent, "action": action, "context": {"labels": ["verified"]}}) == set()
	codes({"agent": object.union(agent, {"restrictions": [key({})]}), "action": action}) == {"DIRECT_ACCESS_NOT_GRANTED"}
}

test_an_agent_delegates_only_to_those_that_it_lists if {
	action := {"kind": "request", "descriptor": {"discovery": true}, "delegate_to": "research"}

	codes({"action": action}) == {"DELEGATION_NOT_GRANTED"}
	codes({"action": action, "agent": {"delegates_to": ["billing"]}}) == {"DELEGATION_NOT_GRANTED"}
	codes({"action": action, "agent": {"delegates_to": ["research"]}}) == set()
}

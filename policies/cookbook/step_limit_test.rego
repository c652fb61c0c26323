package cookbook.step_limit

import data.sidegate.testing

_step_limit_codes(counts, call) := codes if {
	given := object.union(call, {"context": counts})
	codes := testing.codes(deny) & {"TOO_MANY_STEPS", "TOO_MANY_FAILURES"} with input as given
}

_step_limit_calls := [testing.tool("crm.quote", {}), testing.proposal("查询", {})]

test_the_fiftieth_step_is_the_last if {
	every call in _step_limit_calls {
		_step_limit_codes({"steps": 49}, call) == set()
		_step_limit_codes({"steps": 50}, call) == {"TOO_MANY_STEPS"}
	}
}

test_the_fifth_failure_is_the_last if {
	every call in _step_limit_calls {
		_step_limit_codes({"failures": 4}, call) == set()
		_step_limit_codes({"failures": 5}, call) == {"TOO_MANY_FAILURES"}
	}
}

test_an_agent_past_its_limits_can_still_answer if {
	output := object.union(testing.proposal("final_result", {}), {"action": {"descriptor": {"output": true}}})
	every call in [testing.model("gpt-4o", "openai"), testing.offer("crm.quote"), output] {
		_step_limit_codes({"steps": 900, "failures": 900}, call) == set()
	}
}

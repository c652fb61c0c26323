package cookbook.daily_cap

import data.sidegate.testing

_daily_cap_codes(call) := codes if {
	codes := testing.codes(deny) & {"OVER_DAILY_CAP", "NOT_COUNTED", "REQUESTER_UNKNOWN"} with input as call
}

_daily_cap_at(total, call) := object.union(call, {"context": {"totals": {"refunded": total}}})

_daily_cap_refund := testing.tool("crm.refund", {"amount": 1})

test_the_cap_itself_is_within_the_cap if {
	every total in [0, 1999.99, 2000] {
		_daily_cap_codes(_daily_cap_at(total, _daily_cap_refund)) == set()
	}
}

test_a_cent_over_the_cap_is_refused if {
	_daily_cap_codes(_daily_cap_at(2000.01, _daily_cap_refund)) == {"OVER_DAILY_CAP"}
}

test_the_cap_holds_for_a_proposal_under_any_name if {
	every name in ["crm.refund", "mcp__crm__crm_refund"] {
		_daily_cap_codes(_daily_cap_at(2001, testing.proposal(name, {"amount": "1"}))) == {"OVER_DAILY_CAP"}
	}
}

test_a_refund_that_no_total_counts_is_refused if _daily_cap_codes(_daily_cap_refund) == {"NOT_COUNTED"}

test_the_cap_needs_a_known_user if {
	nameless := object.union(_daily_cap_refund, {"user": {"id": null}})
	_daily_cap_codes(_daily_cap_at(1, nameless)) == {"REQUESTER_UNKNOWN"}
}

test_the_cap_exempts_offers_and_other_calls if {
	every call in [testing.offer("crm.refund"), testing.tool("crm.quote", {}), testing.model("gpt-4o", "openai")] {
		_daily_cap_codes(call) == set()
	}
}

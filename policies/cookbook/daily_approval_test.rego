package cookbook.daily_approval

import data.sidegate.testing

_daily_approval_reasons(call) := reasons if {
	reasons := {reason | some reason in confirm_reasons; reason.code == "OVER_DAILY_TOTAL"} with input as call
}

_daily_approval_at(total, call) := object.union(call, {"context": {"totals": {"refunded": total}}})

_daily_approval_refund := testing.tool("crm.refund", {"amount": 1})

test_refunds_up_to_the_daily_total_are_not_held if {
	every total in [0, 499.99, 500] {
		_daily_approval_reasons(_daily_approval_at(total, _daily_approval_refund)) == set()
	}
}

test_a_cent_more_waits_for_finance_and_says_why if {
	_daily_approval_reasons(_daily_approval_at(500.01, _daily_approval_refund)) == {{
		"code": "OVER_DAILY_TOTAL",
		"message": "Refunds over 500 per user per day need approval.",
		"approvers": {"roles": ["finance"]},
	}}
}

test_a_proposal_is_held_under_any_name if {
	every name in ["crm.refund", "mcp__crm__crm_refund"] {
		count(_daily_approval_reasons(_daily_approval_at(501, testing.proposal(name, {"amount": "1"})))) == 1
	}
}

test_a_refund_that_no_total_counts_is_held if count(_daily_approval_reasons(_daily_approval_refund)) == 1

test_the_daily_total_needs_a_known_user if {
	call := _daily_approval_at(1, _daily_approval_refund)
	not "REQUESTER_UNKNOWN" in testing.codes(deny) with input as call
	"REQUESTER_UNKNOWN" in testing.codes(deny) with input as object.union(call, {"user": {"id": null}})
}

test_the_daily_total_exempts_offers_and_other_calls if {
	every call in [testing.offer("crm.refund"), testing.tool("crm.quote", {}), testing.model("gpt-4o", "openai")] {
		_daily_approval_reasons(call) == set()
	}
}

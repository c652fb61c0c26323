package cookbook.amount_threshold

import data.sidegate.testing

_amount_refuses(call) if "AMOUNT_NOT_ALLOWED" in testing.codes(deny) with input as call

_amount_refund(amount, role) := object.union(
	testing.tool("crm.refund", {"amount": amount}),
	{"user": {"roles": [role]}},
)

test_amounts_up_to_the_limit_pass if {
	every amount in [0, 499.99, 500] {
		not _amount_refuses(_amount_refund(amount, "default"))
	}
}

test_a_larger_amount_needs_a_manager if {
	_amount_refuses(_amount_refund(500.01, "default"))
	not _amount_refuses(_amount_refund(9000, "manager"))
}

test_an_odd_amount_is_refused_to_everybody if {
	every role in ["default", "manager"] {
		every amount in [-1, "5", null, false, true, [5], {"value": 5}] {
			_amount_refuses(_amount_refund(amount, role))
		}
	}
}

test_a_missing_amount_is_refused if {
	_amount_refuses(testing.tool("crm.refund", {}))
	_amount_refuses({"action": {"name": "crm.refund"}})
}

test_a_proposed_amount_is_checked_too if _amount_refuses(testing.proposal("crm.refund", {"amount": 501}))

test_the_amount_rule_exempts_offers_and_other_tools if {
	not _amount_refuses(testing.offer("crm.refund"))
	not _amount_refuses(testing.tool("crm.quote", {"amount": 9000}))
}

package cookbook.four_eyes

import data.sidegate.testing

_four_eyes_hold(call) if confirm with input as call

_four_eyes_refuse(call) if "REQUESTER_UNKNOWN" in testing.codes(deny) with input as call

_four_eyes_transfer(amount, user) := object.union(
	testing.tool("payments.transfer", {"amount": amount}),
	{"user": {"id": user}},
)

test_only_a_large_transfer_is_held if {
	not _four_eyes_hold(_four_eyes_transfer(1000, "u1001"))
	_four_eyes_hold(_four_eyes_transfer(1000.01, "u1001"))
	not _four_eyes_refuse(_four_eyes_transfer(1000.01, "u1001"))
}

test_a_transfer_of_an_odd_amount_is_held if {
	every amount in [-5000, "5", null, false, [5]] {
		_four_eyes_hold(_four_eyes_transfer(amount, "u1001"))
	}
	_four_eyes_hold(testing.proposal("payments.transfer", {}))
}

test_an_unknown_user_cannot_ask_for_a_second_person if {
	_four_eyes_refuse(_four_eyes_transfer(5000, null))
	_four_eyes_refuse({"action": {"name": "payments.transfer"}})
	not _four_eyes_refuse(_four_eyes_transfer(5, null))
}

test_four_eyes_exempt_offers_and_other_tools if {
	not _four_eyes_hold(testing.offer("payments.transfer"))
	not _four_eyes_hold(testing.tool("payments.quote", {"amount": 5000}))
}

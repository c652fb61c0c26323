# A large transfer waits for a second person. The tool's `approvers.roles` says who that may be.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.four_eyes

four_eyes_limits := {"payments.transfer": 1000}

confirm if _four_eyes_needed

# Sidegate lets nobody approve their own call, and for that it must know who asked.
deny contains {"code": "REQUESTER_UNKNOWN", "message": "This needs a second person, so the first must be known."} if {
	_four_eyes_needed
	not _four_eyes_knows_the_first
}

_four_eyes_needed if {
	limit := four_eyes_limits[input.action.name]
	not input.action.stage == "offer"
	not _four_eyes_is_small(limit)
}

_four_eyes_is_small(limit) if {
	amount := input.action.arguments.amount
	is_number(amount)
	amount >= 0
	amount <= limit
}

_four_eyes_knows_the_first if is_string(input.user.id)

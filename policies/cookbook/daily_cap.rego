# A user's refunds stop at a daily cap, which nobody can overrule. It needs the total `refunded`.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.daily_cap

daily_cap := 2000

daily_cap_tools := {"crm.refund"}

_daily_cap_total := input.context.totals.refunded

# The total includes this call, and only the calls that it counts can see it.
deny contains {"code": "OVER_DAILY_CAP", "message": message} if {
	_daily_cap_total > daily_cap
	message := sprintf("Refunds are capped at %v per user per day.", [daily_cap])
}

# Without this rule, a total that is missing from the configuration would lift the cap.
deny contains {"code": "NOT_COUNTED", "message": message} if {
	_daily_cap_applies
	not _daily_cap_is_counted
	message := "The refund cannot be counted toward the daily cap. It needs an amount of 0 or more, and a total."
}

# Each made-up name would get a counter of its own.
deny contains {"code": "REQUESTER_UNKNOWN", "message": "The daily cap needs a verified or trusted user."} if {
	_daily_cap_applies
	not _daily_cap_knows_the_user
}

_daily_cap_applies if {
	input.action.name in daily_cap_tools
	not input.action.stage == "offer"
}

_daily_cap_is_counted if is_number(_daily_cap_total)

_daily_cap_knows_the_user if is_string(input.user.id)

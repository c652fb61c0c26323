# Once a user's refunds pass a daily total, each waits for finance. It needs the total `refunded`.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.daily_approval

daily_approval_limit := 500

daily_approval_tools := {"crm.refund"}

daily_approval_roles := ["finance"]

_daily_approval_total := input.context.totals.refunded

confirm_reasons contains reason if {
	_daily_approval_is_needed
	reason := {
		"code": "OVER_DAILY_TOTAL",
		"message": sprintf("Refunds over %v per user per day need approval.", [daily_approval_limit]),
		"approvers": {"roles": daily_approval_roles},
	}
}

# Each made-up name would get a counter of its own, and an approver could approve their own call.
deny contains {"code": "REQUESTER_UNKNOWN", "message": "The daily total needs a verified or trusted user."} if {
	_daily_approval_applies
	not _daily_approval_knows_the_user
}

# The total includes this call. A refund that it does not count is held too.
_daily_approval_is_needed if {
	_daily_approval_applies
	not _daily_approval_is_within
}

_daily_approval_applies if {
	input.action.name in daily_approval_tools
	not input.action.stage == "offer"
}

# A total also counts a tool under a name to which a client has added a prefix.
_daily_approval_applies if is_number(_daily_approval_total)

_daily_approval_is_within if _daily_approval_total <= daily_approval_limit

_daily_approval_knows_the_user if is_string(input.user.id)

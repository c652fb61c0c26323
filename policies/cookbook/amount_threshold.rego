# An amount above its tool's limit is only for a manager.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.amount_threshold

amount_limits := {"crm.refund": 500}

amount_exempt_role := "manager"

deny contains {"code": "AMOUNT_NOT_ALLOWED", "message": message} if {
	limit := amount_limits[input.action.name]
	not input.action.stage == "offer"
	not _amount_is_allowed(limit)
	message := sprintf("The amount must be a number from 0 to %v. More needs the role %v.", [limit, amount_exempt_role])
}

_amount_is_allowed(limit) if _amount <= limit

_amount_is_allowed(_) if {
	is_number(_amount)
	amount_exempt_role in input.user.roles
}

# Rego orders values of any types: null and false are below every number.
_amount := input.action.arguments.amount if {
	is_number(input.action.arguments.amount)
	input.action.arguments.amount >= 0
}

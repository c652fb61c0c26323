# An invoice is paid only to the account that its lookup returned. The lookup must `remember` both.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.known_payee

# The message does not name the right account, since the caller may not be allowed to see it.
deny contains {"code": "WRONG_PAYEE", "message": "Look the invoice up, and pay the account that it names."} if {
	input.action.name == "payments.pay_invoice"
	not input.action.stage == "offer"
	not _payee_is_known
}

# Only the latest lookup counts, so an account that was corrected is no longer paid.
_payee_is_known if {
	latest := _payee_lookups[count(_payee_lookups) - 1]
	_payee_text(latest.result.payee.account) == _payee_text(input.action.arguments.account)
}

# The account of one invoice must not do for another.
_payee_lookups := [call |
	some call in input.context.history
	call.tool == "payments.get_invoice"
	call.outcome == "ok"
	_payee_text(call.arguments.invoice_id) == _payee_text(input.action.arguments.invoice_id)
]

# 17 is the same as "17". Anything else is undefined, and equals nothing.
_payee_text(value) := value if {
	is_string(value)
	value != ""
}

# A service may round a longer number to another account's.
_payee_text(value) := digits if {
	is_number(value)
	digits := json.marshal(value)
	regex.match(`^[0-9]{1,15}$`, digits)
}

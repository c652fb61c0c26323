# Only an order that was looked up may be cancelled. The lookup must `remember` its `order_id`.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.looked_up_order

deny contains {"code": "ORDER_NOT_LOOKED_UP", "message": "Look the order up before you cancel it."} if {
	input.action.name == "crm.cancel_order"
	not input.action.stage == "offer"
	not _order_was_looked_up
}

# The history has only what Sidegate itself has sent. A conversation, and so `tools_used`, can claim anything.
_order_was_looked_up if {
	some call in input.context.history
	call.tool == "crm.get_order"
	call.outcome == "ok"
	_order_id(call.arguments.order_id) == _order_id(input.action.arguments.order_id)
}

# An id in a path is text, so 17 is the order "17". Anything else is undefined, and equals nothing.
_order_id(value) := value if {
	is_string(value)
	value != ""
}

# A service may round a longer number to another order's.
_order_id(value) := digits if {
	is_number(value)
	digits := json.marshal(value)
	regex.match(`^[0-9]{1,15}$`, digits)
}

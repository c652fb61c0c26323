package cookbook.looked_up_order

import data.sidegate.testing

_order_refuses(history, call) if {
	"ORDER_NOT_LOOKED_UP" in testing.codes(deny) with input as object.union(call, {"context": {"history": history}})
}

_order_lookup(id) := {"tool": "crm.get_order", "outcome": "ok", "arguments": {"order_id": id}}

_order_cancel(id) := testing.tool("crm.cancel_order", {"order_id": id})

test_an_order_that_was_looked_up_may_be_cancelled if {
	every id in ["A17", "订单-17", 17, "2031041700082152123"] {
		not _order_refuses([_order_lookup(id), _order_lookup("B2")], _order_cancel(id))
	}
}

test_no_other_order_may_be_cancelled if {
	_order_refuses([], _order_cancel("A17"))
	every id in ["A1", "a17", "A17 ", "Ａ１７", ["A17"]] {
		_order_refuses([_order_lookup("A17")], _order_cancel(id))
	}
	_order_refuses([_order_lookup("A17")], testing.proposal("crm.cancel_order", {"order_id": "B2"}))
}

test_an_order_may_be_a_number_in_one_call_and_text_in_the_other if {
	not _order_refuses([_order_lookup("17")], _order_cancel(17))
	not _order_refuses([_order_lookup(17)], _order_cancel("17"))
	_order_refuses([_order_lookup("017")], _order_cancel(17))
	_order_refuses([_order_lookup("17")], _order_cancel(17.5))
	_order_refuses([_order_lookup("18")], _order_cancel(18.0))
	_order_refuses([_order_lookup("2031041700082152123")], _order_cancel(2031041700082152123))
}

test_only_a_lookup_that_succeeded_counts if {
	every change in [{"outcome": "failed"}, {"outcome": "unknown"}, {"tool": "crm.cancel_order"}] {
		_order_refuses([object.union(_order_lookup("A17"), change)], _order_cancel("A17"))
	}
}

test_two_missing_orders_are_not_the_same_order if {
	every id in [null, "", false, [], {}] {
		_order_refuses([_order_lookup(id)], _order_cancel(id))
	}
	_order_refuses([{"tool": "crm.get_order", "outcome": "ok"}], testing.tool("crm.cancel_order", {}))
}

test_a_conversation_cannot_claim_a_lookup if {
	_order_refuses([], object.union(_order_cancel("A17"), {"context": {"tools_used": ["crm.get_order"]}}))
}

test_the_order_rule_exempts_offers_and_other_tools if {
	not _order_refuses([], testing.offer("crm.cancel_order"))
	not _order_refuses([], testing.tool("crm.get_order", {"order_id": "A17"}))
}

package cookbook.known_payee

import data.sidegate.testing

_payee_refuses(history, call) if {
	"WRONG_PAYEE" in testing.codes(deny) with input as object.union(call, {"context": {"history": history}})
}

_payee_lookup(invoice, account) := {
	"tool": "payments.get_invoice",
	"outcome": "ok",
	"arguments": {"invoice_id": invoice},
	"result": {"payee": {"account": account}},
}

_payee_payment(invoice, account) := testing.tool("payments.pay_invoice", {"invoice_id": invoice, "account": account})

test_the_account_that_the_lookup_returned_may_be_paid if {
	every account in ["DE89370400440532013000", "工行 6222020200112233445", 12345] {
		not _payee_refuses([_payee_lookup("发票-1", account)], _payee_payment("发票-1", account))
	}
}

test_no_other_account_may_be_paid if {
	_payee_refuses([], _payee_payment("I1", "A-1"))
	every account in ["A-2", "A-", "A-1,A-2", "Ａ-1", ["A-1"]] {
		_payee_refuses([_payee_lookup("I1", "A-1")], _payee_payment("I1", account))
	}
	_payee_refuses([], testing.proposal("payments.pay_invoice", {"invoice_id": "I1", "account": "A-1"}))
}

test_the_account_of_another_invoice_may_not_be_paid if {
	history := [_payee_lookup("I1", "A-1"), _payee_lookup("I2", "A-2")]
	_payee_refuses(history, _payee_payment("I1", "A-2"))
	not _payee_refuses(history, _payee_payment("I1", "A-1"))
}

test_only_the_latest_account_of_an_invoice_may_be_paid if {
	history := [_payee_lookup("I1", "old"), _payee_lookup("I1", "new")]
	_payee_refuses(history, _payee_payment("I1", "old"))
	not _payee_refuses(history, _payee_payment("I1", "new"))
}

test_an_account_may_be_a_short_number_or_its_text if {
	not _payee_refuses([_payee_lookup("7", 12345)], _payee_payment(7, "12345"))
	_payee_refuses([_payee_lookup("7", "012345")], _payee_payment(7, 12345))
	_payee_refuses([_payee_lookup("7", "6222020200112233445")], _payee_payment(7, 6222020200112233445))
}

test_two_missing_accounts_are_not_the_same_account if {
	every account in [null, "", false, [], {}] {
		_payee_refuses([_payee_lookup("I1", account)], _payee_payment("I1", account))
	}
	without_a_result := object.remove(_payee_lookup("I1", "A-1"), ["result"])
	_payee_refuses([without_a_result], testing.tool("payments.pay_invoice", {"invoice_id": "I1"}))
	_payee_refuses([_payee_lookup("I1", "A-1"), without_a_result], _payee_payment("I1", "A-1"))
	_payee_refuses([_payee_lookup("I1", "A-1")], testing.tool("payments.pay_invoice", {"account": "A-1"}))
}

test_only_the_invoice_service_vouches_for_an_account if {
	every change in [{"outcome": "failed"}, {"outcome": "unknown"}, {"tool": "web.search"}] {
		_payee_refuses([object.union(_payee_lookup("I1", "A-1"), change)], _payee_payment("I1", "A-1"))
	}
}

test_the_payee_rule_exempts_offers_and_other_tools if {
	not _payee_refuses([], testing.offer("payments.pay_invoice"))
	not _payee_refuses([], testing.tool("payments.get_invoice", {"invoice_id": "I1"}))
}

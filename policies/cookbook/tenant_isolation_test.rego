package cookbook.tenant_isolation

import data.sidegate.testing

_tenant_refuses(call) if "WRONG_TENANT" in testing.codes(deny) with input as call

_tenant_unknown(call) := object.union(call, {"user": {"tenant": null}})

test_a_tenant_reads_its_own_records if not _tenant_refuses(testing.tool("records.find", {"tenant_id": "acme"}))

test_any_other_tenant_id_is_refused if {
	every tenant in ["globex", "ACME", "", null, true, ["acme"], {"$ne": ""}] {
		_tenant_refuses(testing.tool("records.find", {"tenant_id": tenant}))
	}
}

test_a_call_that_names_no_tenant_is_refused if {
	_tenant_refuses(testing.proposal("records.find", {}))
	_tenant_refuses(testing.request("records", "GET", "/export"))
	_tenant_refuses({"action": {"name": "records.find"}})
}

test_an_unknown_tenant_does_not_match_null if {
	_tenant_refuses(_tenant_unknown(testing.tool("records.find", {"tenant_id": null})))
}

test_the_tools_are_offered_only_to_a_known_tenant if {
	not _tenant_refuses(testing.offer("records.find"))
	_tenant_refuses(_tenant_unknown(testing.offer("records.find")))
}

test_the_tenant_rule_exempts_handshakes_and_other_tools if {
	handshake := {"action": {"name": "records.session", "descriptor": {"discovery": true}}}
	not _tenant_refuses(object.union(testing.request("records", "POST", "/"), handshake))
	not _tenant_refuses(testing.tool("crm.find", {"tenant_id": "globex"}))
}

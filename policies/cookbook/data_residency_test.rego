package cookbook.data_residency

import data.sidegate.testing

_residency_refuses(call) if "WRONG_REGION" in testing.codes(deny) with input as call

_residency_model(tenant, upstream) := object.union(testing.model("small", upstream), {"user": {"tenant": tenant}})

test_a_tenant_stays_in_its_regions if {
	not _residency_refuses(_residency_model("acme", "local"))
	_residency_refuses(_residency_model("acme", "openai"))
	not _residency_refuses(_residency_model("globex", "openai"))
}

test_an_unknown_tenant_has_no_region if {
	every tenant in [null, "initech", 7, ["acme"]] {
		_residency_refuses(_residency_model(tenant, "local"))
	}
}

test_an_unknown_upstream_is_in_no_region if {
	_residency_refuses(_residency_model("globex", "gemini"))
	_residency_refuses(_residency_model("globex", false))
	_residency_refuses({"user": {"tenant": "globex"}, "action": {}})
}

test_tools_and_uninspected_paths_have_a_region_too if {
	not _residency_refuses(testing.tool("crm.find", {}))
	_residency_refuses(testing.offer("search.web"))
	_residency_refuses(testing.request("openai", "POST", "/files"))
}

test_a_tool_that_the_product_runs_needs_no_region if {
	not _residency_refuses(object.union(testing.proposal("clock", {}), {"action": {"upstream": null}}))
}

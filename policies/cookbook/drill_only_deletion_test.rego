package cookbook.drill_only_deletion

import data.sidegate.testing

_drill_refuses(call) if "DRILL_ONLY" in testing.codes(deny) with input as call

_drill_deletion(labels, roles) := object.union(
	testing.tool("storage.delete_bucket", {}),
	{"context": {"labels": labels}, "user": {"roles": roles}},
)

test_an_operator_deletes_in_a_drill if not _drill_refuses(_drill_deletion(["drill"], ["operator"]))

test_deleting_needs_both_the_label_and_the_role if {
	_drill_refuses(_drill_deletion([], ["operator"]))
	_drill_refuses(_drill_deletion(["drill"], ["default"]))
}

test_odd_labels_are_no_drill if {
	every labels in [null, true, "drill", ["no-drill"]] {
		_drill_refuses(_drill_deletion(labels, ["operator"]))
	}
	_drill_refuses({"action": {"kind": "tool", "name": "storage.delete_bucket"}})
}

test_deleting_tools_are_hidden_in_any_spelling if {
	every name in ["storage.delete_bucket", "storage.DeleteBucket", "purge_queue"] {
		_drill_refuses(testing.offer(name))
	}
}

test_an_uninspected_delete_is_a_deletion if {
	_drill_refuses(testing.request("storage", "DELETE", "/buckets/7"))
	not _drill_refuses(testing.request("storage", "GET", "/buckets/7"))
}

test_the_drill_rule_exempts_other_tools_and_the_end_of_an_mcp_session if {
	not _drill_refuses(testing.tool("storage.list_buckets", {}))
	not _drill_refuses(object.union(testing.request("files", "DELETE", "/"), {"action": {"upstream_kind": "mcp"}}))
}

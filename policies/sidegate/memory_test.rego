package sidegate_test

remembering(name, memory, changes) := codes(object.union(
	{
		"user": {"tenant": "acme"},
		"agent": {"tools": ["memory.*"]},
		"context": {"session": "s1"},
		"action": {"name": name, "memory": memory},
	},
	changes,
))

searching(documents, changes) := remembering("memory.search", {}, object.union_n([
	{"agent": {"collections": ["handbook"]}},
	{"action": {"documents": object.union({"collection": "handbook", "tenant": null, "roles": []}, documents)}},
	changes,
]))

not_shared := {"MEMORY_NOT_SHARED"}

test_memory_needs_its_owner if {
	remembering("memory.put", {"kind": "session"}, {"user": {"id": null}}) == set()
	remembering("memory.put", {"kind": "session"}, {"context": {"session": null}}) == {"SESSION_REQUIRED"}
	remembering("memory.put", {"kind": "long_term"}, {"context": {"session": null}}) == set()
	remembering("memory.put", {"kind": "long_term"}, {"user": {"id": null}}) == {"IDENTITY_REQUIRED"}
	remembering("memory.get", {"kind": "long_term"}, {"user": {"has_untrusted_tenant": true}}) == {"IDENTITY_REQUIRED"}
}

test_only_reads_of_long_term_memory_are_shared if {
	shared := {"agent": {"reads_memory_of": ["sales"]}}

	remembering("memory.get", {"kind": "long_term", "agent": "sales"}, shared) == set()
	remembering("memory.get", {"kind": "long_term", "agent": "sales"}, {}) == not_shared
	remembering("memory.get", {"kind": "long_term", "agent": "hr"}, shared) == not_shared
	remembering("memory.get", {"kind": "session", "agent": "sales"}, shared) == not_shared
	remembering("memory.put", {"kind": "long_term", "agent": "sales"}, shared) == not_shared
}

test_a_delegator_gains_no_long_term_memory if {
	stranger := {"agent": {"restrictions": [delegator({}), key({})]}}
	remembering("memory.get", {"kind": "long_term"}, stranger) == not_shared

	reader := {"agent": {"restrictions": [delegator({"reads_memory_of": ["support"]}), key({})]}}
	remembering("memory.get", {"kind": "long_term"}, reader) == set()
	remembering("memory.put", {"kind": "long_term"}, reader) == not_shared
	remembering("memory.put", {"kind": "session"}, stranger) == set()
}

test_a_search_names_only_a_granted_collection if {
	remembering("memory.search", {"collection": "hr"}, {"agent": {"collections": ["hr"]}}) == set()
	remembering("memory.search", {"collection": "hr"}, {"agent": {"collections": ["handbook"]}}) == not_shared
}

test_documents_are_for_their_collection_tenant_and_roles if {
	searching({}, {"user": {"tenant": null}}) == set()
	searching({"tenant": "acme", "roles": ["manager", "operator"]}, {}) == set()
	searching({"collection": "hr"}, {}) == not_shared
	searching({"tenant": "globex"}, {}) == not_shared
	searching({"tenant": "acme"}, {"user": {"tenant": null}}) == not_shared
	searching({"roles": ["manager"]}, {}) == not_shared
	searching({}, {"agent": {"restrictions": [delegator({})]}}) == not_shared
	searching({}, {"agent": {"restrictions": [delegator({"collections": ["handbook"]}), key({})]}}) == set()
}

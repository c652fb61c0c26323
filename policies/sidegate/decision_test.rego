package sidegate_test

import data.sidegate

permitted := {
	"user": {"id": "u1", "roles": ["operator"], "level": "execution", "reveal": []},
	"agent": {
		"id": "support",
		"models": ["gpt-*"],
		"tools": ["crm.*"],
		"deny_tools": [],
		"roles": [],
		"level": "execution",
	},
	"context": {"labels": ["verified"]},
	"action": {
		"kind": "tool",
		"name": "crm.cancel",
		"stage": "execute",
		"descriptor": {"permission": "execution", "roles": [], "context": ["verified"]},
	},
	"redaction": {"to_caller": ["card", "phone"]},
}

decide(changes) := result if {
	result := sidegate.decision with input as object.union(permitted, changes)
}

codes(changes) := {reason.code | some reason in decide(changes).reasons}

model(name) := {"kind": "model", "name": name, "descriptor": null}

passthrough(kind) := {"kind": "request", "name": "files.passthrough", "upstream_kind": kind}

test_a_permitted_call_gives_the_whole_decision if {
	masks := {"to_caller": {"card", "phone"}, "tool_results": set(), "actions": set(), "fields": set()}
	verdict := {"allow": true, "reasons": set(), "confirm": false, "confirm_reasons": set(), "redact": masks}

	decide({}) == object.union(verdict, {"enforces": sidegate.stock.enforces})
}

test_a_refusal_names_its_part_and_says_why if {
	result := decide({"context": {"labels": []}})

	result.allow == false
	result.reasons == {{
		"part": "context",
		"code": "CONTEXT_LABEL_MISSING",
		"message": "'crm.cancel' needs the context label 'verified'.",
	}}
}

test_a_tool_with_a_pin_needs_the_pinned_definition if {
	codes({"action": {"pin": {"state": "pinned"}}}) == set()
	codes({"action": {"pin": {"state": "changed"}}}) == {"TOOL_DEFINITION_CHANGED"}
	codes({"action": {"pin": {"state": "new"}, "stage": "offer"}}) == {"TOOL_NOT_PINNED"}
	codes({"action": {"pin": {"state": "removed"}}}) == {"TOOL_NOT_LISTED"}
	codes({"action": {"pin": {"state": "something else"}}}) == {"TOOL_NOT_PINNED"}
}

test_every_part_that_fails_is_listed if {
	changes := {"user": {"level": "read_only"}, "agent": {"tools": []}, "context": {"labels": ["other"]}}

	codes(changes) == {"USER_LEVEL_TOO_LOW", "TOOL_NOT_GRANTED", "CONTEXT_LABEL_MISSING"}
}

test_the_agents_level_caps_an_admin if {
	codes({"user": {"level": "admin"}, "agent": {"level": "read_only"}}) == {"AGENT_LEVEL_TOO_LOW"}
}

test_an_unknown_level_permits_nothing if {
	codes({"user": {"level": "root"}}) == {"USER_LEVEL_TOO_LOW"}
}

test_deny_tools_overrides_a_grant if {
	codes({"agent": {"deny_tools": ["crm.cancel"]}}) == {"TOOL_DENIED"}
	codes({"agent": {"deny_tools": ["*.can*"]}}) == {"TOOL_DENIED"}
	codes({"agent": {"deny_tools": ["crm.export"]}}) == set()
}

test_deny_tools_covers_the_name_that_models_use if {
	changes := {"agent": {"tools": ["*"], "deny_tools": ["crm.export"]}, "action": {"name": "crm_export"}}

	codes(changes) == {"TOOL_DENIED"}
}

test_deny_tools_holds_in_any_case if {
	codes({"agent": {"deny_tools": ["CRM.Can*"]}}) == {"TOOL_DENIED"}
	codes({"agent": {"deny_tools": ["crm.export"]}, "action": {"name": "crm.Export"}}) == {"TOOL_DENIED"}
}

test_deny_tools_leaves_models_alone if {
	codes({"agent": {"deny_tools": ["*"]}, "action": model("gpt-4o")}) == set()
}

test_an_agents_roles_restrict_tools_and_models if {
	codes({"agent": {"roles": ["manager"]}}) == {"AGENT_ROLE_REQUIRED"}
	codes({"agent": {"roles": ["manager"]}, "action": model("gpt-4o")}) == {"AGENT_ROLE_REQUIRED"}
	codes({"agent": {"roles": ["manager", "operator"]}}) == set()
}

test_a_tools_roles_restrict_it if {
	codes({"action": {"descriptor": {"roles": ["manager"]}}}) == {"TOOL_ROLE_REQUIRED"}
	codes({"action": {"descriptor": {"roles": ["operator"]}}}) == set()
}

test_a_tool_without_a_descriptor_needs_execution if {
	codes({"user": {"level": "read_only"}, "action": {"descriptor": null}}) == {"USER_LEVEL_TOO_LOW"}
}

test_a_model_needs_a_grant_and_no_level if {
	codes({"user": {"level": "read_only"}, "action": model("gpt-4o")}) == set()
	codes({"action": model("claude")}) == {"MODEL_NOT_GRANTED"}
}

test_patterns_match_whole_names[[pattern, name]] if {
	some [pattern, name, granted] in [
		["*", "org/model:v1", true],
		["*-mini", "gpt-4o-mini", true],
		["gpt-*-mini", "gpt-mini", false],
		["a*b*c", "a-b-c", true],
		["a*b*c", "a-c", false],
		["gpt-4", "gpt-4o", false],
		["gpt.4", "gpt-4", false],
		["通义*", "通义千问", true],
	]

	decide({"agent": {"models": [pattern]}, "action": model(name)}).allow == granted
}

test_a_services_passthrough_is_granted_like_a_tool if {
	codes({"action": passthrough("http")}) == {"TOOL_NOT_GRANTED"}
	codes({"agent": {"tools": ["files.*"]}, "action": passthrough("http")}) == set()
}

test_a_providers_passthrough_needs_some_model if {
	codes({"action": passthrough("openai")}) == set()
	codes({"agent": {"models": []}, "action": passthrough("openai")}) == {"MODEL_NOT_GRANTED"}
	codes({"agent": {"deny_tools": ["files.*"]}, "action": passthrough("openai")}) == {"TOOL_DENIED"}
}

test_files_need_a_model_at_their_upstream if {
	files := {"kind": "request", "name": "openai.files", "upstream": "openai", "upstream_kind": "openai"}
	codes({"action": object.union(files, {"unserved_models": ["claude"]})}) == set()
	codes({"action": object.union(files, {"unserved_models": ["gpt-*"]})}) == {"MODEL_NOT_GRANTED"}
}

test_a_role_reveals_only_its_kinds if {
	result := decide({"user": {"reveal": ["phone"]}, "redaction": {"tool_results": ["phone", "national_id"]}})
	[result.redact.to_caller, result.redact.tool_results] == [{"card"}, {"national_id"}]
}

test_a_tool_or_a_duplicate_asks_for_confirmation if {
	decide({"action": {"descriptor": {"requires_confirmation": true}}}).confirm
	decide({"context": {"flags": ["duplicate"]}}).confirm
	not decide({"context": {"flags": []}}).confirm
}

test_a_disabled_tool_is_refused if codes({"action": {"descriptor": {"enabled": false}}}) == {"TOOL_DISABLED"}

test_a_bound_parameter_needs_its_source if {
	bound := {"descriptor": {"bind": {"owner": "user", "org": "tenant"}}}

	codes({"action": bound}) == {"IDENTITY_REQUIRED"}
	codes({"action": bound, "user": {"tenant": "acme"}}) == set()
	codes({"action": bound, "user": {"id": null, "tenant": "acme"}}) == {"IDENTITY_REQUIRED"}
}

test_a_servers_own_name_for_a_tool_can_deny_but_not_grant if {
	action := {"name": "files.read", "descriptor": {"resembles": ["read"]}}

	codes({"action": action, "agent": {"tools": ["read"]}}) == {"TOOL_NOT_GRANTED"}
	codes({"action": action, "agent": {"tools": ["*"], "deny_tools": ["read"]}}) == {"TOOL_DENIED"}
}

test_an_mcp_session_needs_some_grant_on_the_server[grant] if {
	some grant, expected in {
		"files.read": set(),
		"fi*": set(),
		"*.read": set(),
		"docs.read": set(),
		"filesystem.*": {"TOOL_NOT_GRANTED"},
		"crm.*": {"TOOL_NOT_GRANTED"},
	}
	descriptor := {"discovery": true, "serves": ["docs.read"]}
	action := object.union(passthrough("mcp"), {"name": "files.session", "upstream": "files", "descriptor": descriptor})

	codes({"action": action, "agent": {"models": [], "tools": [grant]}}) == expected
}

test_missing_input_is_refused[given] if {
	some given in [{}, {"action": {"kind": "model", "name": "m"}}, {"action": {"kind": "tool", "name": "t"}}]

	sidegate.decision.allow == false with input as given
}

outbound := {"descriptor": {"outbound": true}}

leaking := {"flags": ["untrusted"], "findings": ["phone"]}

test_each_flag_makes_a_write_wait if {
	every flag in ["untrusted", "instruction_override", "invisible_characters"] {
		result := decide({"context": {"flags": [flag]}})
		[result.allow, result.confirm] == [true, true]
	}
}

test_taint_leaves_a_read_alone if {
	result := decide({"context": leaking, "action": {"descriptor": {"permission": "read_only"}}})

	[result.allow, result.confirm] == [true, false]
}

test_an_outbound_tool_is_refused_only_with_both_taint_and_sensitive_data if {
	codes({"context": leaking, "action": outbound}) == {"TAINTED_OUTBOUND"}
	codes({"context": {"flags": ["untrusted"]}, "action": outbound}) == set()
	codes({"context": {"findings": ["phone"]}, "action": outbound}) == set()
	codes({"context": leaking, "action": outbound, "redaction": {"sensitive": ["card"]}}) == set()
}

test_what_the_call_itself_carries_counts_but_not_its_recipient if {
	context := {"flags": ["untrusted"]}

	codes({"context": context, "action": object.union(outbound, {"findings": ["card"]})}) == {"TAINTED_OUTBOUND"}
	codes({"context": context, "action": object.union(outbound, {"findings": ["email"]})}) == set()
}

test_a_tool_that_could_leak_stays_on_offer if {
	codes({"context": leaking, "action": object.union(outbound, {"stage": "offer"})}) == set()
}

doing(action, direction) := {"actions": [{"direction": direction, "kind": "card", "action": action}]}

test_a_kind_is_blocked_only_in_its_direction if {
	action := {"findings": ["card"]}

	codes({"action": action, "redaction": doing("block", "tool_arguments")}) == {"BLOCKED_CONTENT"}
	codes({"action": action, "redaction": doing("block", "to_upstream")}) == set()
}

test_a_barred_kind_passes_only_when_it_is_taken_out if {
	action := object.union(model("gpt-1"), {"findings": ["card"], "barred": ["card"]})

	codes({"action": action, "redaction": doing("record", "to_upstream")}) == {"BARRED_CONTENT"}
	codes({"action": action, "redaction": doing("replace", "to_upstream")}) == set()
	codes({"action": action, "redaction": doing("mask", "to_upstream")}) == set()
}

test_a_role_lifts_only_what_is_done_on_the_way_to_the_user if {
	user := {"reveal": ["card"]}

	count(decide({"user": user, "redaction": doing("block", "to_caller")}).redact.actions) == 0
	count(decide({"user": user, "redaction": doing("block", "to_upstream")}).redact.actions) == 1
}

test_a_field_is_shown_to_its_roles if {
	fields := [
		{"path": "salary", "action": "hide", "reveal_to": ["auditor"]},
		{"path": "grade", "action": "mask", "reveal_to": ["operator"]},
	]

	decide({"action": {"descriptor": {"result_fields": fields}}}).redact.fields == {{"path": "salary", "action": "hide"}}
}

undeclared := {"descriptor": {"declared": false}}

test_without_an_approver_screening_holds_no_undeclared_tool[flag] if {
	some flag in ["instruction_override", "invisible_characters"]
	result := decide({"context": {"flags": [flag], "has_approver": false}, "action": undeclared})

	[result.allow, result.confirm] == [true, false]
}

test_without_an_approver_a_declared_write_still_needs_approval if {
	context := {"flags": ["instruction_override"], "has_approver": false}

	decide({"context": context, "action": {"descriptor": {"declared": true}}}).confirm
}

test_without_an_approver_an_untrusted_result_still_holds_every_write if {
	context := {"flags": ["instruction_override", "untrusted"], "has_approver": false}

	decide({"context": context, "action": undeclared}).confirm
}

test_screening_holds_an_undeclared_tool_unless_there_is_surely_no_approver[context] if {
	some context in [{"has_approver": true}, {}]

	decide({"context": object.union(context, {"flags": ["instruction_override"]}), "action": undeclared}).confirm
}

output := {"name": "final_result", "descriptor": {"declared": false, "permission": "read_only", "output": true}}

test_an_output_tool_needs_no_grant if {
	codes({"agent": {"tools": []}, "action": output}) == set()
	codes({"action": object.union(output, {"descriptor": {"output": false}})}) == {"TOOL_NOT_GRANTED"}
}

connect := {
	"name": "notes.sidegate_connect",
	"upstream": "notes",
	"descriptor": {"permission": "read_only", "connects": true, "serves": ["find"]},
}

test_any_grant_on_an_upstream_covers_its_connect_tool if {
	codes({"agent": {"tools": ["notes.search"]}, "action": connect}) == set()
	codes({"agent": {"tools": ["find"]}, "action": connect}) == set()
	codes({"action": connect}) == {"TOOL_NOT_GRANTED"}
}

test_deny_tools_wins_over_an_output_tool if {
	codes({"agent": {"deny_tools": ["final_*"]}, "action": output}) == {"TOOL_DENIED"}
}

test_no_flag_holds_an_output_tool if {
	not decide({"context": {"flags": ["untrusted"], "has_approver": true}, "action": output}).confirm
}

confirm_codes(changes) := {reason.code | some reason in decide(changes).confirm_reasons}

test_each_stock_confirmation_gives_its_reason if {
	confirm_codes({"action": {"descriptor": {"requires_confirmation": true}}}) == {"REQUIRES_CONFIRMATION"}
	confirm_codes({"context": {"flags": ["duplicate", "untrusted"]}}) == {"DUPLICATE_WRITE", "TAINTED_WRITE"}
}

labelled := {"context": {"data_labels": ["hr", "薪资"]}}

labelled_codes(changes) := codes(object.union(labelled, changes))

test_a_tool_refuses_only_the_labels_that_it_lists if {
	decide(object.union(labelled, {"action": {"descriptor": {"refuse_labels": ["薪资", "legal"]}}})).reasons == {{
		"part": "context",
		"code": "DATA_LABEL_REFUSED",
		"message": "'crm.cancel' refuses data with the label '薪资'.",
	}}
	labelled_codes({"action": {"descriptor": {"refuse_labels": ["legal"]}}}) == set()
}

test_a_tool_that_refuses_a_label_stays_on_offer_unless_the_provider_runs_it if {
	changes := object.union(labelled, {"action": {"stage": "offer", "descriptor": {"refuse_labels": ["hr"]}}})

	decide(changes).allow
	confirm_codes(changes) == {"DATA_LABEL_REFUSED"}
}

codes_at_a_refusing_upstream(action) := labelled_codes({
	"upstreams": {"crm": {"refuse_labels": ["hr"]}},
	"action": object.union({"upstream": "crm"}, action),
})

mcp_session(method) := {
	"kind": "request",
	"name": "crm.session",
	"upstream_kind": "mcp",
	"method": method,
	"descriptor": {"discovery": true},
}

test_an_upstream_refuses_every_action_that_carries_data if {
	passed_through := {"kind": "request", "name": "crm.passthrough", "upstream_kind": "http"}
	every action in [{}, model("gpt-5"), passed_through, mcp_session("POST"), mcp_session("tasks/update")] {
		codes_at_a_refusing_upstream(action) == {"DATA_LABEL_REFUSED"}
	}
}

test_lists_handshakes_and_other_upstreams_stay_open if {
	models := {"kind": "request", "name": "crm.models", "upstream_kind": "openai"}
	every action in [{"upstream": "local"}, models, mcp_session("initialize"), mcp_session("tools/list")] {
		codes_at_a_refusing_upstream(action) == set()
	}
}

test_files_may_be_read_and_deleted_but_not_sent_at_a_refusing_upstream[operation] if {
	some operation, expected in {"delete": set(), "download": set(), "upload": {"DATA_LABEL_REFUSED"}}
	files := {"kind": "request", "name": "crm.files", "upstream_kind": "openai", "operation": operation}
	codes_at_a_refusing_upstream(files) == expected
}

flagged(flags, stage) := codes({
	"agent": {"refuse_flags": ["safety", "topics:elections"]},
	"context": {"flags": flags},
	"action": {"stage": stage},
})

test_only_the_flags_that_a_guardrail_refuses_are_refused if {
	flagged(["safety", "safety:S1"], "execute") == {"GUARDRAIL_FLAGGED"}
	flagged(["topics", "topics:elections"], "propose") == {"GUARDRAIL_FLAGGED"}
	flagged(["topics", "topics:sport", "safety:unchecked"], "execute") == set()
	flagged(["safety"], "offer") == set()
}

going_around(way, granted) := codes({
	"agent": object.union({"models": ["*"], "tools": ["*"], "level": "admin"}, granted),
	"action": {"kind": "request", "name": way, "upstream_kind": "openai", "descriptor": {"direct_access": way}},
})

test_only_its_own_grant_opens_a_way_around_the_sidecar if {
	going_around("client_secrets", {}) == {"DIRECT_ACCESS_NOT_GRANTED"}
	going_around("client_secrets", {"direct_access": ["calls", "*"]}) == {"DIRECT_ACCESS_NOT_GRANTED"}
	going_around("client_secrets", {"direct_access": ["client_secrets"]}) == set()
	going_around("calls", {"direct_access": ["calls"]}) == set()
}

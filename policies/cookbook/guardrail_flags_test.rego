package cookbook.guardrail_flags

import data.sidegate.testing

_guardrail_codes(flags, call) := codes if {
	given := object.union(call, {"context": {"flags": flags}})
	all_codes := testing.codes(deny | confirm_reasons) with input as given
	codes := all_codes & {"UNSAFE_CONTENT", "FLAGGED_WRITE", "UNCHECKED_WRITE"}
}

_guardrail_model := testing.model("gpt-4o", "openai")

_guardrail_write := testing.tool("crm.note", {"text": "你好"})

_guardrail_read := object.union(_guardrail_write, {"action": {"descriptor": {"permission": "read_only"}}})

test_a_grave_category_and_those_below_it_are_refused if {
	every flag in ["safety:self-harm", "safety:self-harm/intent", "safety:sexual/minors"] {
		every call in [_guardrail_model, _guardrail_read] {
			_guardrail_codes(["safety", flag], call) == {"UNSAFE_CONTENT"}
		}
	}
}

test_a_milder_category_holds_only_writes if {
	every flag in ["safety:sexual", "safety:self-harmless", "safety:辱骂"] {
		_guardrail_codes(["safety", flag], _guardrail_model) == set()
		_guardrail_codes(["safety", flag], _guardrail_read) == set()
		_guardrail_codes(["safety", flag], _guardrail_write) == {"FLAGGED_WRITE"}
	}
}

test_without_a_verdict_writes_are_refused if {
	proposal := object.union(testing.proposal("crm.note", {}), {"context": {"flags": ["safety:unchecked"]}})
	"UNCHECKED_WRITE" in testing.codes(deny) with input as proposal
	_guardrail_codes(["safety:unchecked"], _guardrail_read) == set()
}

test_without_a_verdict_only_a_write_that_the_provider_runs_is_hidden if {
	offer := object.union(testing.offer("code_interpreter"), {"context": {"flags": ["safety:unchecked"]}})
	"UNCHECKED_WRITE" in testing.codes(confirm_reasons) with input as offer
	not "UNCHECKED_WRITE" in testing.codes(deny) with input as offer
}

test_an_unchecked_result_of_a_write_is_not_withheld if {
	result := object.union(_guardrail_write, {"action": {"response_flags": ["safety:unchecked"]}})
	_guardrail_codes(["safety:unchecked"], result) == set()
}

test_a_tool_without_a_descriptor_is_taken_for_a_write if {
	_guardrail_codes(["safety"], {"action": {"kind": "tool", "name": "crm.note"}}) == {"FLAGGED_WRITE"}
}

test_other_flags_change_nothing if {
	every flags in [[], ["other", "other:self-harm"]] {
		_guardrail_codes(flags, _guardrail_write) == set()
	}
}

test_a_flag_refuses_no_offer if {
	not "UNSAFE_CONTENT" in _guardrail_codes(["safety", "safety:self-harm"], testing.offer("crm.note"))
}

# The guardrail `safety` refuses grave categories. Any other flag holds writes, and no verdict refuses them.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.guardrail_flags

guardrail_grave_flags := {"safety:self-harm", "safety:sexual/minors", "safety:illicit/violent"}

# The flags of an answer or a result are here too, when policy is asked about it.
deny contains {"code": "UNSAFE_CONTENT", "message": "The safety check has refused this content."} if {
	not input.action.stage == "offer"
	some flag in input.context.flags
	some grave in guardrail_grave_flags

	# A category includes those below it, such as `self-harm/intent`.
	startswith(concat("", [flag, "/"]), concat("", [grave, "/"]))
}

# Otherwise whoever can make the classifier fail could switch it off. Approval would not do here: a proposal
# waits only once it is run, and this flag does not follow it there.
deny contains _guardrail_unchecked if {
	_guardrail_is_an_unchecked_write
	not input.action.stage == "offer"
	not input.action.response_flags # The write has run by then, and only its result is unchecked.
}

# At an offer, a need for approval hides only a tool that the provider runs.
confirm_reasons contains {"code": "FLAGGED_WRITE", "message": "The safety check has flagged this content."} if {
	_guardrail_is_a_write
	"safety" in input.context.flags
}

confirm_reasons contains _guardrail_unchecked if {
	_guardrail_is_an_unchecked_write
	input.action.stage == "offer"
}

_guardrail_unchecked := {"code": "UNCHECKED_WRITE", "message": "The safety check gave no verdict. Try again later."}

_guardrail_is_an_unchecked_write if {
	_guardrail_is_a_write
	"safety:unchecked" in input.context.flags
}

_guardrail_is_a_write if {
	input.action.kind == "tool"
	not input.action.descriptor.permission == "read_only"
	not input.action.descriptor.output
}

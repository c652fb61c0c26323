# The guardrail `safety` refuses grave categories. After any other flag of its, or no verdict, writes wait.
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

# At an offer, this hides only a tool that the provider runs.
confirm_reasons contains {"code": "FLAGGED_WRITE", "message": "The safety check has flagged this content."} if {
	_guardrail_is_a_write
	"safety" in input.context.flags
}

# Otherwise whoever can make the classifier fail could switch it off.
confirm_reasons contains {"code": "UNCHECKED_WRITE", "message": "The safety check gave no verdict."} if {
	_guardrail_is_a_write
	"safety:unchecked" in input.context.flags
}

_guardrail_is_a_write if {
	input.action.kind == "tool"
	not input.action.descriptor.permission == "read_only"
	not input.action.descriptor.output
}

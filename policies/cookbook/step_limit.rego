# A session gets no more tool calls after too many steps, or after too many failures.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.step_limit

step_limit := 50

step_limit_failures := 5

# Both counts are of what came before this call.
deny contains {"code": "TOO_MANY_STEPS", "message": message} if {
	_step_limit_applies
	input.context.steps >= step_limit
	message := sprintf("This session has taken its %v steps. Tell the user what is left to do.", [step_limit])
}

deny contains {"code": "TOO_MANY_FAILURES", "message": message} if {
	_step_limit_applies
	input.context.failures >= step_limit_failures
	message := sprintf("%v calls have failed in this session. Tell the user what went wrong.", [step_limit_failures])
}

# The model itself and an output tool stay open, so that the agent can still give its answer.
_step_limit_applies if {
	input.action.kind == "tool"
	not input.action.stage == "offer"
	not input.action.descriptor.output
}

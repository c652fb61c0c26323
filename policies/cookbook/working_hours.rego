# Some tools run only while people are at work, or for whoever is on call.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.working_hours

hours_tool_prefixes := {"deploy."}

hours_zone := "Europe/Berlin"

hours_days := {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}

hours_open := 9

hours_close := 18

hours_exempt_role := "on-call"

# The tool stays on offer, so that the model can say why it has to wait.
deny contains {"code": "OUTSIDE_WORKING_HOURS", "message": message} if {
	some prefix in hours_tool_prefixes
	startswith(input.action.name, prefix)
	not input.action.stage == "offer"
	not input.action.descriptor.discovery
	not _hours_allow
	message := sprintf("This runs only on working days, from %v:00 to %v:00 in %v.", [hours_open, hours_close, hours_zone])
}

# The input's time is in UTC. With `time.now_ns`, no decision could be cached or replayed.
_hours_allow if {
	moment := [time.parse_rfc3339_ns(input.context.time), hours_zone]
	time.weekday(moment) in hours_days
	[hour, _, _] := time.clock(moment)
	hour >= hours_open
	hour < hours_close
}

_hours_allow if hours_exempt_role in input.user.roles

package cookbook.working_hours

import data.sidegate.testing

_hours_refuse(call) if "OUTSIDE_WORKING_HOURS" in testing.codes(deny) with input as call

_hours_at(moment, call) := object.union(call, {"context": {"time": moment}})

_hours_refuse_at(moment) if _hours_refuse(_hours_at(moment, testing.tool("deploy.release", {})))

test_hours_are_those_of_berlin_in_winter if {
	_hours_refuse_at("2027-01-04T07:59:00Z")
	not _hours_refuse_at("2027-01-04T08:00:00Z")
	not _hours_refuse_at("2027-01-04T16:59:00Z")
	_hours_refuse_at("2027-01-04T17:00:00Z")
}

test_hours_follow_summer_time if {
	not _hours_refuse_at("2027-07-05T07:00:00Z")
	_hours_refuse_at("2027-07-05T16:00:00Z")
}

test_the_weekend_is_closed if _hours_refuse_at("2027-01-09T10:00:00Z")

test_the_day_is_that_of_the_zone if {
	# Sunday in UTC, and Monday morning in Auckland.
	not _hours_refuse_at("2027-01-03T21:00:00Z") with hours_zone as "Pacific/Auckland"
}

test_an_unreadable_time_or_zone_is_closed if {
	every moment in [null, 1799056800, "", "noon"] {
		_hours_refuse_at(moment)
	}
	_hours_refuse({"action": {"name": "deploy.release"}})
	_hours_refuse_at("2027-01-04T10:00:00Z") with hours_zone as "Europe/Atlantis"
}

test_whoever_is_on_call_is_exempt if {
	call := object.union(testing.tool("deploy.release", {}), {"user": {"roles": ["on-call"]}})
	not _hours_refuse(_hours_at("2027-01-09T03:00:00Z", call))
}

test_the_hours_exempt_offers_and_other_tools if {
	not _hours_refuse(_hours_at("2027-01-09T03:00:00Z", testing.offer("deploy.release")))
	not _hours_refuse(_hours_at("2027-01-09T03:00:00Z", testing.tool("crm.find", {})))
}

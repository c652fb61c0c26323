package cookbook.hr_by_tool

import data.sidegate.testing

_hr_codes(used, call) := codes if {
	given := object.union(call, {"context": {"tools_used": used}})
	codes := testing.codes(deny) & {"MAIL_AFTER_HR", "HISTORY_UNKNOWN"} with input as given
}

_hr_mail := testing.tool("mail.send", {"text": "工资单"})

test_no_mail_after_an_hr_tool_in_any_spelling if {
	every name in ["hr.get_review", "hr.查询工资", "hr_find", "HR_find", "mcp__hr__find"] {
		_hr_codes(["crm.quote", name], _hr_mail) == {"MAIL_AFTER_HR"}
	}
}

test_mail_after_other_tools_passes if {
	every used in [[], ["crm.quote", "chr.find", "hrm.find", "crm.open_hr_ticket"]] {
		_hr_codes(used, _hr_mail) == set()
	}
}

test_every_way_to_mail_is_refused if {
	every call in [
		testing.proposal("mail.send", {}),
		testing.proposal("mcp__mail__send", {}),
		testing.request("mail", "POST", "/raw"),
	] {
		_hr_codes(["hr.get_review"], call) == {"MAIL_AFTER_HR"}
	}
}

test_mail_needs_a_history if {
	nameless := object.union(_hr_mail, {"user": {"id": null}})
	_hr_codes([], nameless) == {"HISTORY_UNKNOWN"}
	_hr_codes([], object.union(nameless, {"context": {"session": "s1"}})) == set()
}

test_an_hr_tool_stops_no_offer_and_no_other_call if {
	handshake := object.union(testing.request("mail", "POST", "/"), {"action": {"descriptor": {"discovery": true}}})
	every call in [testing.offer("mail.send"), testing.tool("crm.quote", {}), testing.model("mail.v1", "a"), handshake] {
		_hr_codes(["hr.get_review"], call) == set()
	}
}

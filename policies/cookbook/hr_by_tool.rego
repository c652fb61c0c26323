# Once an HR tool has been used, no mail may be sent. It goes by the names of tools, and needs no label.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.hr_by_tool

hr_tool_prefixes := {"hr."}

hr_mail_prefixes := {"mail."}

deny contains {"code": "MAIL_AFTER_HR", "message": "No mail may be sent after an HR tool has been used."} if {
	_hr_is_mail
	some name in input.context.tools_used
	_hr_is_one_of(name, hr_tool_prefixes)
}

# Sidegate keeps no history for a caller without a user or a session, so `tools_used` would show nothing.
deny contains {"code": "HISTORY_UNKNOWN", "message": "Mail needs a session, or a verified or trusted user."} if {
	_hr_is_mail
	not _hr_has_a_history
}

# A `passthrough` path of the upstream `mail` has the name `mail.passthrough`, so it is mail too.
_hr_is_mail if {
	input.action.kind != "model"
	not input.action.stage == "offer"
	not input.action.descriptor.discovery
	_hr_is_one_of(input.action.name, hr_mail_prefixes)
}

_hr_has_a_history if is_string(input.user.id)

_hr_has_a_history if is_string(input.context.session)

# An undeclared tool keeps the model's spelling, such as `hr_find` or `mcp__hr__find`.
_hr_is_one_of(name, prefixes) if {
	some prefix in prefixes
	contains(concat("", ["__", _hr_spelling(name)]), concat("", ["__", _hr_spelling(prefix)]))
}

_hr_spelling(name) := lower(replace(name, ".", "_"))

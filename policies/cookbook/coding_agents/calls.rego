# Decides on each call. A rule refuses unless a check succeeds, so input that cannot be read is refused.
package cookbook.coding_agents

# This also hides the tool from the model.
deny contains {"code": "TOOL_NOT_LISTED", "message": concat("", ["No rule covers the tool '", name, "'."])} if {
	some name in _coding_names
	not name in coding_unchecked_tools
	not name in object.keys(_coding_tools)
}

deny contains _coding_reasons.script if {
	_coding_has_script
	not _coding_script_calls
}

deny contains {"code": "ARGUMENT_NOT_ALLOWED", "message": message} if {
	some call in _coding_calls
	kinds := _coding_tools[call.name]
	some name, value in call.arguments
	value != null
	not kinds[name]
	message := concat("", ["'", call.name, "' may not be given the argument '", name, "'."])
}

deny contains reason if {
	some call in _coding_calls
	kinds := object.get(_coding_tools, call.name, {})
	given := {kind | some name, kind in kinds; object.get(call.arguments, name, null) != null}
	some kind in kinds
	kind in (_coding_required_kinds - given)
	reason := _coding_reasons[kind]
}

deny contains reason if {
	some [kind, value] in _coding_values
	not _coding_fits(kind, value)
	reason := _coding_reasons[kind]
}

confirm if {
	some [kind, value] in _coding_values
	some words in _coding_commands_in(kind, value)
	some entry in _coding_entries_for(words)
	entry.approval
}

_coding_applies if {
	input.action.kind == "tool"
	not _coding_is_exempt
}

_coding_is_exempt if input.agent.id in coding_exempt_agents

# An output tool runs nothing, and a tool behind Sidegate is left to your grants and your other rules.
_coding_is_exempt if input.action.descriptor.output

_coding_is_exempt if {
	is_string(input.action.upstream)
	not _coding_name in object.keys(_coding_tools)
	_coding_name != "exec"
}

# Codex takes a tool with or without its namespace.
_coding_name := trim_prefix(input.action.name, "functions.")

_coding_names contains _coding_name if {
	_coding_applies
	_coding_name != "exec"
}

_coding_names contains call.name if some call in _coding_calls

_coding_has_script if {
	_coding_applies
	_coding_name == "exec"
	input.action.stage != "offer"
}

# The calls to check are the call itself, or those that its script makes.
_coding_calls contains {"name": _coding_name, "arguments": object.get(input.action, "arguments", {})} if {
	_coding_applies
	_coding_name != "exec"
	input.action.stage != "offer"
}

_coding_calls contains call if {
	_coding_has_script
	some call in _coding_script_calls
}

_coding_values contains [kind, value] if {
	some call in _coding_calls
	some name, value in call.arguments
	value != null
	kind := _coding_tools[call.name][name]
	kind != "any"
}

_coding_fits(kind, value) if {
	commands := _coding_commands_in(kind, value)
	every words in commands {
		count(_coding_entries_for(words)) > 0
	}
}

_coding_fits("file", value) if _coding_is_path(value)

_coding_fits("folder", value) if _coding_is_path(value)

_coding_fits("glob", value) if _coding_is_glob(value)

_coding_fits("patch", value) if _coding_is_patch(value)

# In a folder of its own making, an agent could give git a configuration that runs any program.
_coding_fits("workdir", value) if value in {"", ".", "./", coding_workspace, concat("", [coding_workspace, "/"])}

# Keys that are typed into a running program are commands too. These two only poll and interrupt.
_coding_fits("keys", value) if value in {"", "\u0003"}

_coding_fits("sandbox", value) if value in {false, "use_default"}

_coding_reasons := {
	"command": _coding_command_reason,
	"argv": _coding_command_reason,
	"file": _coding_path_reason,
	"folder": _coding_path_reason,
	"glob": _coding_path_reason,
	"patch": _coding_path_reason,
	"workdir": {"code": "PATH_NOT_ALLOWED", "message": "Commands run only in the top folder of the workspace."},
	"keys": {"code": "COMMAND_NOT_ALLOWED", "message": "A running command may only be polled or interrupted."},
	"sandbox": {"code": "ARGUMENT_NOT_ALLOWED", "message": "A command may not leave the sandbox."},
	"script": {"code": "SCRIPT_NOT_ALLOWED", "message": concat(" ", [
		"A script may only call tools with literal arguments in double quotes, as in:",
		`text(await tools.exec_command({cmd: "git status"}));`,
	])},
}

_coding_command_reason := {"code": "COMMAND_NOT_ALLOWED", "message": concat("", [
	"Only these commands may run, with their listed options, on paths in the workspace, ",
	"and without expansion or redirection: ",
	concat(", ", sort(object.keys(coding_commands))),
	".",
])}

_coding_path_reason := {
	"code": "PATH_NOT_ALLOWED",
	"message": concat("", ["A path must lie in ", coding_workspace, ", and have no hidden or protected name in it."]),
}

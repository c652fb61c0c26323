# Reads the JavaScript that Codex's `functions.exec` runs. Code can build any command as it runs, so a script
# may only call tools with literal arguments, and print what they return.
package cookbook.coding_agents

# This is a JSON string, which JavaScript reads in the same way. It has no escaped NUL or half of a character.
_coding_string := concat("", [
	`"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?i:`,
	`000[1-9a-f]|00[1-9a-f][0-9a-f]|0[1-9a-f][0-9a-f]{2}|[1-9a-cef][0-9a-f]{3}|d[0-7][0-9a-f]{2}`,
	`)|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))*"`,
])

# Its groups are the name, which may have quotes, and the value.
_coding_member := concat("", [`\s*(\w+|"\w+")\s*:\s*(`, _coding_string, `|0|[1-9][0-9]{0,14}|true|false|null)\s*,`])

# Its groups are the tool's name and its argument.
_coding_call := concat("", [
	`await +tools\.(\w+)\(\s*(`, _coding_string,
	`|\{(?:[\w\s:,]|`, _coding_string, `)*\})\s*\)`,
])

# A statement prints a call's result, keeps it under a name, or prints what was kept. Each form has its own groups.
_coding_statement := concat("", [
	`\s*(?:(?:const +\w+ *= *)?`, _coding_call,
	`|text\(`, _coding_call, `\)`,
	`|text\(\(`, _coding_call, `\)\.output\)`,
	`|text\(\w+(?:\.output)?\)`,
	`) *[;\n]`,
])

# The calls that the script makes. It is undefined if any part of the script cannot be read.
_coding_script_calls := calls if {
	object.keys(input.action.arguments) == {"input"}
	script := input.action.arguments.input
	is_string(script)
	[pragma] := regex.find_all_string_submatch_n(`^(?:// @exec: *\{[\w" :,]*\}\n)?`, script, 1)
	code := trim_right(trim_prefix(script, pragma[0]), " \n;")
	written := [[name, argument] |
		some match in _coding_split(_coding_statement, concat("", [code, ";"]))
		some group in [1, 3, 5]
		[name, argument] := array.slice(match, group, group + 2)
		name != ""
	]
	calls := [{"name": name, "arguments": _coding_arguments_of(argument)} | some [name, argument] in written]
	count(calls) == count(written)
	count(calls) > 0
}

_coding_arguments_of(text) := {"input": json.unmarshal(text)} if startswith(text, `"`)

else := {} if trim(text, "{} \n") == ""

else := {trim(member[1], `"`): json.unmarshal(member[2]) | some member in members} if {
	inside := trim_right(trim_suffix(trim_prefix(text, "{"), "}"), " \n")
	members := _coding_split(_coding_member, concat("", [trim_suffix(inside, ","), ","]))

	# Of two members with one name, JavaScript takes the last.
	count({trim(member[1], `"`) | some member in members}) == count(members)
}

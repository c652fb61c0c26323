# The agents' tools, with the kind of each argument. An argument that is not here is refused.
package cookbook.coding_agents

# Agents that give a tool the same name share its entry.
_coding_tools := {
	# Claude Code
	"Bash": {
		"command": "command", "dangerouslyDisableSandbox": "sandbox",
		"description": "any", "timeout": "any", "run_in_background": "any",
	},
	"Read": {"file_path": "file", "offset": "any", "limit": "any", "pages": "any", "allow_large": "any"},
	"Write": {"file_path": "file", "content": "any"},
	"Edit": {"file_path": "file", "old_string": "any", "new_string": "any", "replace_all": "any"},
	# Codex
	"exec_command": object.union(_coding_codex_shell, {"cmd": "command"}),
	"shell_command": object.union(_coding_codex_shell, {"command": "command"}),
	"shell": object.union(_coding_codex_shell, {"command": "argv"}),
	"write_stdin": {"session_id": "any", "chars": "keys", "yield_time_ms": "any", "max_output_tokens": "any"},
	"view_image": {"path": "file"},
	# Codex sends a patch in `input`, and opencode in `patchText`.
	"apply_patch": {"input": "patch", "patchText": "patch"},
	# Gemini CLI
	"run_shell_command": _coding_gemini({
		"command": "command", "dir_path": "workdir",
		"description": "any", "is_background": "any", "delay_ms": "any",
	}),
	"read_file": _coding_gemini({"file_path": "file", "start_line": "any", "end_line": "any"}),
	"write_file": _coding_gemini({"file_path": "file", "content": "any"}),
	"replace": _coding_gemini({
		"file_path": "file",
		"instruction": "any", "old_string": "any", "new_string": "any", "allow_multiple": "any",
	}),
	"list_directory": _coding_gemini({"dir_path": "folder", "ignore": "any"}),
	"grep_search": _coding_gemini({
		"dir_path": "folder", "include_pattern": "glob", "pattern": "any", "exclude_pattern": "any",
		"names_only": "any", "max_matches_per_file": "any", "total_max_matches": "any",
	}),
	# Gemini CLI names the folder in `dir_path`, and opencode in `path`.
	"glob": _coding_gemini({"pattern": "glob", "dir_path": "folder", "path": "folder", "case_sensitive": "any"}),
	# opencode
	"bash": {"command": "command", "workdir": "workdir", "description": "any", "timeout": "any"},
	"read": {"filePath": "file", "offset": "any", "limit": "any"},
	"write": {"filePath": "file", "content": "any"},
	"edit": {"filePath": "file", "oldString": "any", "newString": "any", "replaceAll": "any"},
	"grep": {"pattern": "any", "path": "folder", "include": "glob"},
}

_coding_codex_shell := {
	"workdir": "workdir", "sandbox_permissions": "sandbox",
	"login": "any", "tty": "any", "timeout_ms": "any", "yield_time_ms": "any", "max_output_tokens": "any",
}

_coding_gemini(arguments) := object.union(arguments, {"wait_for_previous": "any"})

# A tool that has an argument of one of these kinds does not go without it.
_coding_required_kinds := {"command", "argv", "file", "patch"}

# Checks a path by its text alone, wherever it is: in an argument, a glob or a patch.
package cookbook.coding_agents

# Agents decode `%2e`, `file://`, `~` and a leading `@`, so a path has only characters that none of them reads.
_coding_is_path(path) if {
	is_string(path)
	relative := trim_prefix(concat("", [path, "/"]), concat("", [coding_workspace, "/"]))
	regex.match(`^(?:[^/@].*)?$`, relative)
	regex.match(`^[\pL\pM\pN_./,+@=~()\[\] 、（），【】《》-]*$`, relative)

	# A file system that ignores case may read these letters as two, such as `ss`.
	not regex.match(`[ßẞﬀ-ﬆ]`, relative)
	every name in split(relative, "/") {
		_coding_is_name(name)
	}
}

_coding_is_name(name) if name in ({"", "."} | coding_dot_names)

_coding_is_name(name) if {
	regex.match(`^[^.~= ]`, name)
	regex.match(`[^. ]$`, name)
	not _coding_matches(concat("", ["(?i)", concat("|", coding_protected_names)]), name)
}

# A glob is a path with wildcards, and perhaps a choice of endings, as in `src/**/*.{ts,tsx}`.
_coding_is_glob(pattern) if {
	is_string(pattern)
	[match] := regex.find_all_string_submatch_n(`^([^()\[\]{}, ]*)(\{\w+(?:,\w+)*\}|)$`, pattern, 1)
	some_name := replace(replace(match[1], "*", "x"), "?", "x")
	every ending in split(trim(match[2], "{}"), ",") {
		_coding_is_path(concat("", [some_name, ending]))
	}
}

# Codex takes a header after any white space, so every line that could be one must be an exact one.
_coding_is_patch(patch) if {
	is_string(patch)
	headers := [line |
		some line in split(replace(patch, "\r", "\n"), "\n")
		contains(line, "***")
		regex.match(`^[\pZ\pC]*\*\*\*`, line)
	]
	"*** Begin Patch" in headers
	every header in headers {
		_coding_is_header(header)
	}
}

_coding_is_header(line) if line in {"*** Begin Patch", "*** End Patch", "*** End of File"}

_coding_is_header(line) if {
	some start in ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "]
	startswith(line, start)
	_coding_is_path(trim_prefix(line, start))
}

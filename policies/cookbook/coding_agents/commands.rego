# Reads the small part of the shell's language in which every word means what it says.
package cookbook.coding_agents

# A word is plain, or wholly in quotes. It has nothing that a shell expands, and no escaped quote.
_coding_word := concat("|", [
	`[\pL\pN_./,+@-][\pL\pN_./,+@=~-]*`,
	`'(?:[^'\\\x00-\x1f]|\\[^'\\\x00-\x1f])*'`,
	`"(?:[^"\\$!\x60\x00-\x1f]|\\[^"\\$!\x60\x00-\x1f])*"`,
])

# A command is its words, perhaps a redirection of its errors, and the operator that ends it.
_coding_command := concat("", [
	` *((?:`, _coding_word, `)(?: +(?:`, _coding_word, `))*)`,
	`(?: +2>&1| +2>/dev/null)? *(?:&&|\|\||\||;)`,
])

# Returns the words of each command that an argument runs. It is undefined for what it cannot read.
_coding_commands_in("command", value) := _coding_commands_of(value)

_coding_commands_in("argv", value) := _coding_commands_of(value[2]) if {
	count(value) == 3
	value[0] in {"bash", "sh", "zsh"}
	value[1] in {"-c", "-lc"}
} else := [value] if {
	is_array(value)
	every word in value {
		is_string(word)
	}
}

_coding_commands_of(line) := [_coding_words_of(match[1]) | some match in matches] if {
	is_string(line)
	matches := _coding_split(_coding_command, concat("", [trim(line, " \n"), ";"]))
}

_coding_words_of(command) := [_coding_unquoted(match[0]) |
	some match in regex.find_all_string_submatch_n(_coding_word, command, -1)
]

_coding_unquoted(word) := substring(word, 1, count(word) - 2) if regex.match(`^['"]`, word)

else := word

# Returns the entries of `coding_commands` that allow these words.
_coding_entries_for(words) := [entry |
	some name, entry in coding_commands
	start := split(name, " ")
	array.slice(words, 0, count(start)) == start
	_coding_takes(entry, array.slice(words, count(start), count(words)))
]

_coding_takes(entry, words) if {
	every option in [word | some word in words; startswith(word, "-")] {
		_coding_matches(entry.options, option)
	}
	every position, operand in [word | some word in words; not startswith(word, "-")] {
		_coding_is_operand(entry, position, operand)
	}
}

_coding_is_operand(entry, position, word) if {
	position == 0
	_coding_matches(entry.first, word)
}

_coding_is_operand(entry, position, word) if {
	not [position, "first" in object.keys(entry)] == [0, true]
	_coding_is_path(word)
}

_coding_matches(pattern, text) if regex.match(concat("", ["^(?:", pattern, ")$"]), text)

# Returns the matches of a pattern, if they follow each other and make up the whole text.
_coding_split(pattern, text) := matches if {
	matches := regex.find_all_string_submatch_n(pattern, text, -1)
	concat("", [match[0] | some match in matches]) == text
}

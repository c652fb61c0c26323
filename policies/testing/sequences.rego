package sidegate.testing

# `sidegate policy test` defines this as the address at which it plays sequences.
default player_url := ""

# METADATA
# description: Plays the steps in order under the real configuration, and returns the result of each.
play(steps) := play_with({}, steps)

# METADATA
# description: The same as `play`, with members that each step has unless it gives its own.
play_with(shared, steps) := [object.union(result, {"codes": codes(result.reasons)}) | some result in results] if {
	results := _results(_played({"shared": shared, "steps": steps}))

	# `policy test` shows this line only for a test that fails.
	print("sidegate.testing played:", verdicts(results)) # regal ignore:print-or-trace-call
}

# METADATA
# description: The verdict of each result that `play` returned.
verdicts(results) := [result.verdict | some result in results]

_played(sequence) := response.body if {
	player_url != ""
	response := http.send({
		"method": "POST",
		"url": player_url,
		"body": sequence,
		"timeout": "100s",
		"raise_error": false,
	})
	response.status_code == 200
} else := {"error": "a sequence is played only under `sidegate policy test`"}

_results(played) := played.results if {
	is_array(played.results)
} else := _stop(played.error)

# An undefined result would pass a test that says `not`. Rego cannot raise an error,
# but a function with two values for one input stops the test with one.
_stop(why) := value if {
	print("sidegate.testing:", why) # regal ignore:print-or-trace-call
	some value in [1, 2]
}

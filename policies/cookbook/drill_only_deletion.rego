# Nothing is deleted, except by an operator in a drill. Otherwise a model does not even see such a tool.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.drill_only_deletion

drill_words := {"delete", "purge", "destroy"}

drill_label := "drill"

drill_role := "operator"

deny contains {"code": "DRILL_ONLY", "message": "Deleting is only for an operator, in a drill."} if {
	_drill_is_deletion
	not _drill_is_on
}

_drill_is_deletion if {
	input.action.kind == "tool"
	some word in drill_words
	contains(lower(input.action.name), word)
}

# A path in `passthrough` has no tool's name to go by.
_drill_is_deletion if {
	input.action.upstream_kind == "http"
	upper(input.action.method) == "DELETE"
}

# A label is only the product's word, so the role is needed too.
_drill_is_on if {
	drill_label in input.context.labels
	drill_role in input.user.roles
}

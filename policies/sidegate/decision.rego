# METADATA
# title: Sidegate's stock policy
# description: |
#   A call is allowed when nothing denies it. Add to `deny`, `confirm`, `confirm_reasons`,
#   `unconfirmed_result`, `mask`, `mask_results`, `redact_actions` and `redact_fields` from your own files
#   in this package.
package sidegate

import data.sidegate.stock

# METADATA
# entrypoint: true
decision := object.union(
	{
		"allow": count(deny) == 0,
		"reasons": deny,
		"confirm": confirm,
		"confirm_reasons": confirm_reasons | _unexplained_confirm,
		"enforces": stock.enforces,
		"redact": {"to_caller": mask, "tool_results": mask_results, "actions": redact_actions, "fields": redact_fields},
	},
	{"unconfirmed": true | unconfirmed_result},
)

# METADATA
# description: The tool's result cannot be relied on, and it is marked so for whoever gets it.
# scope: document
default unconfirmed_result := false

# METADATA
# description: A person must approve the call before it runs.
# scope: document
default confirm := false

confirm if count(confirm_reasons) > 0

# METADATA
# description: Every reason for which the call needs approval. A reason may name its `approvers`.
confirm_reasons contains reason if some reason in stock.confirm_reasons

# A plain `confirm` rule is a reason of its own, so that the approvers of another reason do not answer for it.
_unexplained_confirm contains stock.unexplained_confirm if {
	_names_approvers

	# regal ignore:with-outside-test-context
	confirm with confirm_reasons as set()
}

_names_approvers if {
	some reason in confirm_reasons
	is_object(reason)
	"approvers" in object.keys(reason)
}

# METADATA
# description: Every reason for which the call is refused.
# scope: document
deny contains reason if some reason in stock.deny

deny contains stock.blocked(kind) if {
	some kind in input.action.findings
	{"direction": stock.direction, "kind": kind, "action": "block"} in redact_actions
}

deny contains stock.barred(kind) if {
	some kind in input.action.barred
	kind in input.action.findings
	not {"direction": stock.direction, "kind": kind, "action": "replace"} in redact_actions
	not {"direction": stock.direction, "kind": kind, "action": "mask"} in redact_actions
}

# METADATA
# description: The configured kinds are masked, unless one of the user's roles reveals them.
mask contains kind if {
	some kind in input.redaction.to_caller
	not kind in stock.revealed
}

# METADATA
# description: The configured kinds are masked in a tool's result, unless one of the user's roles reveals them.
mask_results contains kind if {
	some kind in input.redaction.tool_results
	not kind in stock.revealed
}

# METADATA
# description: The other redaction actions, by kind and direction. Of two actions, the stronger holds.
redact_actions contains action if {
	some action in input.redaction.actions
	not stock.lifts(action)
}

# METADATA
# description: The fields of a tool's result that none of the user's roles may see.
redact_fields contains {"path": field.path, "action": field.action} if {
	some field in input.action.descriptor.result_fields
	not stock.reveals(field)
}

# METADATA
# title: Sidegate's stock policy
# description: |
#   A call is allowed when nothing denies it. Add to `deny`, `confirm`, `mask`
#   and `mask_results` from your own files in this package.
package sidegate

import data.sidegate.stock

# METADATA
# entrypoint: true
decision := {
	"allow": count(deny) == 0,
	"reasons": deny,
	"confirm": confirm,
	"redact": {"to_caller": mask, "tool_results": mask_results},
}

# METADATA
# description: A person must approve the call before it runs.
# scope: document
default confirm := false

confirm if stock.confirm

# METADATA
# description: Every reason for which the call is refused.
deny contains reason if some reason in stock.deny

# METADATA
# description: The configured kinds are masked, unless one of the user's roles reveals them.
mask contains kind if {
	some kind in input.redaction.to_caller
	not kind in stock.revealed
}

# METADATA
# description: The same, for what a tool answers.
mask_results contains kind if {
	some kind in input.redaction.tool_results
	not kind in stock.revealed
}

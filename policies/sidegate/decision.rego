# METADATA
# title: Sidegate's stock policy
# description: |
#   A call is allowed when nothing denies it. Add to `deny` and `mask` from
#   your own files in this package.
package sidegate

import data.sidegate.stock

# METADATA
# entrypoint: true
decision := {
	"allow": count(deny) == 0,
	"reasons": deny,
	"confirm": confirm,
	"redact": {"to_caller": mask},
}

default confirm := false

# METADATA
# description: Every reason for which the call is refused.
deny contains reason if some reason in stock.deny

# METADATA
# description: The configured kinds are masked, unless one of the user's roles reveals them.
mask contains kind if {
	revealed := object.get(input, ["user", "reveal"], [])
	some kind in input.redaction.to_caller
	not kind in revealed
}

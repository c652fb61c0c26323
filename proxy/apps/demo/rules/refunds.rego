# The demo's one rule of its own. After an edit, run `make policy`.
package sidegate

deny contains {"code": "OVER_DAILY_CAP", "message": "Refunds are capped at 500 per user per day."} if {
	input.context.totals.refunded > 500
}

# Once data with the label `hr` has been read, no tool with `outbound: true` may run.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.hr_by_label

deny contains _hr_label_reason if {
	_hr_label_would_leave
	not input.action.stage == "offer"
}

# A tool that the provider runs, such as a web search, can be stopped only at its offer.
# There, a need for approval hides such a tool, and leaves the others on offer.
confirm_reasons contains _hr_label_reason if {
	_hr_label_would_leave
	input.action.stage == "offer"
}

_hr_label_would_leave if {
	input.action.descriptor.outbound
	"hr" in input.context.data_labels
}

_hr_label_reason := {"code": "HR_DATA_OUTBOUND", "message": "Nothing may be sent out after HR data has been read."}

package cookbook.hr_by_label

import data.sidegate.testing

_hr_label_after(labels, call) := object.union(call, {
	"context": {"data_labels": labels},
	"action": {"descriptor": {"outbound": true}},
})

_hr_label_refuses(call) if "HR_DATA_OUTBOUND" in testing.codes(deny) with input as call

_hr_label_holds(call) if "HR_DATA_OUTBOUND" in testing.codes(confirm_reasons) with input as call

test_no_outbound_tool_runs_after_the_label if {
	every call in [testing.tool("mail.send", {}), testing.proposal("chat.post", {"text": "工资单"})] {
		_hr_label_refuses(_hr_label_after(["财务", "hr"], call))
	}
}

test_another_label_or_none_stops_no_mail if {
	every labels in [[], ["财务"], ["chr"]] {
		not _hr_label_refuses(_hr_label_after(labels, testing.tool("mail.send", {})))
		not _hr_label_holds(_hr_label_after(labels, testing.offer("mail.send")))
	}
}

test_the_label_stops_no_other_call if {
	every call in [testing.tool("crm.quote", {}), testing.model("gpt-4o", "openai")] {
		not _hr_label_refuses(object.union(call, {"context": {"data_labels": ["hr"]}}))
	}
}

test_the_label_hides_only_a_tool_that_the_provider_runs if {
	offer := _hr_label_after(["hr"], testing.offer("web_search"))
	_hr_label_holds(offer)
	not _hr_label_refuses(offer)
}

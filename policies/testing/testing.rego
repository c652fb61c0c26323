# METADATA
# description: |
#   Whole inputs that the stock policy allows, for tests. Change one with `object.union`.
#   Each is a function, so that a rule which uses one outside a test does not compile.
package sidegate.testing

# METADATA
# description: The input for a call that has reached a tool. Its upstream is the first part of its name.
tool(name, arguments) := _with_action(object.union(_tool(name), {"stage": "execute", "arguments": arguments}))

# METADATA
# description: The input for a model's call to a tool.
proposal(name, arguments) := object.union(tool(name, arguments), {"action": {"stage": "propose"}})

# METADATA
# description: The input for a tool that is shown to a model, or listed.
offer(name) := _with_action(object.union(_tool(name), {"stage": "offer"}))

# METADATA
# description: The input for a request to a model.
model(name, upstream) := _with_action({
	"kind": "model",
	"name": name,
	"upstream": upstream,
	"findings": [],
	"id": name,
	"requested": name,
})

# METADATA
# description: The input for a request to a path in the `passthrough` list of an HTTP upstream.
request(upstream, method, path) := _with_action({
	"kind": "request",
	"name": concat(".", [upstream, "passthrough"]),
	"upstream": upstream,
	"findings": [],
	"upstream_kind": "http",
	"method": method,
	"path": path,
	"descriptor": {"permission": _permission(method)},
})

# METADATA
# description: The codes of a decision's reasons.
codes(reasons) := {_code(reason) | some reason in reasons}

_code(reason) := reason.code if is_string(reason.code)

else := "DENIED"

_permission(method) := "read_only" if method in {"GET", "HEAD", "OPTIONS"}

else := "execution"

_tool(name) := {
	"kind": "tool",
	"name": name,
	"upstream": split(name, ".")[0],
	"findings": [],
	"descriptor": {
		"declared": true,
		"aliases": [],
		"permission": "execution",
		"roles": [],
		"context": [],
		"idempotent": false,
	},
}

_with_action(action) := {
	"user": {
		"id": "u1001",
		"tenant": "acme",
		"roles": ["default"],
		"level": "execution",
		"reveal": [],
		"verified": false,
		"claims": {},
	},
	"agent": {"id": "support", "models": ["*"], "tools": ["*"], "deny_tools": [], "roles": [], "level": "execution"},
	"context": {
		"session": null,
		"labels": [],
		"task": null,
		"intent": null,
		"time": "2027-01-04T10:00:00Z",
		"tools_used": [],
		"flags": [],
		"findings": [],
		"steps": 0,
		"failures": 0,
		"has_approver": true,
	},
	"redaction": {"to_caller": ["phone", "national_id", "card"], "tool_results": []},
	"action": action,
}

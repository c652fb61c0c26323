# METADATA
# description: |
#   The stock rules. They have a package of their own, so that no name clashes
#   with a user's, and one file, since `opa build` orders several at random.
package sidegate.stock

# METADATA
# description: The guards that older stock rules lack. A sidecar that uses one refuses rules that do not name it.
enforces := ["refuse_labels", "restrictions", "memory", "pins"]

# METADATA
# description: An input that this policy does not understand is refused.
deny contains _reason("action", "UNKNOWN_ACTION", ["Policy does not know this kind of call."]) if not _known_action

# METADATA
# description: An agent with `roles` serves only users who have one of them.
deny contains _reason("user", "AGENT_ROLE_REQUIRED", words) if {
	some holder in _holders
	count(holder.roles) > 0
	not _has_one_of(holder.roles)
	words := [_called(holder), " serves only users with one of the roles: ", concat(", ", holder.roles), "."]
}

# METADATA
# description: A tool with `roles` is only for users who have one of them.
deny contains _reason("user", "TOOL_ROLE_REQUIRED", words) if {
	roles := input.action.descriptor.roles
	count(roles) > 0
	not _has_one_of(roles)
	words := ["'", _name, "' is only for users with one of the roles: ", concat(", ", roles), "."]
}

# METADATA
# description: The user's level must reach the tool's permission.
deny contains _reason("user", "USER_LEVEL_TOO_LOW", words) if {
	_is_tool
	not _user_level_suffices
	words := ["'", _name, "' needs the level ", _permission, ", above that of the user."]
}

# METADATA
# description: An agent calls only the models granted to it.
deny contains _reason("agent", "MODEL_NOT_GRANTED", words) if {
	input.action.kind == "model"
	some holder in _holders
	not _model_granted(holder)
	words := [_called(holder), " is not granted the model '", _name, "'."]
}

# METADATA
# description: An agent uses only the tools granted to it.
deny contains _reason("agent", "TOOL_NOT_GRANTED", [_called(holder), " is not granted the tool '", _name, "'."]) if {
	_is_tool
	some holder in _holders
	not _tool_granted(holder)
}

# METADATA
# description: |
#   `deny_tools` overrides any grant. Models spell a name with underscores for
#   its dots, so both spellings are denied, declared or not, and in any case.
deny contains _reason("agent", "TOOL_DENIED", ["'", _name, "' is in the deny_tools of ", _named(holder), "."]) if {
	input.action.kind != "model"
	some holder in _holders
	some pattern in holder.deny_tools
	some name in _deniable_names
	_matches(lower(replace(pattern, ".", "_")), lower(replace(name, ".", "_")))
}

# METADATA
# description: An agent's level is the most that it may do, whoever the user is.
deny contains _reason("agent", "AGENT_LEVEL_TOO_LOW", words) if {
	_is_tool
	some holder in _holders
	not _level_suffices(holder)
	words := ["'", _name, "' needs the level ", _permission, ", above that of ", _named(holder), "."]
}

# METADATA
# description: A provider's uninspected paths are for agents that have some model.
deny contains _reason("agent", "MODEL_NOT_GRANTED", [_called(holder), " is granted no model."]) if {
	input.action.kind == "request"
	not _is_tool
	not _is_discovery
	some holder in _holders
	not _has_a_model(holder)
}

# METADATA
# description: The files and stores of an upstream are for agents that have some model there.
deny contains _reason("agent", "MODEL_NOT_GRANTED", words) if {
	unserved := input.action.unserved_models
	some holder in _holders
	_has_a_model(holder)
	every model in holder.models { model in unserved }
	words := [_called(holder), " is granted no model of the upstream '", input.action.upstream, "'."]
}

# METADATA
# description: A client secret or a call goes around the sidecar, so no grant of a model or a tool allows it.
deny contains _reason("agent", "DIRECT_ACCESS_NOT_GRANTED", words) if {
	way := input.action.descriptor.direct_access
	some holder in _holders
	not _lists(holder, "direct_access", way)
	words := ["This would let a client go around Sidegate. ", _called(holder), _lacks_direct_access(holder, way)]
}

# METADATA
# description: An agent delegates only to the agents in its `delegates_to`.
deny contains _reason("agent", "DELEGATION_NOT_GRANTED", words) if {
	to := input.action.delegate_to
	not _lists(_own, "delegates_to", to)
	words := [_called(_own), " needs '", to, "' in its delegates_to."]
}

# METADATA
# description: An MCP server is open to the agents that could be granted something on it.
deny contains _reason("agent", "TOOL_NOT_GRANTED", words) if {
	input.action.upstream_kind == "mcp"
	_is_discovery
	some holder in _holders
	not _server_granted(holder)
	words := [_called(holder), " is granted nothing on this MCP server."]
}

# METADATA
# description: |
#   Memory is its agent's own, and only reads of long-term memory are shared.
#   That holds for a delegator too, since it has the key that it delegated.
deny contains _reason("agent", "MEMORY_NOT_SHARED", words) if {
	kind := input.action.memory.kind
	owner := object.get(input.action.memory, "agent", _agent)
	some holder in _agents
	not _reaches_memory(holder, kind, owner)
	words := ["The ", kind, " memory of '", owner, "' is not shared with ", _named(holder), "."]
}

# METADATA
# description: Long-term memory belongs to a user, so it needs one that can be relied on.
deny contains _reason("user", "IDENTITY_REQUIRED", words) if {
	input.action.memory.kind == "long_term"
	not _is_sure_of_the_user
	words := ["Long-term memory needs a verified or trusted user, and tenant if one is named."]
}

# METADATA
# description: Session memory belongs to a session.
deny contains _reason("context", "SESSION_REQUIRED", ["Session memory needs X-Sidegate-Session."]) if {
	input.action.memory.kind == "session"
	not _is_known("session")
}

# METADATA
# description: An agent searches only the collections in its `knowledge`.
deny contains _reason("agent", "MEMORY_NOT_SHARED", words) if {
	some collection in _collections
	some holder in _agents
	not _lists(holder, "collections", collection)
	granted := concat(", ", object.get(holder, "collections", ["none"]))
	words := ["The collection '", collection, "' is not shared with ", _named(holder), ", which has: ", granted, "."]
}

# METADATA
# description: A document that has a tenant or roles is only for users who have that tenant, and one of the roles.
deny contains _reason("user", "MEMORY_NOT_SHARED", ["These documents are for other users."]) if {
	documents := input.action.documents
	not _is_a_reader_of(documents)
}

# METADATA
# description: A tool that is switched off or retired is denied to everybody.
deny contains _reason("action", "TOOL_DISABLED", ["'", _name, "' is disabled."]) if {
	input.action.descriptor.enabled == false
}

# METADATA
# description: Under a pin file, an MCP tool is shown and used only with a definition that was accepted.
deny contains _reason("action", code, ["'", _name, "' ", why, ". ", advice]) if {
	state := input.action.pin.state
	state != "pinned"
	[code, why] := object.get(_pin_faults, state, _pin_faults.new)
	advice := "An operator can review this with `sidegate tools diff`, and accept it with `sidegate tools accept`."
}

# METADATA
# description: A parameter that is bound to the tenant or the user needs one that can be relied on.
deny contains _reason("user", "IDENTITY_REQUIRED", ["'", _name, "' needs a verified or trusted ", source, "."]) if {
	some source in input.action.descriptor.bind
	not _is_known(source)
}

# METADATA
# description: The call must carry every label that the tool asks for.
deny contains _reason("context", "CONTEXT_LABEL_MISSING", ["'", _name, "' needs the context label '", label, "'."]) if {
	some label in input.action.descriptor.context
	not _has_label(label)
}

# METADATA
# description: |
#   Untrusted content must not send sensitive data out. The tool stays on
#   offer, since a change of tools would spoil the provider's cache.
deny contains _leak if {
	_could_leak
	input.action.stage != "offer"
}

# METADATA
# description: |
#   Labelled data does not go to a tool or an upstream that refuses its label.
#   As with taint, the tool stays on offer.
deny contains reason if {
	not _is_offer
	some reason in _label_refusals
}

# METADATA
# description: A guardrail's flag refuses the call, its answer or its result, unless `refuse` leaves it out.
deny contains _reason("context", "GUARDRAIL_FLAGGED", ["A guardrail raised the flag '", flag, "'."]) if {
	not _is_offer
	some holder in _holders
	some flag in holder.refuse_flags
	flag in input.context.flags
}

# METADATA
# description: A tool can ask for a person's approval of each call.
confirm_reasons contains _reason("action", "REQUIRES_CONFIRMATION", words) if {
	input.action.descriptor.requires_confirmation
	words := ["The tool has `requires_confirmation`."]
}

# METADATA
# description: A write that may already have run needs approval.
confirm_reasons contains _reason("context", "DUPLICATE_WRITE", words) if {
	"duplicate" in input.context.flags
	words := ["It repeats a write that may already have run."]
}

# METADATA
# description: Any tool but a read needs approval once the conversation holds untrusted content.
confirm_reasons contains _reason("context", "TAINTED_WRITE", words) if {
	_is_tainted
	_is_tool
	_permission != "read_only"
	not _is_exempt
	words := ["'", _name, "' may change something, and this conversation holds untrusted content."]
}

# METADATA
# description: |
#   A tool that could leak needs approval. This hides an outbound tool that
#   the provider runs, which only its offer can stop.
confirm_reasons contains _leak if _could_leak

# METADATA
# description: In the same way, this hides a tool that the provider runs and that refuses a label.
confirm_reasons contains reason if {
	_is_offer
	some reason in _label_refusals
}

# METADATA
# description: The reason of a `confirm` rule that gives none.
unexplained_confirm := _reason("policy", "CONFIRMATION_REQUIRED", ["A policy rule asks for approval."])

# METADATA
# description: The kinds of value that the user's roles may see.
revealed contains kind if some kind in input.user.reveal

# METADATA
# description: A role that reveals a kind lifts what is done to it on its way to the user.
lifts(action) if {
	action.direction in {"to_caller", "tool_results"}
	action.action != "record"
	action.kind in revealed
}

# METADATA
# description: A field of a result is shown to the roles that it names.
reveals(field) if _has_one_of(field.reveal_to)

# METADATA
# description: The direction in which the values in `action.findings` would go.
# scope: document
default direction := "to_upstream"

direction := "tool_arguments" if input.action.kind == "tool"

direction := "tool_arguments" if input.action.upstream_kind == "mcp"

# METADATA
# description: The reason for refusing a kind whose action is `block`.
blocked(kind) := _reason("action", "BLOCKED_CONTENT", words) if {
	words := ["The call holds a value of the kind '", kind, "', which is blocked."]
}

# METADATA
# description: The reason for refusing a kind that the upstream may not get.
barred(kind) := _reason("action", "BARRED_CONTENT", words) if {
	words := ["The call holds a value of the kind '", kind, "', which its upstream is barred from receiving."]
}

_pin_faults := {
	"changed": ["TOOL_DEFINITION_CHANGED", "has changed on its server since it was pinned"],
	"new": ["TOOL_NOT_PINNED", "is not in the pin file"],
	"removed": ["TOOL_NOT_LISTED", "is pinned, but its server no longer lists it"],
}

_is_tainted if {
	some flag in input.context.flags
	flag in {"untrusted", "instruction_override", "invisible_characters"}
}

# Screening only guesses. Where nobody could overrule it, it stops no tool but a declared one.
# An input that does not say whether there is an approver is taken to have one.
_is_exempt if {
	input.context.has_approver == false
	not input.action.descriptor.declared
	not "untrusted" in input.context.flags
}

_could_leak if {
	input.action.descriptor.outbound
	_is_tainted
	some kind in _at_stake
	kind in object.get(input.redaction, "sensitive", [kind])
}

_leak := _reason("context", "TAINTED_OUTBOUND", words) if {
	words := ["'", _name, "' sends data out, and this conversation holds both untrusted content and sensitive data."]
}

_at_stake contains kind if some kind in input.context.findings

# An address among the arguments says where the call goes, and is not what it carries.
_at_stake contains kind if {
	some kind in input.action.findings
	kind != "email"
}

_label_refusals contains _reason("context", "DATA_LABEL_REFUSED", words) if {
	some label in input.context.data_labels
	label in input.action.descriptor.refuse_labels
	words := ["'", _name, "' refuses data with the label '", label, "'."]
}

_label_refusals contains _reason("context", "DATA_LABEL_REFUSED", words) if {
	refused := input.upstreams[input.action.upstream].refuse_labels
	not _carries_no_data
	some label in input.context.data_labels
	label in refused
	words := ["The upstream '", input.action.upstream, "' refuses data with the label '", label, "'."]
}

# A client's answer to an MCP server (a bare POST) and a task's input carry data, unlike the rest of a session.
_carries_no_data if {
	_is_discovery
	not input.action.method in {"POST", "tasks/update"}
}

_carries_no_data if {
	input.action.kind == "request"
	_name == concat(".", [input.action.upstream, "models"])
}

_carries_no_data if {
	input.action.kind == "request"
	input.action.operation in {"list", "get", "download", "cancel", "delete"}
}

_is_offer if input.action.stage == "offer"

_known_action if {
	input.action.kind in {"model", "tool", "request"}
	is_string(input.action.name)
}

_has_one_of(roles) if {
	some role in roles
	role in input.user.roles
}

_user_level_suffices if _reaches(input.user.level, _permission)

_model_granted(holder) if {
	some pattern in holder.models
	_matches(pattern, _name)
}

_tool_granted(holder) if {
	some pattern in holder.tools
	some name in _tool_names
	_matches(pattern, name)
}

# An output tool carries the model's final output, and nothing runs when it is called.
_tool_granted(_) if input.action.descriptor.output

# The tool with which a user connects an account comes with any grant on its upstream.
_tool_granted(holder) if {
	input.action.descriptor.connects
	_server_granted(holder)
}

_tool_names contains _name

_tool_names contains replace(_name, ".", "_") if input.action.descriptor.declared

_tool_names contains alias if some alias in input.action.descriptor.aliases

_deniable_names contains name if some name in _tool_names

_deniable_names contains name if some name in input.action.descriptor.resembles

_server_granted(holder) if {
	some pattern in holder.tools
	startswith(pattern, concat("", [input.action.upstream, "."]))
}

_server_granted(holder) if {
	some pattern in holder.tools
	contains(pattern, "*")
	startswith(input.action.upstream, split(pattern, "*")[0])
}

_server_granted(holder) if {
	some pattern in holder.tools
	some name in input.action.descriptor.serves
	_matches(pattern, name)
}

_is_known("tenant") if is_string(input.user.tenant)

_is_known("user") if is_string(input.user.id)

_is_known("session") if is_string(input.context.session)

_is_sure_of_the_user if {
	_is_known("user")
	not input.user.has_untrusted_tenant
}

_reaches_memory(holder, _, owner) if holder.id == owner

# A delegated agent keeps notes in the session that it was given.
_reaches_memory(_, "session", owner) if owner == _agent

_reaches_memory(holder, "long_term", owner) if {
	_name in {"memory.get", "memory.list"}
	owner in holder.reads_memory_of
}

_collections contains input.action.memory.collection

_collections contains input.action.documents.collection

_is_a_reader_of(documents) if {
	documents.tenant in {null, input.user.tenant}
	_has_any_needed(documents.roles)
}

_has_any_needed([])

_has_any_needed(roles) if _has_one_of(roles)

# Every holder must allow a call: the agent, each agent that delegated to it, and each key that narrows them.
_holders contains _own

_holders contains holder if some holder in input.agent.restrictions

_agents contains holder if {
	some holder in _holders
	not _is_a_key(holder)
}

default _own := {}

_own := input.agent

_is_a_key(holder) if holder.source == "key"

_lists(holder, member, name) if name in holder[member]

_has_a_model(holder) if count(holder.models) > 0

_level_suffices(holder) if _reaches(holder.level, _permission)

_has_label(label) if label in input.context.labels

# Each part of a message has a default, since a refusal must not vanish because its message is undefined.

default _agent := ""

_agent := input.agent.id if is_string(input.agent.id)

default _named(_) := "the agent"

_named(holder) := "this key" if _is_a_key(holder)

_named(holder) := concat("", ["agent '", holder.id, "'"]) if {
	not _is_a_key(holder)
	is_string(holder.id)
}

_called(holder) := concat("", [upper(substring(_named(holder), 0, 1)), substring(_named(holder), 1, -1)])

_lacks_direct_access(holder, way) := concat("", [" needs '", way, "' in its direct_access."]) if not _is_a_key(holder)

_lacks_direct_access(holder, _) := " has limits that would not hold there." if _is_a_key(holder)

default _name := ""

_name := input.action.name if is_string(input.action.name)

default _permission := "execution"

_permission := input.action.descriptor.permission if is_string(input.action.descriptor.permission)

_rank := {"read_only": 1, "execution": 2, "admin": 3}

_reaches(level, needed) if _rank[level] >= _rank[needed]

_is_tool if input.action.kind == "tool"

# An uninspected path of a tool service, a prompt or a resource is granted like one of its tools.
_is_tool if {
	input.action.kind == "request"
	input.action.upstream_kind in {"http", "mcp"}
	not _is_discovery
}

# Discovery means lists and handshakes. What a list holds is authorized entry by entry.
_is_discovery if input.action.descriptor.discovery

# `concat` runs inside the WebAssembly module, where `sprintf` would call out to the host.
_reason(part, code, words) := {"part": part, "code": code, "message": concat("", words)}

# `*` stands for any text. `glob.match` is avoided: in WebAssembly its `*` stops at a newline.
_matches(pattern, name) if pattern == name

_matches(pattern, name) if {
	parts := split(pattern, "*")
	count(parts) in {2, 3}
	startswith(name, parts[0])

	last := count(parts) - 1
	rest := trim_prefix(name, parts[0])
	endswith(rest, parts[last])
	contains(trim_suffix(rest, parts[last]), concat("", array.slice(parts, 1, last)))
}

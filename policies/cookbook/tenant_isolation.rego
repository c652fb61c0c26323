# A call to a shared service must name the caller's own tenant.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.tenant_isolation

tenant_tool_prefixes := {"records."}

deny contains {"code": "WRONG_TENANT", "message": "This call needs a known tenant, and its own id in tenant_id."} if {
	some prefix in tenant_tool_prefixes
	startswith(input.action.name, prefix)
	not _tenant_is_own
}

_tenant_is_own if {
	_tenant_is_known
	input.action.arguments.tenant_id == input.user.tenant
}

# An offer, a list and a handshake have no arguments, and read nobody's data.
_tenant_is_own if {
	_tenant_is_known
	input.action.stage == "offer"
}

_tenant_is_own if input.action.descriptor.discovery

# The tenant is null unless a token or a trusted agent vouches for it, and null equals null.
_tenant_is_known if is_string(input.user.tenant)

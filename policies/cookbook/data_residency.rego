# A tenant's calls go only to upstreams in its regions. An unlisted tenant or upstream gets none.
# To use it, copy this file and its tests, and change their package to `sidegate`.
package cookbook.data_residency

residency_of_tenants := {"acme": {"eu"}, "globex": {"eu", "us"}}

residency_of_upstreams := {"openai": "us", "local": "eu", "crm": "eu"}

deny contains {"code": "WRONG_REGION", "message": "This upstream is not in a region of this tenant."} if {
	not _residency_holds
}

_residency_holds if residency_of_upstreams[input.action.upstream] in residency_of_tenants[input.user.tenant]

# The product runs this tool, or Sidegate serves the call itself, so nothing leaves.
_residency_holds if input.action.upstream == null

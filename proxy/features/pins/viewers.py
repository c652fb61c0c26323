"""Works out for whom a server lists its tools, since it may show each credential other ones."""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.forwarding.tools.connectors import mcp_scope
from proxy.identity.agents import sidegate_key_in
from proxy.tools.snapshot import fingerprint


class Viewer(NamedTuple):
    """The party to whom a list is shown. It is named only by digests."""

    owner: str
    """Whose lists are compared with each other. It is empty for the credential that all callers share."""
    caller: str
    """The caller for whose later requests the list counts. It is empty if it counts for every caller's."""
    session: str
    """The session and the credentials with which the list is asked for."""
    has_handshake: bool
    """Whether it is a proxied client of a 2025 revision, to which servers describe some tools otherwise."""
    secrets: list[str]
    """The caller's own credentials, which the server may quote."""


def viewer_of(
    flow: Flow, server: Upstream, *, is_relayed: bool, keys: Sequence[tuple[str, str]] = ()
) -> Viewer:
    """Returns the viewer of a proxied client's list, or of Sidegate's own with these keys of the caller."""
    values, query, session = [value for _, value in keys], "", None
    if is_relayed and flow.route.mcp:
        headers, query, session = flow.route.headers, flow.route.target.query, flow.route.mcp.session
        if server.settings.takes_callers_credentials:
            values = [value for _, value in headers.api_keys if not sidegate_key_in(value)]
            values += headers.end_to_end.getall("Cookie", [])
    user, is_personal = flow.caller.user, bool(values) or server.credentials.is_per_user
    # A user's token is replaced from time to time, and that must not hide a change.
    person = [user.tenant, user.id] if user.trusted and user.id else [flow.caller.digest, values]
    return Viewer(
        fingerprint(person if is_personal else None, query) if is_personal or query else "",
        flow.caller.digest if is_personal or query else "",
        fingerprint(server.name, mcp_scope(flow), is_relayed, session, values, query),
        bool(is_relayed and flow.route.mcp and not flow.route.mcp.is_sessionless),
        [part for value in values for part in (value, value.rpartition(" ")[2])],
    )

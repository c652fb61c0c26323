"""The sessions that clients have with Sidegate for a proxied server, and the server's own behind them.

A client's session begins before its user has connected, and outlasts a connection. The server's session
belongs to one consent, so Sidegate makes a new one, with the client's handshake, for each.
"""

import asyncio
import time
from dataclasses import asdict, dataclass, replace
from weakref import WeakValueDictionary

from adapters import json_text
from adapters.connectors.contract import Broken, Rejected
from adapters.errors import TooLarge, Unreadable
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.connections.links import digest_of
from proxy.forwarding.tools.connectors import ConnectorTransport
from proxy.storage.ttl_store import Item, TtlStore
from proxy.upstream.client import UpstreamError

KEPT_FOR = 7 * 86400.0
"""The seconds for which an unused session is kept, of which at least half are left after each use."""
MAX_HANDSHAKE = 16 * 1024
_KIND = "mcp-session"
_OFFERED = ("protocolVersion", "capabilities", "clientInfo")


@dataclass(frozen=True, repr=False)
class Session:
    """One client's session. The names of the fields are the stored JSON's keys."""

    name: str
    caller: str
    offer: JsonObject | None
    """The client's handshake, or None for a client whom Sidegate has told that the server needs none."""
    consent: str = ""
    """The id of the consent under which the server's session was made, or empty if there is none."""
    server_id: str = ""
    version: str = ""
    """The revision that the server has agreed on, if it did so with Sidegate and not with the client."""


def offer_in(params: JsonObject) -> JsonObject:
    offer = {key: params[key] for key in _OFFERED if key in params}
    if len(json_text.dump(offer)) > MAX_HANDSHAKE:
        raise TooLarge(f"the handshake is over {MAX_HANDSHAKE} bytes")
    return offer


def name_of(flow: Flow, session_id: str | None) -> str:
    """Returns the name in the store of the session with this id, or of a client that has no sessions."""
    assert flow.route.upstream is not None
    own = session_id or [flow.caller.digest, flow.caller.context.session]
    return digest_of(json_text.dump_plain([flow.route.upstream.name, own]).decode())


class Sessions:
    def __init__(self, store: TtlStore) -> None:
        self._store = store
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    async def get(self, flow: Flow, name: str) -> Session | None:
        if (item := await self._store.get(_KIND, name, "")) is None:
            return None
        session = Session(**json_text.parse_object(item.value))
        if session.caller != flow.caller.digest:
            raise ProxyError.denied("user", "NOT_OWNER", "This session is another caller's.")
        if item.expires_at < time.time() + KEPT_FOR / 2:
            await self.put(flow, session)
        return session

    async def put(self, flow: Flow, session: Session) -> None:
        item = Item(json_text.dump(asdict(session)), time.time() + KEPT_FOR, flow.caller.agent)
        await self._store.put(_KIND, session.name, "", item)

    async def end(self, session: Session) -> None:
        await self._store.take(_KIND, session.name, "")

    async def at_the_server(
        self, flow: Flow, permit: Permit[Request], session: Session, consent: str
    ) -> Session | None:
        """Returns the session with a server's session of this consent, or None if the server needs none."""
        async with self._locks.setdefault(session.name, asyncio.Lock()):
            if (session := await self.get(flow, session.name) or session).consent == consent:
                return session
            version, server_id = await _shake_hands(flow, permit, session.offer)
            if not version:
                await self.end(session)
                return None
            session = replace(session, consent=consent, server_id=server_id, version=version)
            await self.put(flow, session)
            return session


async def _shake_hands(flow: Flow, permit: Permit[Request], offer: JsonObject | None) -> tuple[str, str]:
    server = permit.request.upstream
    assert server is not None
    assert server.handle.mcp is not None
    try:
        with flow.waiting():
            return await server.handle.mcp.handshake(ConnectorTransport(flow, permit, []).post, offer)
    except (UpstreamError, Unreadable, Broken, Rejected) as error:
        why = flow.scrubber.text(str(error))
        raise ProxyError("UPSTREAM_FAILED", f"The upstream '{server.name}' began no session: {why}") from None

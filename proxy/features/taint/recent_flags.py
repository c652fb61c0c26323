"""Keeps a delegator's recent flags, for a delegation that does not say which conversation it is of."""

from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.taint import Taint
from proxy.features.taint import proposers
from proxy.features.taint.stored import TaintStore, fields_of, taint_in

KEPT_FOR = 7200.0
"""The seconds for which flags are kept. A key lives up to an hour, and has those of the hour before it."""


class _Recalled:
    """The flags that one request has found in the store, and so must not keep alive."""

    flags: frozenset[str] = frozenset()


class RecentFlags:
    """The flags of the callers that take part in delegation.

    A delegation without a session may be of any of its user's conversations, so it has the flags of all
    of them. Without a user it has those of the delegator's calls whose headers name no user or session.
    """

    def __init__(self, store: TaintStore) -> None:
        self._store = store

    async def recall(self, flow: Flow) -> None:
        found = await self._store.read(flow, [_key(flow.caller.root_header_digest)])
        flow.state[_Recalled].flags = taint_in(*found).flags
        proposers.take_taint(flow, close=[], distant=found, is_linked=False)

    async def add(self, flow: Flow, taint: Taint) -> None:
        """Stores the flags of a model request or a result. Labels follow a caller by their own rules."""
        if taint.flags - flow.state[_Recalled].flags:
            taint = taint._replace(labels=())
            fields = fields_of(taint) | proposers.owner_fields(flow.caller, taint)
            await self._store.add(flow, dict.fromkeys(_keys_written(flow.caller), fields), KEPT_FOR)


def _keys_written(caller: Caller) -> set[str]:
    """Returns the keys that a later delegation of this conversation may read. Its body names no user."""
    digests = [caller.root_digest] * bool(caller.user.id)
    digests += [caller.root_header_digest] * (not caller.context.session)
    return set(map(_key, digests))


def _key(digest: str) -> str:
    return f"recent_flags:{digest[:32]}"

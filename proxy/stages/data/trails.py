"""A call's access to the trails: their keys, how taint is written in one, and what an outage means."""

import hashlib
from collections.abc import Mapping
from typing import Any

from adapters import json_text
from proxy.call import Call, FlagSource, Taint
from proxy.errors import ProxyError
from proxy.stages.caller import caller_digest
from proxy.storage.hash_store import HashFields
from proxy.tools.catalog import Tool

SESSION_KEPT_FOR = 7 * 86400.0
_FLAG, _KIND = "flag:", "kind:"


async def read(call: Call, keys: list[str]) -> list[HashFields]:
    try:
        return await call.runtime.trails.read(keys) if keys else []
    except ProxyError:
        call.is_taint_unknown = call.protection.refuses_unknown_taint
        return [{} for _ in keys]


async def add(call: Call, trails: Mapping[str, HashFields], lifetime: float) -> None:
    try:
        if trails:
            await call.runtime.trails.add(trails, lifetime, call.agent)
    except ProxyError:
        if call.protection.refuses_unknown_taint:
            raise


def require_known_for(call: Call, tool: Tool) -> None:
    if tool.settings.outbound or tool.settings.permission != "read_only":
        require_known(call)


def require_known(call: Call) -> None:
    if call.is_taint_unknown:
        raise ProxyError("STATE_UNAVAILABLE", "Sidegate cannot tell what this conversation has read.")


def trail_of(taint: Taint) -> HashFields:
    """Returns a field for each flag and each kind. A flag's value is its source as JSON, or else empty."""
    fields = [*(_FLAG + each for each in taint.flags), *(_KIND + each for each in taint.findings)]
    sources = {_FLAG + each.flag: json_text.dump_plain(each._asdict()).decode() for each in taint.sources}
    return dict.fromkeys(fields, "") | sources


def taint_in(*trails: HashFields) -> Taint:
    fields = [field for trail in trails for field in trail]
    flags, kinds = (
        frozenset(each[5:] for each in fields if each.startswith(start)) for start in (_FLAG, _KIND)
    )
    written = (
        next(filter(None, (trail.get(_FLAG + flag) for trail in trails)), "") for flag in sorted(flags)
    )
    return Taint(
        flags, kinds, tuple(FlagSource(**json_text.parse_own(each.encode())) for each in written if each)
    )


def digest(*parts: Any) -> str:
    return hashlib.sha256(json_text.dump_plain(parts)).hexdigest()[:32]


def session_key(call: Call) -> str:
    return f"session:{digest(caller_digest(call, as_stated=True), call.stated.session)}"

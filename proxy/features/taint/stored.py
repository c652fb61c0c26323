"""Stores taint in the hash store: its keys and fields, and what happens during an outage."""

from collections.abc import Mapping

from adapters import json_text
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.taint import DataLabel, FlagSource, Taint
from proxy.errors import ProxyError
from proxy.storage.hash_store import HashFields, HashStore
from proxy.tools.catalog import Tool

SESSION_KEPT_FOR = 7 * 86400.0
_FLAG, _KIND, _LABEL = "flag:", "kind:", "label:"


class TaintState:
    """The taint feature's state for one request."""

    in_session = Taint()
    """The taint that is already stored for this session, so that only new flags are written."""
    withheld_sources: tuple[FlagSource, ...] = ()
    """The sources of the flags that another caller's request raised. Only the audit record shows them."""
    own_labels: tuple[DataLabel, ...] = ()
    """The labels that a model request shows itself, and does not merely have from its session or caller."""
    is_unknown = False
    """Whether the store could not be read, and the configuration says to refuse writes then."""


class TaintStore:
    """The hash store, as taint uses it.

    `is_required` says whether an outage must stop requests for the sake of flags, and `required_labels` are
    the labels that a conversation may have while the store cannot be read.
    """

    def __init__(self, store: HashStore, *, is_required: bool, required_labels: frozenset[str]) -> None:
        self._store, self._is_required, self._required_labels = store, is_required, required_labels

    @property
    def is_surely_empty(self) -> bool:
        return self._store.is_surely_empty

    async def read(self, flow: Flow, keys: list[str]) -> list[HashFields]:
        try:
            return await self._store.read(keys) if keys else []
        except ProxyError:
            flow.state[TaintState].is_unknown = self._is_required
            flow.facts.possible_labels = self._required_labels
            return [{} for _ in keys]

    async def add(
        self, flow: Flow, hashes: Mapping[str, HashFields], lifetime: float, *, has_labels: bool = False
    ) -> None:
        try:
            if hashes:
                key = flow.caller.context.issued_key
                await self._store.add(hashes, lifetime, key.chain[0] if key else flow.caller.agent)
        except ProxyError:
            if self._is_required or (has_labels and self._required_labels):
                raise


def require_known_taint(flow: Flow, tool: Tool | None = None) -> None:
    """Refuses a request whose taint could not be read, unless it calls a tool that only reads."""
    is_harmless = tool is not None and tool.settings.permission == "read_only" and not tool.settings.outbound
    if not is_harmless and flow.state[TaintState].is_unknown:
        raise ProxyError("STATE_UNAVAILABLE", "Sidegate cannot tell what this conversation has read.")


def fields_of(taint: Taint) -> HashFields:
    """Returns a field for each flag, kind and label. Its value is its source as JSON, or else empty."""
    names = [*(_FLAG + each for each in taint.flags), *(_KIND + each for each in taint.findings)]
    sources = {_FLAG + each.flag: json_text.dump_plain(each._asdict()).decode() for each in taint.sources}
    labels = {_LABEL + each.name: json_text.dump_plain(each._asdict()).decode() for each in taint.labels}
    return dict.fromkeys(names, "") | sources | labels


def taint_in(*hashes: HashFields) -> Taint:
    if not any(hashes):
        return Taint()
    names = [name for fields in hashes for name in fields]
    flags, kinds = (
        frozenset(each.removeprefix(start) for each in names if each.startswith(start))
        for start in (_FLAG, _KIND)
    )
    written = (
        next(filter(None, (fields.get(_FLAG + flag) for fields in hashes)), "") for flag in sorted(flags)
    )
    sources = tuple(FlagSource(**json_text.parse_own(each.encode())) for each in written if each)
    labels = (value for fields in hashes for name, value in fields.items() if name.startswith(_LABEL))
    return Taint(flags, kinds, sources) | Taint.labelled(
        DataLabel(**json_text.parse_own(each.encode())) for each in labels
    )


def session_key(caller: Caller) -> str:
    return f"session:{short_digest(caller.root_header_digest, caller.context.session)}"

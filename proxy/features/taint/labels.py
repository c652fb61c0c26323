"""Finds the data labels that a request has read, and stores them for its session and its caller."""

import time
from collections.abc import Container, Iterable, Sequence

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.request import ModelRequest
from proxy.core.taint import DataLabel, Taint
from proxy.features.taint import proposers
from proxy.features.taint.stored import SESSION_KEPT_FOR, TaintStore, session_key
from proxy.identity.delegation import Inheritance
from proxy.reporting import flag_sources
from proxy.storage.hash_store import HashFields

CALLER_KEPT_FOR = 86400.0
"""The seconds for which a label stays with its caller, after the last result that had it."""
_RENEWED_AFTER = 60.0
"""The age in seconds below which a label is not stored again, so that most reads write nothing."""
_LIFETIME = CALLER_KEPT_FOR + _RENEWED_AFTER
_ANY_NAME = "*"


class _CallerState:
    """The labels that one request has found in its caller's hashes."""

    def __init__(self) -> None:
        self.fresh: set[tuple[str, str]] = set()
        """The key and the name of each label that needs no renewal."""


class CallerLabels:
    """The labels of identified callers, for the calls that do not say which conversation they are of.

    A call without a session may be of any of its caller's conversations. So it has the labels of all of them,
    and each of them has the labels that it reads. Within a session, a product may name the user in a header,
    in the body or not at all, so a call also has the labels of those whose user does not contradict its own.
    """

    def __init__(self, store: TaintStore) -> None:
        self._store = store

    async def recall(self, flow: Flow) -> None:
        """Adds the labels that the request has from its session and from its caller."""
        caller, session = flow.caller, _named_session(flow)
        lifetimes = dict.fromkeys(_of_caller(caller), _LIFETIME)
        if session:
            others = _in_session(caller, session, None if caller.user.id else _ANY_NAME)
            lifetimes |= dict.fromkeys([_own_in_session(caller, session), others], SESSION_KEPT_FOR)
        keys = [session_key(caller)] if caller.context.session else []
        found = await self._store.read(flow, [*keys, *lifetimes])
        proposers.take_labels(flow, found[0] if keys else {})
        facts, fresh, now = flow.facts, flow.state[_CallerState].fresh, time.time()
        for (key, lifetime), fields in zip(lifetimes.items(), found[len(keys) :], strict=True):
            ages = {label: now - read_at for label, read_at in _entries(fields)}
            fresh |= {(key, label.name) for label, age in ages.items() if age < _RENEWED_AFTER}
            if not (session and key == _everywhere(caller)):
                facts.taint |= Taint.labelled(label for label, age in ages.items() if age < lifetime)

    async def add(self, flow: Flow, labels: Sequence[DataLabel]) -> None:
        """Stores labels that the request's caller has read. An anonymous caller is nobody in particular."""
        caller, session = flow.caller, _named_session(flow)
        await self._add(flow, labels, _of_caller(caller)[: 1 if session else None], _LIFETIME)
        for each in filter(None, (session, flow.facts.asking_session)):
            own = _own_in_session(caller, each)
            new = [label for label in labels if (own, label.name) not in flow.state[_CallerState].fresh]
            keys = [own, _in_session(caller, each, _ANY_NAME)] if caller.user.id else [own]
            await self._add(flow, new, keys, SESSION_KEPT_FOR)

    async def _add(self, flow: Flow, labels: Sequence[DataLabel], keys: list[str], lifetime: float) -> None:
        now, fresh = time.time(), flow.state[_CallerState].fresh
        hashes: dict[str, HashFields] = {}
        for label in labels:
            # A hash lasts as long as its newest field, so each label has its own time.
            entry = json_text.dump_plain([label.source, label.request_id, now]).decode()
            for key in [key for key in keys if (key, label.name) not in fresh]:
                hashes.setdefault(key, {})[label.name] = entry
        await self._store.add(flow, hashes, lifetime, has_labels=True)
        fresh |= {(key, name) for key, fields in hashes.items() for name in fields}


def _named_session(flow: Flow) -> str | None:
    """Returns the session that the product gave. A run that was given none has its own id in that place."""
    session, job_id = flow.caller.context.session, flow.facts.job_id
    if (key := flow.caller.context.issued_key) and key.delegator:
        inherited = Inheritance.of(key)
        session, job_id = inherited.session, inherited.job_id
    return None if session == job_id else session


def _of_caller(caller: Caller) -> list[str]:
    return [_everywhere(caller), _outside_sessions(caller)] if caller.user.id else []


def _own_in_session(caller: Caller, session: str) -> str:
    return _in_session(caller, session, caller.root_digest if caller.user.id else None)


def _in_session(caller: Caller, session: str, reader: str | None) -> str:
    """Returns the key of what one caller, any named user, or with None no named user read in a session."""
    agent = key.chain[0] if (key := caller.context.issued_key) else caller.agent
    return f"session_labels:{short_digest(agent, caller.user.tenant, reader, session)}"


def _everywhere(caller: Caller) -> str:
    return f"labels:{caller.root_digest[:32]}"


def _outside_sessions(caller: Caller) -> str:
    return f"labels:{caller.root_digest[:32]}:sessionless"


def _entries(fields: HashFields) -> Iterable[tuple[DataLabel, float]]:
    for name, entry in fields.items():
        source, request_id, read_at = json_text.parse_own(entry.encode())
        yield DataLabel(name, source, request_id), read_at


def tools_read(request: ModelRequest) -> list[str]:
    """Returns the names of the tools that a model request has read from.

    A tool that the provider runs counts when it is offered, since its result comes inside the response.
    """
    results = request.format.results_in(request.document)
    names = (*request.summary.history.tools_used, *request.hosted_tools, *(each.name for each in results))
    return list(dict.fromkeys(name[:MAX_NAME_LENGTH] for name in names))


def of_tools(flow: Flow, names: Iterable[str], hosted: Container[str] = ()) -> Taint:
    """Returns the labels of these tools' results.

    A provider names its `hosted` tools itself, so `web_search` is no declared `search` behind a prefix.
    """
    catalog = flow.plan.catalog
    return Taint.labelled(
        flag_sources.data_label(flow, label, name)
        for name in names
        for label in (
            catalog.named(name).settings.data_labels
            if name in hosted
            else catalog.labels_of(catalog.named(name))
        )
    )


def of_built_in_results(flow: Flow, request: ModelRequest) -> Taint:
    """Returns the labels that the history's results of built-in tools show, such as a passage's."""
    catalog, built_in, labels = flow.plan.catalog, flow.plan.built_in_tools, list[DataLabel]()
    for name, parts in request.format.results_in(request.document) if built_in else ():
        tool = catalog.named(name[:MAX_NAME_LENGTH])
        # A result has no name if only a stored turn shows its call.
        names = {each.name for each in (tool, *catalog.behind_a_prefix(tool))} if name else built_in.keys()
        for source in [built_in[each] for each in names if each in built_in]:
            labels += (
                each for part in parts for each in source.labels_in(flow, json_text.as_text(part.value))
            )
    return Taint.labelled(labels)

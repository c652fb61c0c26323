"""Finds the data labels that a request has read, and stores them for its session and its caller."""

import time
from collections.abc import Iterable

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.core.taint import DataLabel, Taint
from proxy.features.taint import proposers
from proxy.features.taint.stored import TaintStore, session_key
from proxy.reporting import flag_sources
from proxy.storage.hash_store import HashFields

CALLER_KEPT_FOR = 86400.0
"""The seconds for which a label stays with its caller, after the last result that had it."""
_RENEWED_AFTER = 60.0
"""The age in seconds below which a label is not stored again, so that most reads write nothing."""
_LIFETIME = CALLER_KEPT_FOR + _RENEWED_AFTER


class _CallerState:
    """The labels that one request has found in its caller's hashes."""

    def __init__(self) -> None:
        self.fresh: set[tuple[str, str]] = set()
        """The key and the name of each label that needs no renewal."""


class CallerLabels:
    """The labels of identified callers, for the calls that do not say which conversation they are of.

    A call without a session may be of any of its caller's conversations. So it has the labels of all of them,
    and each of them has the labels that it reads.
    """

    def __init__(self, store: TaintStore) -> None:
        self._store = store

    async def recall(self, flow: Flow) -> None:
        """Adds the labels that the request has from its session and from its caller."""
        caller = flow.caller
        of_caller = [_everywhere(caller), _outside_sessions(caller)] if caller.user.id else []
        keys = [session_key(caller)] if caller.context.session else []
        found = await self._store.read(flow, [*keys, *of_caller])
        proposers.take_labels(flow, found[0] if keys else {})
        facts, fresh, now = flow.facts, flow.state[_CallerState].fresh, time.time()
        for key, fields in zip(of_caller, found[len(keys) :], strict=True):
            ages = {label: now - read_at for label, read_at in _entries(fields)}
            fresh |= {(key, label.name) for label, age in ages.items() if age < _RENEWED_AFTER}
            if not _names_a_session(flow) or key == of_caller[-1]:
                facts.taint |= Taint.labelled(label for label, age in ages.items() if age < _LIFETIME)

    async def add(self, flow: Flow, labels: Iterable[DataLabel]) -> None:
        """Stores labels that the request's caller has read. An anonymous caller is nobody in particular."""
        caller, now, fresh = flow.caller, time.time(), flow.state[_CallerState].fresh
        if not caller.user.id:
            return
        keys = [_everywhere(caller)] + ([] if _names_a_session(flow) else [_outside_sessions(caller)])
        hashes: dict[str, HashFields] = {}
        for label in labels:
            # A hash lasts as long as its newest field, so each label has its own time.
            entry = json_text.dump_plain([label.source, label.request_id, now]).decode()
            for key in [key for key in keys if (key, label.name) not in fresh]:
                hashes.setdefault(key, {})[label.name] = entry
        await self._store.add(flow, hashes, _LIFETIME, has_labels=True)
        fresh |= {(key, name) for key, fields in hashes.items() for name in fields}


def _names_a_session(flow: Flow) -> bool:
    """Returns whether the product gave a session. A run that was given none has its own id in that place."""
    return flow.caller.context.session not in (None, flow.facts.job_id)


def _everywhere(caller: Caller) -> str:
    return f"labels:{caller.digest[:32]}"


def _outside_sessions(caller: Caller) -> str:
    return f"labels:{caller.digest[:32]}:sessionless"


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


def of_tools(flow: Flow, names: Iterable[str]) -> Taint:
    """Returns the labels of these tools' results."""
    catalog = flow.plan.catalog
    return Taint.labelled(
        flag_sources.data_label(flow, label, name)
        for name in names
        for label in catalog.labels_of(catalog.named(name))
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

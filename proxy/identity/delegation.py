"""What a delegated key inherits from the request that made it, and which agents delegation can reach."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from adapters import json_text
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext
from proxy.identity.issued_key import IssuedKey

MAX_DEPTH = 4
"""The most delegations in one chain."""

Chain = tuple[str, tuple[str, ...]]
"""The last agent of a chain, and its `delegators_of`."""


class Inheritance(NamedTuple):
    """The part of a delegating request that its key keeps. The fields' names are those of the stored JSON."""

    request_id: str = ""
    session: str | None = None
    """The session of the first delegator."""
    labels: Sequence[str] = ()
    traceparent: str = ""
    job_id: str | None = None
    """The run of which the first delegator's request was a part."""
    has_token: bool = False
    """Whether the user's JWT was stored with the key."""
    last_job_id: str | None = None
    """The run of which this key's own delegating request was a part, if that was a delegated call."""

    @classmethod
    def of(cls, key: IssuedKey) -> Self:
        return cls(**{name: each for name, each in key.delegation.items() if name in cls._fields})


def inherit(context: ClientContext, key: IssuedKey) -> None:
    """Gives a delegated call the session and the labels of its delegator, whatever it states itself.

    A label may grant or restrict, so one that cannot be added is refused, and not ignored.
    """
    inherited = Inheritance.of(key)
    if added := [each for each in context.labels if each not in inherited.labels]:
        message = (
            f"A delegated key has its delegator's context labels, which lack {json_text.quote(added[0])}."
        )
        raise ProxyError.denied("context", "LABEL_NOT_DELEGATED", message)
    # Taint goes by session, so a chain that was given none is a session of its own.
    first = [each for each in key.lineage() if each.delegator][-1]
    context.session, context.labels = inherited.session or first.id, list(inherited.labels)


def runs_above(key: IssuedKey) -> list[str]:
    """Returns the ids of the runs that handed on the work which is done with this key."""
    inherited = map(Inheritance.of, key.lineage())
    return [name for each in inherited for name in (each.job_id, each.last_job_id) if name]


def delegators_of(chain: Sequence[str]) -> tuple[str, ...]:
    """Returns the other agents of a chain in a fixed order, since its grants do not depend on the order."""
    return tuple(sorted(set(chain) - {chain[-1]}))


def possible_chains(config: Config, among: Collection[str]) -> Iterator[Chain]:
    """Yields each chain that `delegates_to` allows among these agents."""
    reached = {(name, frozenset([name])) for name in among if name in config.agents}
    seen = set(reached)
    for _ in range(MAX_DEPTH):
        reached = {
            (target, agents | {target})
            for last, agents in reached
            for target in config.agents[last].delegates_to
            if target in among and target in config.agents
        } - seen
        seen |= reached
        yield from sorted((last, delegators_of([*agents, last])) for last, agents in reached)

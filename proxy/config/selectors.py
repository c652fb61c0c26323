"""Decides which calls `only` and `unless` select, and which calls `per` counts together."""

from collections.abc import Callable, Mapping, Sequence

from proxy.config.sections.calls import Callers
from proxy.config.spelling import restricts
from proxy.config.values import matches_any

# These are plain tuples, since each call makes them to look its counters up.
Who = tuple[str, str | None, str | None, str | None]
"""The agent, the tenant, the tenant if it is trusted, and the user."""
What = tuple[str | None, tuple[str, ...] | None, str | None, str | None, str | None]
"""The model, the tool's spellings, the upstream, the access and the session. A call may lack any of them."""
Names = Mapping[str, Sequence[str | None]]
"""The names that a call has in each dimension."""

_WHAT = ("model", "tool", "upstream", "access", "session")


def names_in(who: Who, what: What | None = None) -> Names:
    """Returns the names that patterns are matched against."""
    agent, tenant, _, user = who
    names: dict[str, Sequence[str | None]] = {"agent": [agent], "tenant": [tenant], "user": [user]}
    return names | {
        dimension: value if isinstance(value, tuple) else (value,)
        for dimension, value in zip(_WHAT, what or (), strict=False)
        if value is not None or dimension == "session"
    }


def keys_in(who: Who, names: Names) -> dict[str, object]:
    """Returns the value by which calls are counted in each dimension that this call has."""
    # Anonymous users share a counter. Otherwise leaving out the header would lift the limit.
    agent, tenant, trusted_tenant, user = who
    keys: dict[str, object] = {"agent": agent, "tenant": tenant, "user": (trusted_tenant, user)}
    if "session" in names:  # A session's id means something only to its own product.
        keys["session"] = (agent, names["session"][0])
    return keys | {each: names[each][0] for each in ("model", "tool", "upstream") if each in names}


def selects(only: Callers | None, unless: Callers | None, names: Names) -> bool:
    """Returns whether a call matches every key of `only`, and not every key of `unless`."""
    is_named = only is None or _matches(only, names, restricts)
    return is_named and not (unless and _matches(unless, names, matches_any))


def _matches(named: Callers, names: Names, test: Callable[[list[str], str | None], bool]) -> bool:
    return all(
        any(test([given] if isinstance(given, str) else given, name) for name in names.get(dimension, ()))
        for dimension, given in named
        if given
    )

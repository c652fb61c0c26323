"""Reads what a product states in its headers."""

from urllib.parse import unquote

from multidict import CIMultiDictProxy

from adapters.errors import Malformed
from proxy.identity.caller import ClientContext, checked

MAX_LABELS = 64
_IDENTIFIERS = frozenset({"user", "tenant", "session", "task", "intent"})


def from_headers(ours: dict[str, str]) -> ClientContext:
    """Returns the context in the `X-Sidegate-*` headers, which `ours` has by the rest of their names."""
    context = ClientContext(ours.get("key"), ours.get("user-token"))
    for name, value in ours.items():
        if name in _IDENTIFIERS:
            setattr(context, name, checked(value, f"X-Sidegate-{name.title()}"))
        elif name == "context":
            context.labels = _labels(value)
    return context


def add_baggage(context: ClientContext, headers: CIMultiDictProxy[str]) -> None:
    """Fills in from W3C baggage what no header gave. Baggage never names a user or a tenant."""
    for member in ",".join(headers.getall("baggage", [])).split(","):
        key, _, value = (part.strip() for part in member.partition(";")[0].partition("="))
        name = key.removeprefix("sidegate.")
        if key == "sidegate.context":
            context.labels = context.labels or _labels(unquote(value))
        elif name != key and name in ("session", "task", "intent") and not getattr(context, name):
            setattr(context, name, checked(unquote(value), f"the baggage entry {key}"))


def _labels(text: str) -> list[str]:
    labels = {label for part in text.split(",") if (label := checked(part.strip(), "a context label"))}
    if len(labels) > MAX_LABELS:
        raise Malformed(f"a call may carry at most {MAX_LABELS} context labels")
    return sorted(labels)

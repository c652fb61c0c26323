"""Reads what a product states in its headers."""

from urllib.parse import unquote

from multidict import CIMultiDictProxy

from adapters.errors import Malformed
from proxy.identity.caller import Stated, checked

MAX_LABELS = 64
_IDENTIFIERS = {
    f"X-Sidegate-{name.title()}": name for name in ("user", "tenant", "session", "task", "intent")
}


def from_headers(headers: CIMultiDictProxy[str]) -> Stated:
    stated = Stated(
        key=_single(headers, "X-Sidegate-Key"), user_token=_single(headers, "X-Sidegate-User-Token")
    )
    for header, name in _IDENTIFIERS.items():
        if header in headers:
            setattr(stated, name, checked(_single(headers, header) or "", header))
    if "X-Sidegate-Context" in headers:
        stated.labels = _labels(",".join(headers.getall("X-Sidegate-Context")))
    return stated


def add_baggage(stated: Stated, headers: CIMultiDictProxy[str]) -> None:
    """Context only, and only where no header gave it. Baggage never names a user."""
    for member in ",".join(headers.getall("baggage", [])).split(","):
        key, _, value = (part.strip() for part in member.partition(";")[0].partition("="))
        name = key.removeprefix("sidegate.")
        if key == "sidegate.context":
            stated.labels = stated.labels or _labels(unquote(value))
        elif name != key and name in ("session", "task", "intent") and not getattr(stated, name):
            setattr(stated, name, checked(unquote(value), f"the baggage entry {key}"))


def _single(headers: CIMultiDictProxy[str], name: str) -> str | None:
    if name not in headers:
        return None
    first, *others = headers.getall(name)
    if any(other != first for other in others):
        raise Malformed(f"{name} is sent twice, with different values")
    return first.strip() or None


def _labels(text: str) -> list[str]:
    labels = {label for part in text.split(",") if (label := checked(part.strip(), "a context label"))}
    if len(labels) > MAX_LABELS:
        raise Malformed(f"a call may carry at most {MAX_LABELS} context labels")
    return sorted(labels)

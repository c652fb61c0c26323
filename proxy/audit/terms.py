"""What a record can be found by. A search and the index both go by this, so they cannot disagree."""

from collections.abc import Iterator
from typing import Any

from adapters.json_text import JsonObject

OUTCOMES = ("ok", "refused", "failed", "truncated", "abandoned", "unknown", "held", "observed")
CALL_EVENTS = ("call", "sending")
PENDING = "APPROVAL_PENDING"
INVALID = "INVALID_ARGUMENTS"

_PLAIN = ("event", "user", "agent", "tenant", "session", "outcome", "code")
_LINKS = (
    *("request_id", "follows", "origin", "proposed_by", "call"),
    *("approval_id", "runaway_approval_id", "resume_id", "resumes"),
)

Term = tuple[str, str]
"""A field and its value. What `of` returns is stored: a change to it needs a new `index.VERSION`."""
CALLS: set[Term] = {("event", each) for each in CALL_EVENTS}
_SPELT_OTHERWISE = {("outcome", "held"): (PENDING,), ("outcome", "unknown"): ("unknown", "sending")}


def ids_in(record: JsonObject) -> set[str]:
    """Its own, and those of the calls and approvals that it belongs with."""
    ids = [*map(record.get, _LINKS), *_listed(record.get("approvals"))]
    return {each for each in ids if each and type(each) is str}


def of(record: JsonObject) -> set[Term]:
    found: list[tuple[str, Any]] = [(field, record[field]) for field in _PLAIN if field in record]
    found += [("id", each) for each in ids_in(record)]
    if (kind := record.get("kind")) in ("tool", "model"):
        found.append((kind, record.get("name")))
    if record["event"] == "sending":
        found.append(("outcome", "unknown"))
    if type(route := record.get("route")) is dict:
        found.append(("model", route.get("requested")))
    proposals, observed = objects(record.get("proposals")), objects(record.get("observed"))
    found += [("tool", action_of(each).get("name")) for each in proposals]
    found += [
        ("code", code)
        for each in (record, record.get("policy"), *proposals, *observed)
        for code in codes_of(each)
    ]
    if ("code", PENDING) in found:
        found.append(("outcome", "held"))
    if any(map(would_be_stopped, observed)):
        found.append(("outcome", "observed"))
    return {each for each in found if type(each[1]) is str}


def signs_of(term: Term) -> tuple[str, ...]:
    """A record with this term has one of these strings."""
    return _SPELT_OTHERWISE.get(term, term[1:])


def codes_of(verdict: Any) -> Iterator[str]:
    if type(verdict) is dict and (reasons := verdict.get("reasons")):
        yield from (str(each.get("code")) for each in objects(reasons))


def first_reason(refused: JsonObject) -> JsonObject:
    """What a refusal is counted under. `DENIED` says too little, so it gives way to the rule's own code."""
    own = {"code": refused.get("code"), "message": refused.get("message")}
    reasons = (refused.get("policy") or {}).get("reasons") or refused.get("reasons")
    return own | reasons[0] if reasons and own["code"] == "DENIED" else own


def would_be_stopped(observed: JsonObject) -> bool:
    """For an entry of a record's `observed`."""
    return observed.get("would") in ("refuse", "remove")


def action_of(proposal: JsonObject) -> JsonObject:
    return action if type(action := proposal.get("action")) is dict else {}


def objects(value: Any) -> list[JsonObject]:
    """An edited record may hold anything, and must not keep the others from being found."""
    return [each for each in value if type(each) is dict] if type(value) is list else []


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else []
